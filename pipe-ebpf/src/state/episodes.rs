//! Throttle episodes: noticing them from a queue's counters, and a log of the latest on each CPU.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pipe_common::bucket;
use pipe_common::counter::{CgroupIndex, Key, column};
use pipe_common::event::Episode;
use pipe_common::word::Word;

use super::counters::pipe_count;
use super::cpu::Cpu;
use super::queue_state::{OPEN, QueueState, REPORTED, UNSEEN};
use super::{array, events, wrapped};
use crate::kernel::{Access, Queue};

const ENTRIES: usize = 512;

#[map]
static EPISODES: Array<[LoggedEpisode; ENTRIES]> = array(1);

/// The episodes of one queue state form a chain, newest first.
#[repr(C)]
pub struct LoggedEpisode {
    pub start: Word<u64>,
    pub end: Word<u64>,
    number: Word<u32>,
    pub previous: Word<u32>,
}

/// An episode, unless it has been overwritten.
#[inline(always)]
pub fn logged(cpu: u32, number: u32) -> Option<&'static LoggedEpisode> {
    let entry = &EPISODES.get(cpu)?[wrapped::<ENTRIES>(number.into())];
    (number != 0 && entry.number.get() == number).then_some(entry)
}

/// Whether [`observe`] could find anything when a thread of this queue gets the CPU.
#[inline(always)]
pub fn is_news<A: Access>(state: &QueueState, queue: Queue<A>) -> bool {
    let grown = queue.throttled_time() ^ state.throttled_time.get();
    grown | u64::from(state.flags.get()) | queue.throttled_since() != 0
}

/// Whether an episode is going on that stops somebody, or that `cpu.stat` counts.
#[inline(always)]
pub fn is_stopped<A: Access>(queue: Queue<A>, since: u64) -> bool {
    if Queue::<A>::has_episode_clock() {
        queue.throttled_since() != 0
    } else {
        queue.throttle_count() != 0 && (!queue.is_empty() || queue.exhausted_at() >= since)
    }
}

/// Brings a queue state up to date with its queue. `waited` is how long a thread has been waiting in it.
///
/// All growth of the queue's throttled time becomes one episode, placed where the queue state saw it begin
/// or else as late as it can have been.
#[inline(always)]
pub fn observe<A: Access>(cpu: Cpu, state: &QueueState, queue: Queue<A>, now: u64, waited: u64) {
    let (flags, since) = (state.flags.get(), state.since.get());
    let was_open = flags & OPEN != 0;
    let exact = Queue::<A>::has_episode_clock();

    let total = queue.throttled_time();
    let grown = total.saturating_sub(state.throttled_time.get());
    state.throttled_time.set(total);
    let length = if flags & REPORTED != 0 {
        0
    } else if flags & UNSEEN != 0 {
        // Unless it all fits into this wait, it is older than Pipe's run.
        if grown <= waited { grown } else { 0 }
    } else if exact && !queue.group().has_children() {
        grown
    } else if was_open && !queue.group().has_children() {
        grown.min(now.saturating_sub(since))
    } else {
        // The rest passed while none of the group's own threads was in the queue.
        grown.min(waited)
    };

    let open_since = if exact {
        queue.throttled_since()
    } else if queue.throttle_count() == 0 {
        0
    } else if was_open && grown == 0 {
        since
    } else {
        now - (waited - length.min(waited))
    };

    if length != 0 {
        let latest_end = if open_since == 0 {
            now
        } else {
            open_since.min(now)
        };
        let latest_start = latest_end.saturating_sub(length);
        let start = if was_open {
            since.min(latest_start)
        } else {
            latest_start
        };
        record(cpu, state, start, start + length);
    }
    if open_since == 0 {
        state.flags.set(0);
    } else {
        open(state, open_since);
    }
}

/// Notes an episode that is going on, of which the queue state may not know, without counting anything.
#[inline(always)]
pub fn foresee(state: &QueueState, queue: Queue, waiting_since: u64) {
    if !state.is_open() && is_stopped(queue, waiting_since) {
        open(state, queue.throttled_since().max(waiting_since));
    }
}

#[inline(always)]
pub fn open(state: &QueueState, since: u64) {
    state.since.set(since);
    state.flags.set(OPEN);
}

#[inline(always)]
pub fn record(cpu: Cpu, state: &QueueState, start: u64, end: u64) {
    let previous = state.newest_episode.get();
    let number = pipe_record_episode(cpu.index, state.cgroup_index(), start, end, previous);
    state.newest_episode.set(number);
    state.since.set(end);
}

/// Counts an episode and returns its number in the log.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_record_episode(
    cpu: u32,
    cgroup_index: CgroupIndex,
    start: u64,
    end: u64,
    previous: u32,
) -> u32 {
    let (Some(cpu), Some(log)) = (Cpu::get(cpu), EPISODES.get(cpu)) else {
        return previous;
    };
    let start = start.max(cpu.origin.get());
    if end <= start {
        return previous;
    }

    if !events::send_episode(
        cpu,
        &Episode {
            start,
            end,
            cgroup_index,
            cpu: cpu.index,
        },
    ) {
        let (lowest, highest) = (bucket::OF_EPISODES.start, bucket::OF_EPISODES.end - 1);
        let bucket = (bucket::of(end - start).clamp(lowest, highest) - lowest) as u32;
        pipe_count(
            cpu.index,
            Key::new(cgroup_index, column::EPISODES + bucket).0,
            1,
        );
        pipe_count(
            cpu.index,
            Key::new(cgroup_index, column::UNSENT_EPISODE_TIME).0,
            end - start,
        );
    }

    let number = cpu.episode_head.get().wrapping_add(1);
    cpu.episode_head.set(number);
    let entry = &log[wrapped::<ENTRIES>(number.into())];
    entry.start.set(start);
    entry.end.set(end);
    entry.previous.set(previous);
    entry.number.set(number);
    number
}
