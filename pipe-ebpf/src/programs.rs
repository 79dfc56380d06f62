//! The programs' entry points. Each unpacks the kernel's arguments and calls the module of
//! [`pipe_common::kernel::hooks`] that says what it measures and how.

use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::macros::{btf_tracepoint, fentry, kprobe};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext, ProbeContext};
use pipe_common::kernel::hooks::{migrate, switch, task_iter, throttle};
use pipe_common::kernel::scheduler::{Group, Queue, Task};
use pipe_common::kernel::verifier::opaque;

use crate::fields::{Direct, Probed, Rq, TaskGroup, TaskStruct};
use crate::iterator::TaskIterContext;
use crate::maps::{Kernel, TASK_ITER_REQUEST, no_result};

/// Measures CPU usage and waits, at every context switch.
#[btf_tracepoint(function = "sched_switch")]
fn pipe_switch(context: BtfTracePointContext) -> i32 {
    // SAFETY: the helper takes no arguments and cannot fail.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let previous = TaskStruct::<Direct>::at(context.arg(1));
    switch::run(
        &Kernel,
        cpu,
        previous,
        TaskStruct::<Direct>::at(context.arg(2)),
    );
    0
}

/// Measures what a thread has waited on a CPU that it is moved away from.
#[btf_tracepoint(function = "sched_migrate_task")]
fn pipe_migrate(context: BtfTracePointContext) -> i32 {
    migrate::run(&Kernel, TaskStruct::<Direct>::at(context.arg(0)));
    0
}

// These four measure throttle episodes: their start and their end, by fentry and by kprobe.

#[fentry(function = "tg_throttle_down")]
fn pipe_down_fentry(context: FEntryContext) -> i32 {
    pipe_throttle_point(address(context.arg(0)), address(context.arg(1)), 0);
    0
}

#[fentry(function = "tg_unthrottle_up")]
fn pipe_up_fentry(context: FEntryContext) -> i32 {
    pipe_throttle_point(address(context.arg(0)), address(context.arg(1)), 1);
    0
}

#[kprobe]
fn pipe_down_kprobe(context: ProbeContext) -> i32 {
    pipe_throttle_point(context.arg(0).unwrap_or(0), context.arg(1).unwrap_or(0), 0);
    0
}

#[kprobe]
fn pipe_up_kprobe(context: ProbeContext) -> i32 {
    pipe_throttle_point(context.arg(0).unwrap_or(0), context.arg(1).unwrap_or(0), 1);
    0
}

/// A pointer as a number, which is all that a global function takes. The verifier lets privileged
/// programs negate a pointer, and the result is a plain number to it.
#[inline(always)]
fn address(pointer: u64) -> u64 {
    opaque(pointer.wrapping_neg()).wrapping_neg()
}

/// A global function, so that the four programs share one copy of the code.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_throttle_point(group: u64, run_queue: u64, is_release: u32) -> u32 {
    let group = TaskGroup::<Probed>::at(group as usize);
    match group.queue_on(Rq::at(run_queue as usize)) {
        Some(queue) => throttle::run(&Kernel, queue, is_release != 0),
        None => aya_log_ebpf::warn!((), "cannot find the queue of cgroup {}", group.cgroup_id()),
    }
    no_result()
}

/// Visits every thread, to set baselines or to list the waits that have not ended.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn pipe_task_iter(context: &TaskIterContext) -> i32 {
    if context.task == 0 {
        return 0;
    }
    let Some(request) = TASK_ITER_REQUEST.get(0) else {
        return 0;
    };
    let (task, now) = (TaskStruct::<Direct>::at(context.task), request.now.get());
    let run_queue = task.queue().run_queue();
    request.core_enabled.set(run_queue.core_enabled());
    if now == 0 {
        task_iter::set_baselines(&Kernel, task);
    } else if let Some(wait) = task_iter::unfinished_wait(&Kernel, task, now) {
        context.write(wait);
    }
    0
}
