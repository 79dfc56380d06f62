//! `sched_switch` measures CPU usage and run-queue waits. It is the hot path.
//!
//! At a switch, one thread's run ends and another's wait ends. The run is the time since the last
//! switch on this CPU, and is charged to the cgroup of the thread that leaves. The wait is the time
//! since the kernel queued the thread that arrives; it is counted in that cgroup's histogram and
//! [blamed](crate::kernel::blame). Both threads' queues are also checked for throttle episodes.

use core::hint::cold_path;

use crate::counter::{CgroupIndex, IDLE};
use crate::kernel::blame::WaitSegment;
use crate::kernel::counters::Line;
use crate::kernel::cpu::Cpu;
use crate::kernel::maps::Maps;
use crate::kernel::records::QueueState;
use crate::kernel::scheduler::{Queue, RunQueue, Task};
use crate::kernel::threads::{self, Thread};
use crate::kernel::{cpu_time, episodes, events, history};
use crate::state::Loss;

#[inline(always)]
pub fn run<T: Task>(maps: &impl Maps, cpu: u32, previous: T, next: T) {
    Cpu::locked(maps, cpu, |cpu| {
        let now = leave(cpu, previous)?;

        let queue = next.queue();
        cpu.queue.set(queue.address());
        let holder = match next.id() {
            0 => IDLE,
            id => arrive(cpu, next, id, queue, now)?,
        };
        if holder != cpu.holder() {
            history::change_holder(cpu, holder, now)?;
        }
        Some(())
    });
}

/// Ends a thread's run, and returns the time.
#[inline(always)]
fn leave(cpu: Cpu<impl Maps>, task: impl Task) -> Option<u64> {
    let queue = task.queue();
    let run_queue = queue.run_queue();
    if queue.address() != cpu.queue.get() || task.last_ran_at() > cpu.clock.get() {
        cold_path();
        replay_skipped_switch(cpu, task, run_queue)?;
        identify_holder(cpu, task, run_queue)?;
    }
    let now = run_queue.clock();
    // The kernel stops charging a thread when it leaves its queue. The search for the next thread
    // can then take microseconds, which are nobody's.
    cpu_time::end_run(cpu, now, task.charged_until().max(cpu.task_clock.get()));
    cpu.task_clock.set(run_queue.task_clock());

    if episodes::is_in_episode(queue, now) {
        cold_path();
        episodes::observe(cpu, QueueState::of(cpu, queue.group())?, queue, now, 0);
    }
    if task.is_dead() {
        cold_path();
        threads::forget(cpu.maps, task.id());
    }
    Some(now)
}

/// Ends a thread's wait, and returns its cgroup.
#[inline(always)]
fn arrive<T: Task>(
    cpu: Cpu<impl Maps>,
    task: T,
    id: u32,
    queue: T::Queue,
    now: u64,
) -> Option<CgroupIndex> {
    let thread = Thread::find(cpu.maps, id, now)?;

    // The tracepoint fires before the kernel adds this wait to `run_delay`.
    let (queued_at, run_delay) = (task.queued_at(), task.run_delay());
    let mut from = if queued_at == 0 { now } else { queued_at };
    let next_run_delay = run_delay.wrapping_add(now.wrapping_sub(from));
    let mut on_other_cpus = 0;
    if !thread.is_unchanged(run_delay) {
        cold_path();
        // `unblamed` is waiting on this CPU: the kernel also restarts the clock when it requeues a
        // thread, for example to change its priority.
        let earlier = thread.earlier_wait(task, now);
        (from, on_other_cpus) = (from.saturating_sub(earlier.unblamed), earlier.blamed);
        if earlier.migrated_asleep {
            from = now;
            if cpu.holder() != IDLE {
                cpu.count_loss(Loss::WakeTime);
            }
        }
    }
    thread.record_run(next_run_delay, now);
    let from = from.max(cpu.origin.get()).min(now);

    let queue_state = QueueState::of(cpu, queue.group())?;
    if episodes::may_have_changed(queue_state, queue) {
        cold_path();
        episodes::observe(cpu, queue_state, queue, now, now - from);
    }
    // A thread preempted on its way to sleep has no clock, and the kernel counts no wait either.
    if queued_at != 0 {
        let segment = WaitSegment {
            cpu,
            task,
            queue_state,
            from,
            to: now,
        };
        count_wait(&segment, now - from + on_other_cpus);
    }
    Some(queue_state.cgroup_index())
}

/// Blames a wait's last segment. The whole wait is sent as an event, or else counted in a bucket.
#[inline(always)]
fn count_wait(segment: &WaitSegment<impl Maps, impl Task>, duration: u64) -> Option<()> {
    let line = Line::of(segment.cpu, segment.queue_state.cgroup_index())?;
    if !events::admit_wait(segment.cpu, duration) {
        segment.count_cheaply(&line);
    } else if let Some(wait) = segment.count_exactly() {
        segment.complete_event(wait, duration);
        if events::send_wait(segment.cpu, wait) {
            return Some(());
        }
    }
    line.add_wait(duration);
    Some(())
}

/// Makes `task` the CPU's holder, when it is not the thread that was last seen to start. Either
/// this is the CPU's first switch, or one was skipped, or the thread changed its cgroup as it ran.
///
/// Nothing shows when a thread changed its cgroup. A process usually moves first and works
/// afterwards, so the whole run goes to the new one.
#[inline(always)]
pub(super) fn identify_holder(
    cpu: Cpu<impl Maps>,
    task: impl Task,
    run_queue: impl RunQueue,
) -> Option<()> {
    let holder = match task.id() {
        0 => IDLE,
        _ => QueueState::of(cpu, task.queue().group())?.cgroup_index(),
    };
    if cpu.clock.get() != 0 {
        return history::change_holder(cpu, holder, cpu.clock.get());
    }
    let now = run_queue.clock();
    let since = match cpu.origin.get() {
        0 => now,
        origin => origin.min(now),
    };
    history::begin(cpu, holder, since);
    cpu.task_clock
        .set(run_queue.task_clock().wrapping_sub(now - since));
    cpu.clock.set(since);
    Some(())
}

/// The kernel skips a tracing program that would recurse, among other reasons. If it skipped the
/// switch to this thread, the thread's own counters still say when that was and how long it waited.
#[inline(always)]
fn replay_skipped_switch(
    cpu: Cpu<impl Maps>,
    task: impl Task,
    run_queue: impl RunQueue,
) -> Option<()> {
    let (now, to) = (run_queue.clock(), task.last_ran_at());
    if task.id() == 0 || cpu.clock.get() == 0 || to <= cpu.clock.get() || to > now {
        return Some(());
    }
    let task_clock = run_queue.task_clock().wrapping_sub(now - to);
    cpu_time::end_run(cpu, to, task_clock.max(cpu.task_clock.get()));

    let (thread, queue) = (Thread::find(cpu.maps, task.id(), now)?, task.queue());
    let earlier = thread.last_wait(task);
    if earlier.is_unknown {
        cpu.count_loss(Loss::ThreadState);
    }
    thread.record_run(task.run_delay(), now);
    let from = to.saturating_sub(earlier.real_unblamed());
    let from = from.max(cpu.origin.get()).min(to);
    let queue_state = QueueState::of(cpu, queue.group())?;
    episodes::observe(cpu, queue_state, queue, to, to - from);
    let segment = WaitSegment {
        cpu,
        task,
        queue_state,
        from,
        to,
    };
    let line = Line::of(cpu, queue_state.cgroup_index())?;
    segment.count_cheaply(&line);
    line.add_wait(to - from + earlier.blamed);
    Some(())
}
