//! `sched_switch`: one run ends, and one wait. This is the hot path.

use core::hint::cold_path;

use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use pipe_common::bucket;
use pipe_common::counter::{CgroupIndex, IDLE};
use pipe_common::state::Loss;

use crate::blame::WaitSegment;
use crate::kernel::{Queue, RunQueue, Task};
use crate::state::cpu::Cpu;
use crate::state::history::History;
use crate::state::queue_state::QueueState;
use crate::state::threads::Thread;
use crate::state::{counters, episodes, events};

#[btf_tracepoint(function = "sched_switch")]
fn pipe_switch(context: BtfTracePointContext) -> i32 {
    let (previous, next) = (Task::at(context.arg(1)), Task::at(context.arg(2)));
    // SAFETY: the helper takes no arguments and cannot fail.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    Cpu::locked(cpu, |cpu| {
        let (queue, run_queue) = (next.queue(), previous.queue().run_queue());
        let now = run_queue.clock();
        leave(cpu, previous, run_queue, now)?;

        cpu.queue.set(queue.address());
        let holder = match next.id() {
            0 => IDLE,
            id => arrive(cpu, next, id, queue, now)?,
        };
        if holder != cpu.holder() {
            History::change_holder(cpu, holder, now)?;
        }
        Some(())
    });
    0
}

#[inline(always)]
fn leave(cpu: Cpu, task: Task, run_queue: RunQueue, now: u64) -> Option<()> {
    let queue = task.queue();
    if queue.address() != cpu.queue.get() || task.last_ran_at() > cpu.clock.get() {
        cold_path();
        replay_missed_switch(cpu, task, run_queue)?;
        identify_holder(cpu, task, run_queue)?;
    }
    cpu.end_run(now, run_queue.task_clock());

    if episodes::is_stopped(queue, now) {
        cold_path();
        episodes::observe(cpu, QueueState::of(cpu, queue.group())?, queue, now, 0);
    }
    if task.is_dead() {
        cold_path();
        Thread::with_id(task.id())?.exits();
    }
    Some(())
}

/// The thread is not the one last seen to start: this is the CPU's first switch, one was missed, or
/// the thread changed its cgroup while it ran. When it moved is unknown; a process usually moves
/// first and works afterwards, so the whole run goes to the new cgroup.
#[inline(always)]
pub fn identify_holder(cpu: Cpu, task: Task, run_queue: RunQueue) -> Option<()> {
    let holder = match task.id() {
        0 => IDLE,
        _ => QueueState::of(cpu, task.queue().group())?.cgroup_index(),
    };
    if cpu.clock.get() != 0 {
        return History::change_holder(cpu, holder, cpu.clock.get());
    }
    let now = run_queue.clock();
    let since = match cpu.origin.get() {
        0 => now,
        origin => origin.min(now),
    };
    History::begin(cpu, holder, since);
    cpu.task_clock
        .set(run_queue.task_clock().wrapping_sub(now - since));
    cpu.clock.set(since);
    Some(())
}

/// Counts the wait that ends, and returns the thread's index.
#[inline(always)]
fn arrive(cpu: Cpu, task: Task, id: u32, queue: Queue, now: u64) -> Option<CgroupIndex> {
    let state = QueueState::of(cpu, queue.group())?;
    let thread = Thread::with_id(id)?;

    // The tracepoint fires before the kernel adds this wait to `run_delay`.
    let (queued_at, run_delay) = (task.queued_at(), task.run_delay());
    let on_this_cpu = if queued_at == 0 {
        0
    } else {
        now.wrapping_sub(queued_at)
    };
    let (mut from, mut elsewhere) = (now.wrapping_sub(on_this_cpu), 0);
    if !thread.is_unchanged(run_delay) {
        cold_path();
        let earlier = thread.recall(task, now);
        (from, elsewhere) = (from.saturating_sub(earlier.unsettled), earlier.settled);
        if earlier.migrated_asleep {
            from = now;
            if cpu.holder() != IDLE {
                cpu.lose(Loss::WakeTime);
            }
        }
    }
    thread.runs(run_delay.wrapping_add(on_this_cpu));
    let from = from.max(cpu.origin.get()).min(now);

    if episodes::is_news(state, queue) {
        cold_path();
        episodes::observe(cpu, state, queue, now, now - from);
    }
    // A thread preempted on its way to sleep has no clock, and the kernel counts no wait either.
    if queued_at != 0 {
        end_wait(
            &WaitSegment {
                cpu,
                task,
                state,
                from,
                to: now,
            },
            now - from + elsewhere,
        );
    }
    Some(state.cgroup_index())
}

#[inline(always)]
fn end_wait(segment: &WaitSegment, duration: u64) {
    if !events::admits_wait(segment.cpu, duration) {
        segment.count();
    } else if segment
        .count_closely(duration)
        .is_some_and(|wait| events::send_wait(segment.cpu, wait))
    {
        return;
    }
    count_in_bucket(segment, duration);
}

/// A kernel may skip a tracing program. If it skipped the switch to this thread, the thread's own
/// counters still say when that was, and how long it had waited.
#[inline(always)]
fn replay_missed_switch(cpu: Cpu, task: Task, run_queue: RunQueue) -> Option<()> {
    let (now, to) = (run_queue.clock(), task.last_ran_at());
    if task.id() == 0 || cpu.clock.get() == 0 || to <= cpu.clock.get() || to > now {
        return Some(());
    }
    let task_clock = run_queue.task_clock().wrapping_sub(now - to);
    cpu.end_run(to, task_clock.max(cpu.task_clock.get()));

    let (thread, queue) = (Thread::with_id(task.id())?, task.queue());
    let earlier = thread.recall_late(task);
    thread.runs(task.run_delay());
    let waited = if earlier.migrated_asleep {
        0
    } else {
        earlier.unsettled
    };
    let from = to.saturating_sub(waited).max(cpu.origin.get()).min(to);
    let state = QueueState::of(cpu, queue.group())?;
    episodes::observe(cpu, state, queue, to, to - from);
    let segment = WaitSegment {
        cpu,
        task,
        state,
        from,
        to,
    };
    segment.count();
    count_in_bucket(&segment, to - from + earlier.settled);
    Some(())
}

#[inline(always)]
fn count_in_bucket(segment: &WaitSegment, duration: u64) {
    let bucket = bucket::of(duration) as u32;
    counters::add_wait(segment.cpu, segment.state.cgroup_index(), bucket);
}
