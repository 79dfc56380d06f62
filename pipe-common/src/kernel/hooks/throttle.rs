//! The function hooks measure each throttle episode from its own start to its own end.
//!
//! They are attached, by fentry or by kprobe, to `tg_throttle_down` and `tg_unthrottle_up`. The
//! kernel calls these for a queue that runs out of quota or gets more, and for every queue below
//! it. It calls them through pointers, so no build inlines them, and with the queue's clock up to
//! date. They may run on another CPU than the queue's, but always under its run-queue lock.
//!
//! What they miss, as kprobes do during a map system call, `sched_switch` finds in the queue's
//! throttled time. Both keep the same [`QueueState`], so no episode counts twice.

use crate::kernel::cpu::Cpu;
use crate::kernel::episodes;
use crate::kernel::maps::Maps;
use crate::kernel::records::QueueState;
use crate::kernel::scheduler::{Group, Queue, RunQueue};

/// `is_release` is true in `tg_unthrottle_up`. Both hooks run before the kernel changes the queue.
#[inline(always)]
pub fn run(maps: &impl Maps, queue: impl Queue, is_release: bool) {
    // Several ancestors can be out of quota at once. Only the first to run out starts an episode,
    // and only the last to be released ends it.
    if queue.throttle_count() != u32::from(is_release) {
        return;
    }
    // A parent is throttled along with its children, but only a cgroup whose own threads were
    // stopped has an episode. `sched_switch` sees those of a parent.
    let (group, run_queue) = (queue.group(), queue.run_queue());
    if group.has_children() {
        return;
    }
    Cpu::locked(maps, run_queue.cpu(), |cpu| {
        let (state, now) = (QueueState::of(cpu, group)?, run_queue.clock());
        if is_release && !state.is_throttled() && !queue.has_episode_clock() {
            // Its start is unknown, so the episode is left to `sched_switch`.
            return None;
        }
        episodes::observe(cpu, state, queue, now, 0);
        if is_release {
            end_episode(cpu, state, queue, now);
        } else {
            episodes::begin(state, now);
        }
        Some(())
    });
}

#[inline(always)]
fn end_episode(cpu: Cpu<impl Maps>, state: &QueueState, queue: impl Queue, now: u64) {
    let start = state.since.get().min(now);
    let counts = episodes::is_in_episode(queue, start);
    if counts {
        episodes::finish(cpu, state, start, now);
    }
    // The kernel is about to add this episode to the queue's throttled time, where it must not be
    // found again. Without the episode clock it is timed differently, so the amount is not known.
    if !queue.has_episode_clock() {
        state.phase.set(QueueState::COUNTED);
    } else if counts {
        state
            .throttled_time
            .set(state.throttled_time.get() + (now - start));
        state.phase.set(QueueState::UNTHROTTLED);
    }
}
