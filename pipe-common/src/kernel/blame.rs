//! Why a thread waited. Each nanosecond of a wait gets one cause:
//!
//! 1. If the thread's queue was in a throttle [episode](super::episodes), it was *throttled*.
//! 2. Otherwise it is blamed on the *holder*: the cgroup that was running on that CPU, as its
//!    [history](super::history) has it. The holder can be the thread's own cgroup, or nobody.
//!
//! The total is always exact. Long waits are few, and each holder gets exactly its share of them.
//! Short waits are many, so one that saw several holders is blamed on the holder at a random
//! instant, which is right on average. docs/design.md works through an example.

use core::hint::cold_path;

use super::counters::Line;
use super::cpu::Cpu;
use super::episodes;
use super::history::History;
use super::maps::Maps;
use super::records::{QueueState, Scratch};
use super::scheduler::Task;
use super::verifier::{opaque, wrapped};
use crate::counter::{CgroupIndex, Key, column};
use crate::draw::random_below;
use crate::event::{HOLDERS, Share};

/// How many episodes of one wait are looked at. The time before them is split as theirs was.
const MOST_EPISODES: usize = 8;

/// A stretch with more changes of holder than this is blamed by [`DRAWS`] random instants.
const MOST_EXACT_CHANGES: u64 = 64;
const DRAWS: u64 = 16;

/// The part of a wait that passed on one CPU. Most waits have only one.
pub(super) struct WaitSegment<'m, M, T> {
    pub cpu: Cpu<'m, M>,
    pub task: T,
    pub queue_state: &'m QueueState,
    pub from: u64,
    pub to: u64,
}

impl<'m, M: Maps, T: Task> WaitSegment<'m, M, T> {
    /// Adds its causes to the counters, and draws a holder where there were several.
    /// `line` is that of the thread's cgroup.
    #[inline(always)]
    pub fn count_cheaply(&self, line: &Line<M>) {
        let Self { cpu, from, to, .. } = *self;
        if self.queue_state.was_throttled_after(from) {
            cold_path();
            self.split_and_count(false);
        } else if from < cpu.held_since.get() {
            line.add_to_reservoir(from, to);
        } else {
            line.add_blame(cpu.holder(), to - from);
        }
    }

    /// Adds its causes to the counters, with each holder's exact share. It returns them too, in the
    /// CPU's scratch, where they stay until the next wait on this CPU is split.
    #[inline(always)]
    pub fn count_exactly(&self) -> Option<&'m Scratch> {
        self.split_and_count(true)
    }

    /// Like [`Self::count_exactly`], but it counts nothing and works in the given scratch.
    #[inline(always)]
    pub fn explain(&self, scratch: u32) -> Option<&'m Scratch> {
        self.split_into(scratch, true)
    }

    /// Makes an event of the causes. `duration` is that of the whole wait, on all CPUs.
    #[inline(always)]
    pub fn complete_event(&self, wait: &Scratch, duration: u64) {
        let name: [u64; 2] = bytemuck::cast(self.task.name());
        wait.duration.set(duration);
        wait.thread_id.set(self.task.id());
        wait.thread_name[0].set(name[0]);
        wait.thread_name[1].set(name[1]);
    }

    #[inline(always)]
    fn split_and_count(&self, exactly: bool) -> Option<&'m Scratch> {
        let wait = self.split_into(self.cpu.number, exactly)?;
        self.cpu.maps.pipe_count_shares(self.cpu.number);
        Some(wait)
    }

    #[inline(always)]
    fn split_into(&self, scratch: u32, exactly: bool) -> Option<&'m Scratch> {
        let Self {
            cpu,
            queue_state,
            from,
            to,
            ..
        } = *self;
        // An episode that is still going on is not in the log, so it is cut off the end here.
        let (mut newest_episode, mut rest_ends) = (0, to);
        if !self.task.is_real_time() {
            newest_episode = queue_state.newest_episode.get();
            if queue_state.is_throttled() {
                rest_ends = queue_state.since.get().max(from).min(to);
            }
        }
        let wait = cpu.maps.scratch(scratch)?;
        wait.end.set(to);
        wait.throttled.set(to - rest_ends);
        wait.cgroup_index.set(queue_state.cgroup_index());
        wait.cpu.set(cpu.number);
        wait.holder_count.set(0);
        cpu.maps
            .pipe_split(scratch, from, rest_ends, newest_episode, exactly.into());
        Some(wait)
    }
}

/// Goes back from `to` through the queue's episodes, starting at number `episode`. Each episode
/// counts as throttled, and each stretch between two is blamed on its holders.
#[inline(always)]
pub fn split(
    maps: &impl Maps,
    scratch: u32,
    from: u64,
    mut to: u64,
    mut episode: u32,
    exactly: u32,
) -> Option<()> {
    let wait = maps.scratch(scratch)?;
    for _ in 0..MOST_EPISODES {
        let logged = episodes::logged(maps, wait.cpu.get(), episode);
        let Some(logged) = logged.filter(|it| it.end.get() > from) else {
            maps.pipe_blame(scratch, from, to, exactly);
            return Some(());
        };
        let end = logged.end.get().min(to);
        let start = logged.start.get().max(from).min(end);
        episode = logged.previous.get();
        maps.pipe_blame(scratch, end, to, exactly);
        wait.throttled.set(wait.throttled.get() + (end - start));
        to = start;
    }
    maps.pipe_extrapolate(scratch, from, to);
    Some(())
}

