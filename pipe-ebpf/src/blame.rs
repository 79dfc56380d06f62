//! Splitting a wait into the time that it was throttled and the time that each cgroup held the CPU.

use core::hint::cold_path;

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pipe_common::counter::{CgroupIndex, Key, column};
use pipe_common::draw::random_below;
use pipe_common::event::{HOLDERS, Share, Wait};

use crate::kernel::Task;
use crate::state::counters::{self, pipe_count};
use crate::state::cpu::Cpu;
use crate::state::history::{History, pipe_holder_at};
use crate::state::queue_state::QueueState;
use crate::state::{done, episodes, opaque, wrapped};

/// A wait that spans more episodes is taken to have gone on as in the latest ones.
const EPISODES: usize = 8;

/// A stretch with more changes of holder is sampled instead of walked.
const EXACT_CHANGES: u64 = 64;
const DRAWS: u64 = 16;

/// Room to work in, as the stack is small: one for each CPU and one for the task iterator.
#[map]
static SCRATCH: Array<Wait> = Array::with_max_entries(1, 0);

/// The part of a wait that passed on one CPU.
pub struct WaitSegment<'a> {
    pub cpu: Cpu,
    pub task: Task,
    pub state: &'a QueueState,
    pub from: u64,
    pub to: u64,
}

impl WaitSegment<'_> {
    /// Counts its causes cheaply: if the CPU had several holders, one is drawn.
    #[inline(always)]
    pub fn count(&self) {
        let Self {
            cpu,
            state,
            from,
            to,
            ..
        } = *self;
        if state.was_throttled_after(from) {
            cold_path();
            return self.count_split(false);
        }
        if from < cpu.held_since.get() {
            return counters::add_to_pool(cpu, state.cgroup_index(), from, to);
        }
        let key = Key::new(state.cgroup_index(), column::HELD_BY + cpu.holder());
        counters::add(cpu, key, to - from);
    }

    #[inline(always)]
    pub fn count_split(&self, closely: bool) {
        if self.split(self.cpu.index, closely).is_some() {
            pipe_count_shares(self.cpu.index);
        }
    }

    /// Counts its causes closely, and describes it.
    #[inline(always)]
    pub fn count_closely(&self, duration: u64) -> Option<&'static Wait> {
        let wait = self.describe(self.cpu.index, duration)?;
        pipe_count_shares(self.cpu.index);
        Some(wait)
    }

    #[inline(always)]
    pub fn describe(&self, scratch: u32, duration: u64) -> Option<&'static Wait> {
        self.split(scratch, true)?;
        let wait = scratch_at(scratch)?;
        wait.duration = duration;
        wait.thread_id = self.task.id();
        wait.thread_name = self.task.name();
        Some(wait)
    }

    #[inline(always)]
    fn split(&self, scratch: u32, closely: bool) -> Option<()> {
        let Self {
            cpu,
            state,
            from,
            to,
            ..
        } = *self;
        let (mut newest_episode, mut unthrottled_to) = (0, to);
        if !self.task.is_real_time() {
            newest_episode = state.newest_episode.get();
            if state.is_open() {
                unthrottled_to = state.since.get().max(from).min(to);
            }
        }
        let wait = scratch_at(scratch)?;
        wait.end = to;
        wait.throttled = to - unthrottled_to;
        wait.cgroup_index = state.cgroup_index();
        wait.cpu = cpu.index;
        wait.holder_count = 0;
        pipe_split(
            scratch,
            from,
            unthrottled_to,
            newest_episode,
            closely.into(),
        );
        Some(())
    }
}

/// The result must not be used again after a call that takes the same scratch.
#[inline(always)]
fn scratch_at(scratch: u32) -> Option<&'static mut Wait> {
    // SAFETY: a CPU's scratch is used only under its run-queue lock, and one walk runs at a time.
    SCRATCH
        .get_ptr_mut(scratch)
        .map(|wait| unsafe { &mut *wait })
}

