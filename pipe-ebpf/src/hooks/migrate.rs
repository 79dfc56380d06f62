//! `sched_migrate_task`: what a thread has waited so far is blamed on the CPU that it leaves.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use pipe_common::state::Loss;

use crate::blame::WaitSegment;
use crate::kernel::Task;
use crate::state::cpu::Cpu;
use crate::state::queue_state::QueueState;
use crate::state::threads::Thread;
use crate::state::{episodes, events};

#[btf_tracepoint(function = "sched_migrate_task")]
fn pipe_migrate(context: BtfTracePointContext) -> i32 {
    let task: Task = Task::at(context.arg(0));
    // A thread that is placed as it wakes has not waited yet, and its old queue is not locked.
    if !task.is_between_queues() {
        return 0;
    }
    let queue = task.queue();
    let run_queue = queue.run_queue();
    Cpu::locked(run_queue.cpu(), |cpu| {
        let now = run_queue.clock();
        let thread = Thread::with_id(task.id())?;
        let earlier = thread.recall(task, now);
        if earlier.unknown {
            cpu.lose(Loss::ThreadState);
        }
        let waited = if earlier.migrated_asleep {
            0
        } else {
            earlier.unsettled
        };
        let waited = waited.min(now.saturating_sub(cpu.origin.get()));
        thread.migrates(task, earlier.settled + waited);

        let state = QueueState::of(cpu, queue.group())?;
        episodes::observe(cpu, state, queue, now, waited);
        let segment = WaitSegment {
            cpu,
            task,
            state,
            from: now - waited,
            to: now,
        };
        // Long segments are few, so one draw for each would not average out.
        if events::has_time_for(cpu, waited) {
            segment.count_split(true);
        } else {
            segment.count();
        }
        Some(())
    });
    0
}
