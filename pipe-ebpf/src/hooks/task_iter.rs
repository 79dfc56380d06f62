//! A walk over all threads, on the agent's request, for what no switch shows: the state of things
//! when Pipe starts, and the waits that have not ended.
//!
//! It holds no run-queue lock. So it writes only what no hook has written yet, and only at the
//! start, in a sample that the agent throws away.

use aya_ebpf::bindings::seq_file;
use aya_ebpf::helpers::generated::bpf_seq_write;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pipe_common::event::Wait;
use pipe_common::state::TaskIterRequest;

use super::switch::identify_holder;
use crate::blame::WaitSegment;
use crate::kernel::{Task, config};
use crate::state::cpu::Cpu;
use crate::state::queue_state::{QueueState, UNSEEN};
use crate::state::threads::Thread;
use crate::state::{array, episodes};

/// Shorter waits are about to end anyway.
const SHORTEST_LISTED: u64 = 10_000_000;

#[map]
static TASK_ITER_REQUEST: Array<TaskIterRequest> = array(1);

/// `bpf_iter__task`
#[repr(C)]
struct Context {
    /// `bpf_iter_meta`, which starts with the output.
    meta: *const *mut seq_file,
    task: usize,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn pipe_task_iter(context: &Context) -> i32 {
    if context.task != 0 {
        visit(context, Task::at(context.task));
    }
    0
}

#[inline(always)]
fn visit(context: &Context, task: Task) -> Option<()> {
    let cpu = Cpu::get(task.queue().run_queue().cpu())?;
    let now = TASK_ITER_REQUEST.get(0)?.now.get();
    if now == 0 {
        return set_baselines(cpu, task);
    }
    let wait = unfinished_wait(cpu, task, now)?;
    let record = core::ptr::from_ref(wait).cast();
    // SAFETY: the kernel passes a valid context, and the record is as long as stated.
    unsafe { bpf_seq_write(*context.meta, record, size_of::<Wait>() as u32) };
    Some(())
}

#[inline(always)]
fn set_baselines(cpu: Cpu, task: Task) -> Option<()> {
    Thread::with_id(task.id())?.exists(task.run_delay());
    if task.is_dead() {
        return None;
    }
    let queue = task.queue();
    let run_queue = queue.run_queue();
    let state = QueueState::of(cpu, queue.group())?;
    if state.flags.get() == UNSEEN {
        episodes::observe(cpu, state, queue, run_queue.clock(), 0);
    }
    if task.is_running() && cpu.clock.get() == 0 {
        identify_holder(cpu, task, run_queue)?;
    }
    Some(())
}

#[inline(always)]
fn unfinished_wait(cpu: Cpu, task: Task, now: u64) -> Option<&'static Wait> {
    let queued_at = task.queued_at();
    let from = queued_at.max(cpu.origin.get());
    if queued_at == 0
        || from + SHORTEST_LISTED > now
        || task.is_running()
        || !task.is_queued()
        || task.sleeps_on_queue()
        || Thread::with_id(task.id())?.was_migrated_asleep()
    {
        return None;
    }

    let queue = task.queue();
    let state = QueueState::copy_of(cpu, queue.group())?;
    episodes::foresee(&state, queue, from);
    WaitSegment {
        cpu,
        task,
        state: &state,
        from,
        to: now,
    }
    .describe(config!(cpus), now - from)
}
