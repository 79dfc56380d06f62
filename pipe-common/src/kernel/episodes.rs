//! Throttle episodes. An episode is one stretch of time in which a cgroup's queue on one CPU may
//! not run, because the cgroup or one of its ancestors has used up its quota.
//!
//! The function hooks, where the kernel grants them, see each episode start and end. Without them,
//! and for any that they miss, [`observe`] infers episodes from the growth of the queue's throttled
//! time. Either way a finished episode is counted once, and is added to the CPU's log, where
//! [`blame`](super::blame) looks for the episodes that overlap a wait.

use super::cpu::Cpu;
use super::events;
use super::maps::Maps;
use super::records::{EPISODE_LOG_LENGTH, LoggedEpisode, QueueState};
use super::scheduler::{Group, Queue};
use super::verifier::wrapped;
use crate::bucket;
use crate::counter::{CgroupIndex, Key, column};
use crate::event::Episode;

/// The episode with this number in a CPU's log, unless newer ones have overwritten it.
#[inline(always)]
pub(super) fn logged(maps: &impl Maps, cpu: u32, number: u32) -> Option<&LoggedEpisode> {
    let episode = &maps.episode_log(cpu)?[wrapped::<EPISODE_LOG_LENGTH>(number.into())];
    (number != 0 && episode.number.get() == number).then_some(episode)
}

/// Whether [`observe`] could find anything, when one of the queue's threads gets the CPU.
#[inline(always)]
pub(super) fn may_have_changed(state: &QueueState, queue: impl Queue) -> bool {
    let growth = queue.throttled_time() ^ state.throttled_time.get();
    growth | u64::from(state.phase.get()) | queue.throttled_since() != 0
}

/// Whether the queue is in an episode. Without the episode clock, a throttled queue counts only if
/// it holds a thread, or if its own quota ran out at or after `since`, which `cpu.stat` counts too.
#[inline(always)]
pub(super) fn is_in_episode(queue: impl Queue, since: u64) -> bool {
    if queue.has_episode_clock() {
        queue.throttled_since() != 0
    } else {
        queue.throttle_count() != 0 && (!queue.is_empty() || queue.exhausted_at() >= since)
    }
}

/// Brings `state` up to date with the kernel's queue: counts an episode that has ended since the
/// last look, and notes one that is going on. `waited` is how long the thread that prompted this
/// look has waited in the queue.
///
/// All growth of the queue's throttled time becomes one episode. If its start was seen, it is
/// placed there; otherwise it is placed as late as it can have been.
#[inline(always)]
pub(super) fn observe(
    cpu: Cpu<impl Maps>,
    state: &QueueState,
    queue: impl Queue,
    now: u64,
    waited: u64,
) {
    let (phase, since) = (state.phase.get(), state.since.get());
    let saw_start = phase == QueueState::THROTTLED;

    let total = queue.throttled_time();
    let growth = total.saturating_sub(state.throttled_time.get());
    state.throttled_time.set(total);

    // How much of that growth was an episode of this cgroup's own threads.
    let length = if phase == QueueState::COUNTED {
        0
    } else if phase == QueueState::UNSEEN {
        // Unless it all fits into this wait, it is older than Pipe's run.
        if growth <= waited { growth } else { 0 }
    } else if queue.has_episode_clock() && !queue.group().has_children() {
        growth
    } else if saw_start && !queue.group().has_children() {
        growth.min(now.saturating_sub(since))
    } else {
        // In the rest, the queue was empty or held only children, which count it themselves.
        growth.min(waited)
    };

    // When the episode that is going on began, or 0 if there is none.
    let current_start = if queue.has_episode_clock() {
        queue.throttled_since()
    } else if queue.throttle_count() == 0 {
        0
    } else if saw_start && growth == 0 {
        since
    } else {
        // Nothing says when, so it takes as much of the wait as the finished episode leaves.
        now - (waited - length.min(waited))
    };

    if length != 0 {
        let latest_end = if current_start == 0 {
            now
        } else {
            current_start.min(now)
        };
        let latest_start = latest_end.saturating_sub(length);
        let start = if saw_start {
            since.min(latest_start)
        } else {
            latest_start
        };
        finish(cpu, state, start, start + length);
    }
    if current_start == 0 {
        state.phase.set(QueueState::UNTHROTTLED);
    } else {
        begin(state, current_start);
    }
}

/// Notes in a copy of the state an episode that is going on, and that no hook has seen yet.
#[inline(always)]
pub(super) fn note_current(copy: &QueueState, queue: impl Queue, waiting_since: u64) {
    if !copy.is_throttled() && is_in_episode(queue, waiting_since) {
        begin(copy, queue.throttled_since().max(waiting_since));
    }
}

#[inline(always)]
pub(super) fn begin(state: &QueueState, start: u64) {
    state.since.set(start);
    state.phase.set(QueueState::THROTTLED);
}

/// Counts a finished episode, and makes it the queue's newest. The caller sets the next phase.
#[inline(always)]
pub(super) fn finish(cpu: Cpu<impl Maps>, state: &QueueState, start: u64, end: u64) {
    let (index, previous) = (state.cgroup_index(), state.newest_episode.get());
    let number = cpu
        .maps
        .pipe_log_episode(cpu.number, index, start, end, previous);
    state.newest_episode.set(number);
    state.since.set(end);
}

/// Returns the episode's number in the log, or `previous` if all of it is older than Pipe's run.
#[inline(always)]
pub fn count_and_log(
    maps: &impl Maps,
    cpu: u32,
    index: CgroupIndex,
    start: u64,
    end: u64,
    previous: u32,
) -> u32 {
    let (Some(cpu), Some(log)) = (Cpu::get(maps, cpu), maps.episode_log(cpu)) else {
        return previous;
    };
    let start = start.max(cpu.origin.get());
    if end <= start {
        return previous;
    }

    let episode = Episode {
        start,
        end,
        cgroup_index: index,
        cpu: cpu.number,
    };
    if !events::send_episode(cpu, &episode) {
        let (lowest, highest) = (bucket::OF_EPISODES.start, bucket::OF_EPISODES.end - 1);
        let bucket = (bucket::of(end - start).clamp(lowest, highest) - lowest) as u32;
        let key = |column| Key::new(index, column).0;
        maps.pipe_count(cpu.number, key(column::EPISODES + bucket), 1);
        maps.pipe_count(cpu.number, key(column::UNSENT_EPISODE_TIME), end - start);
    }

    let number = cpu.episode_head.get().wrapping_add(1);
    cpu.episode_head.set(number);
    let logged = &log[wrapped::<EPISODE_LOG_LENGTH>(number.into())];
    logged.start.set(start);
    logged.end.set(end);
    logged.previous.set(previous);
    logged.number.set(number);
    number
}
