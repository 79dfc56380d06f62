//! The CFS throttle points, by fentry or by kprobe, which give each episode its own start and end.
//!
//! The kernel calls these two functions for every queue below the one that ran out of quota. It
//! calls them through pointers, so no build inlines them, and with the queue's clock up to date.
//! They may run on another CPU than the queue's, but always under its lock. What they miss, as
//! kprobes do during a map system call, `sched_switch` finds in the queue's throttled time.

use aya_ebpf::macros::{fentry, kprobe};
use aya_ebpf::programs::{FEntryContext, ProbeContext};

use crate::kernel::{Group, Probed, Queue, RunQueue};
use crate::state::cpu::Cpu;
use crate::state::queue_state::{QueueState, REPORTED};
use crate::state::{done, episodes, opaque};

#[fentry(function = "tg_throttle_down")]
fn pipe_down_fentry(context: FEntryContext) -> i32 {
    pipe_throttle_point(address(context.arg(0)), address(context.arg(1)), 0)
}

#[fentry(function = "tg_unthrottle_up")]
fn pipe_up_fentry(context: FEntryContext) -> i32 {
    pipe_throttle_point(address(context.arg(0)), address(context.arg(1)), 1)
}

#[kprobe]
fn pipe_down_kprobe(context: ProbeContext) -> i32 {
    pipe_throttle_point(context.arg(0).unwrap_or(0), context.arg(1).unwrap_or(0), 0)
}

#[kprobe]
fn pipe_up_kprobe(context: ProbeContext) -> i32 {
    pipe_throttle_point(context.arg(0).unwrap_or(0), context.arg(1).unwrap_or(0), 1)
}

/// A pointer as a number, which is all that a global function takes. The verifier lets privileged
/// programs negate a pointer, and the result is a plain number to it.
#[inline(always)]
fn address(pointer: u64) -> u64 {
    opaque(pointer.wrapping_neg()).wrapping_neg()
}

/// `throttle_count` is how many throttled ancestors the queue has if this call starts or ends an
/// episode: none on the way down, one on the way up.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_throttle_point(group: u64, run_queue: u64, throttle_count: u32) -> i32 {
    let group = Group::<Probed>::at(group as usize);
    let run_queue = RunQueue::<Probed>::at(run_queue as usize);
    let Some(queue) = group.queue_on(run_queue) else {
        aya_log_ebpf::warn!((), "cannot find the queue of cgroup {}", group.cgroup_id());
        return 0;
    };
    // A parent is throttled along with its children, but only a cgroup whose own threads were
    // stopped has an episode. `sched_switch` sees those of a parent's.
    if queue.throttle_count() == throttle_count && !group.has_children() {
        Cpu::locked(run_queue.cpu(), |cpu| {
            let state = QueueState::of(cpu, group)?;
            let now = run_queue.clock();
            let saw_start = state.is_open() || Queue::<Probed>::has_episode_clock();
            if throttle_count == 0 || saw_start {
                episodes::observe(cpu, state, queue, now, 0);
            }
            if throttle_count == 0 {
                episodes::open(state, now);
            } else if saw_start {
                end(cpu, state, queue, now);
            }
            Some(())
        });
    }
    done()
}

#[inline(always)]
fn end(cpu: Cpu, state: &QueueState, queue: Queue<Probed>, now: u64) {
    let start = state.since.get().min(now);
    let stopped = episodes::is_stopped(queue, start);
    if stopped {
        episodes::record(cpu, state, start, now);
    }
    // The kernel is about to add this episode to the queue's throttled time.
    if !Queue::<Probed>::has_episode_clock() {
        state.flags.set(REPORTED);
    } else if stopped {
        state
            .throttled_time
            .set(state.throttled_time.get() + (now - start));
        state.flags.set(0);
    }
}