/// Follows the chain of episodes back from `to`, and blames the stretches between them.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_split(
    scratch: u32,
    from: u64,
    mut to: u64,
    mut episode: u32,
    closely: u32,
) -> i32 {
    let Some(cpu) = scratch_at(scratch).map(|wait| wait.cpu) else {
        return 0;
    };
    for _ in 0..EPISODES {
        let Some(logged) = episodes::logged(cpu, episode).filter(|it| it.end.get() > from) else {
            return pipe_blame(scratch, from, to, closely);
        };
        let end = logged.end.get().min(to);
        let start = logged.start.get().max(from).min(end);
        episode = logged.previous.get();
        pipe_blame(scratch, end, to, closely);
        let Some(wait) = scratch_at(scratch) else {
            return 0;
        };
        wait.throttled += end - start;
        to = start;
    }
    pipe_extrapolate(scratch, from, to)
}

/// Stretches the shares found for the time after `known_from` over the whole wait.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_extrapolate(scratch: u32, from: u64, known_from: u64) -> i32 {
    let Some(wait) = scratch_at(scratch) else {
        return 0;
    };
    let whole = wait.end - from;
    let factor = (whole << 10) / ((wait.end - known_from) | 1);
    let mut held = 0;
    for share in wait.holders.iter_mut().take(wait.holder_count as usize) {
        *share = Share::new(share.holder(), share.time().wrapping_mul(factor) >> 10);
        held += share.time();
    }
    wait.throttled = whole.saturating_sub(held);
    done()
}

/// Shares out a stretch without throttling among those who held the CPU.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_blame(scratch: u32, from: u64, to: u64, closely: u32) -> i32 {
    let Some(state) = scratch_at(scratch).and_then(|wait| Cpu::get(wait.cpu)) else {
        return 0;
    };
    if to <= from {
        return 0;
    }
    if from >= state.held_since.get() {
        return pipe_share(scratch, state.holder(), to - from);
    }
    let cpu = state.index;
    if closely == 0 {
        let holder = pipe_holder_at(cpu, from + random_below(to - from, to));
        return pipe_share(scratch, holder, to - from);
    }
    if pipe_blame_exactly(scratch, cpu, from, to) == 0 {
        let length = (to - from) / DRAWS;
        for draw in 0..DRAWS {
            let start = from + draw * length;
            let holder = pipe_holder_at(cpu, start + random_below(length, start));
            pipe_share(
                scratch,
                holder,
                if draw == DRAWS - 1 {
                    to - start
                } else {
                    length
                },
            );
        }
    }
    done()
}

/// Returns 0, having done nothing, if the history does not reach back to `from` within a short walk.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_blame_exactly(scratch: u32, cpu: u32, from: u64, mut to: u64) -> i32 {
    let Some(history) = Cpu::get(cpu).and_then(History::of) else {
        return 0;
    };
    let first = history.steps_to(to);
    let last = history.steps_to(from);
    if last.wrapping_sub(first) >= EXACT_CHANGES || history.back(last).age_at(from) < 0 {
        return 0;
    }
    for step in 0..EXACT_CHANGES {
        let change = history.back(first + step);
        let held = change.age_at(to) as u64;
        if held >= to - from {
            pipe_share(scratch, change.holder(), to - from);
            break;
        }
        pipe_share(scratch, change.holder(), held);
        to = opaque(to - held);
    }
    1
}

/// Adds to a holder's share. Past [`HOLDERS`], two shares merge under a name that is drawn in
/// proportion to their times.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_share(scratch: u32, holder: CgroupIndex, time: u64) -> i32 {
    let Some(wait) = scratch_at(scratch) else {
        return 0;
    };
    for index in 0..HOLDERS {
        let share = &mut wait.holders[index];
        if index as u32 == wait.holder_count {
            *share = Share::new(holder, time);
            wait.holder_count += 1;
            return 0;
        }
        if share.holder() == holder {
            *share = Share::new(holder, share.time() + time);
            return 0;
        }
    }
    let share = &mut wait.holders[wrapped::<HOLDERS>(holder.into())];
    let both = share.time() + time;
    let takes_over = random_below(both, wait.end) < time;
    *share = Share::new(if takes_over { holder } else { share.holder() }, both);
    done()
}

/// Adds the wait at a CPU's scratch to the counters.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_count_shares(cpu: u32) -> i32 {
    let Some(wait) = scratch_at(cpu) else {
        return 0;
    };
    pipe_count(
        cpu,
        Key::new(wait.cgroup_index, column::WAITED_THROTTLED).0,
        wait.throttled,
    );
    for share in wait.holders.iter().take(wait.holder_count as usize) {
        pipe_count(
            cpu,
            Key::new(wait.cgroup_index, column::HELD_BY + share.holder()).0,
            share.time(),
        );
    }
    done()
}
