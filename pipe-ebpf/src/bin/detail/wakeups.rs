//! The wake-up delay: the time from the call that wakes a thread until it runs, less its wait.
//!
//! The kernel starts a wait's clock only once the thread is queued, and leaves that clock standing
//! if the CPU was idle. So a wait has neither the interrupt to the other CPU nor its way out of idle.
//! `sched_waking` fires before both.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use pipe_common::bucket;
use pipe_common::detail::{WAKEUP_BUCKETS, Waking};
use pipe_common::kernel::scheduler::{Group, Queue, RunQueue, Task};
use pipe_common::kernel::verifier::opaque;

use crate::fields::{Direct, TaskStruct};
use crate::maps::{WAKEUP_COUNTS, WAKINGS, options};
use crate::threads::send_exit;

#[btf_tracepoint(function = "sched_waking")]
fn pipe_waking(context: BtfTracePointContext) -> i32 {
    let task = TaskStruct::<Direct>::at(context.arg(0));
    // A thread that has not left its CPU yet may simply go on running.
    if let Some(waking) = waking_of(task).filter(|_| !task.is_running()) {
        waking.id.set(task.id());
        waking.runs.set(task.runs() as u32);
        waking.run_delay.set(task.run_delay());
        waking.at.set(now());
    }
    0
}

#[btf_tracepoint(function = "sched_switch")]
fn pipe_woken(context: BtfTracePointContext) -> i32 {
    let previous = TaskStruct::<Direct>::at(context.arg(1));
    if options().sends_exits != 0 && previous.is_dead() {
        send_exit(previous);
    }
    count_delay(TaskStruct::at(context.arg(2)));
    0
}

/// The waker held this thread's lock and then its run queue's, so its stores have arrived.
#[inline(always)]
fn count_delay(task: TaskStruct<Direct>) -> Option<()> {
    let waking = waking_of(task)?;
    if task.id() == 0 || waking.id.get() != task.id() || waking.runs.get() != task.runs() as u32 {
        return None;
    }
    waking.id.set(0);
    let queue = task.queue();
    let on_this_cpu = match task.queued_at() {
        0 => 0,
        queued_at => queue.run_queue().clock().saturating_sub(queued_at),
    };
    let waited = task.run_delay().wrapping_sub(waking.run_delay.get());
    let waited = waited.wrapping_add(on_this_cpu);
    let delay = now().saturating_sub(waking.at.get()).saturating_sub(waited);

    let group = queue.group();
    let counts = WAKEUP_COUNTS.get(group.css_id())?;
    if counts.serial.get() != group.serial() || counts.cgroup_id.get() == 0 {
        counts.cgroup_id.set(group.cgroup_id());
        counts.serial.set(group.serial());
    }
    let bucket = opaque(bucket::of(delay).min(WAKEUP_BUCKETS - 1) as u64);
    counts.buckets.get(bucket as usize)?.add(1);
    // The agent looks at the buckets only where this is not 0.
    counts.delay.add(delay.max(1));
    Some(())
}

#[inline(always)]
fn waking_of(task: TaskStruct<Direct>) -> Option<&'static Waking> {
    WAKINGS.get(task.id() & options().waking_mask)
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper takes no arguments and cannot fail.
    unsafe { bpf_ktime_get_ns() }
}