/// Scales up the causes found for the time after `known_from`, so that they cover the whole wait.
#[inline(always)]
pub fn extrapolate(maps: &impl Maps, scratch: u32, from: u64, known_from: u64) -> Option<()> {
    const FRACTION_BITS: u32 = 10;

    let wait = maps.scratch(scratch)?;
    let (whole, known) = (wait.end.get() - from, wait.end.get() - known_from);
    let factor = (whole << FRACTION_BITS) / (known | 1);
    let mut held = 0;
    for share in wait.holders.iter().take(wait.holder_count.get() as usize) {
        let before = share.get();
        let time = before.time().wrapping_mul(factor) >> FRACTION_BITS;
        share.set(Share::new(before.holder(), time));
        held += time;
    }
    wait.throttled.set(whole.saturating_sub(held));
    Some(())
}

/// Shares out a stretch without throttling among the cgroups that held the CPU.
#[inline(always)]
pub fn blame_holders(
    maps: &impl Maps,
    scratch: u32,
    from: u64,
    to: u64,
    exactly: u32,
) -> Option<()> {
    let cpu = Cpu::get(maps, maps.scratch(scratch)?.cpu.get())?;
    if to <= from {
        return None;
    }
    if from >= cpu.held_since.get() {
        maps.pipe_share(scratch, cpu.holder(), to - from);
    } else if exactly == 0 {
        let holder = maps.pipe_holder_at(cpu.number, from + random_below(to - from, to));
        maps.pipe_share(scratch, holder, to - from);
    } else if maps.pipe_blame_exactly(scratch, cpu.number, from, to) == 0 {
        // One draw in each of as many equal parts. The last part also gets the remainder.
        let length = (to - from) / DRAWS;
        for part in 0..DRAWS {
            let start = from + part * length;
            let holder = maps.pipe_holder_at(cpu.number, start + random_below(length, start));
            let time = if part == DRAWS - 1 {
                to - start
            } else {
                length
            };
            maps.pipe_share(scratch, holder, time);
        }
    }
    Some(())
}

/// Gives each holder exactly its time, and returns 1. If the stretch saw too many changes, or began
/// before the history does, it does nothing and returns 0.
#[inline(always)]
pub fn blame_exactly(maps: &impl Maps, scratch: u32, cpu: u32, from: u64, mut to: u64) -> u32 {
    let Some(history) = Cpu::get(maps, cpu).and_then(History::of) else {
        return 0;
    };
    let (newest, oldest) = (history.steps_to(to), history.steps_to(from));
    if oldest.wrapping_sub(newest) >= MOST_EXACT_CHANGES || history.back(oldest).age_at(from) < 0 {
        return 0;
    }
    for step in 0..MOST_EXACT_CHANGES {
        let change = history.back(newest + step);
        let held = change.age_at(to) as u64;
        if held >= to - from {
            maps.pipe_share(scratch, change.holder(), to - from);
            break;
        }
        maps.pipe_share(scratch, change.holder(), held);
        to = opaque(to - held);
    }
    1
}

/// Adds to a holder's share of the wait in `scratch`.
#[inline(always)]
pub fn add_share(maps: &impl Maps, scratch: u32, holder: CgroupIndex, time: u64) -> Option<()> {
    let wait = maps.scratch(scratch)?;
    let count = wait.holder_count.get();
    for (position, share) in (0..).zip(&wait.holders) {
        if position == count {
            share.set(Share::new(holder, time));
            wait.holder_count.set(count + 1);
            return Some(());
        }
        let before = share.get();
        if before.holder() == holder {
            share.set(Share::new(holder, before.time() + time));
            return Some(());
        }
    }
    // There is no room for another holder. Two shares merge, and which of the two is named is drawn
    // in proportion to their times.
    let share = &wait.holders[wrapped::<HOLDERS>(holder.into())];
    let before = share.get();
    let both = before.time() + time;
    let takes_over = random_below(both, wait.end.get()) < time;
    share.set(Share::new(
        if takes_over { holder } else { before.holder() },
        both,
    ));
    Some(())
}

/// Adds the causes in a CPU's scratch to the counters.
#[inline(always)]
pub fn count_shares(maps: &impl Maps, cpu: u32) -> Option<()> {
    let wait = maps.scratch(cpu)?;
    let key = |column| Key::new(wait.cgroup_index.get(), column).0;
    maps.pipe_count(cpu, key(column::WAITED_THROTTLED), wait.throttled.get());
    for share in wait.holders.iter().take(wait.holder_count.get() as usize) {
        let share = share.get();
        maps.pipe_count(cpu, key(column::HELD_BY + share.holder()), share.time());
    }
    Some(())
}
