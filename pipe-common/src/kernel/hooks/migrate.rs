//! `sched_migrate_task` measures the part of a wait that a thread spent on a CPU that it is leaving.
//!
//! The kernel has just added that part to the thread's `run_delay`, so it is the growth since
//! Pipe's record of the thread. It is blamed now, while it is clear whose history applies, and is
//! carried in the record so that the whole wait counts once in the histogram when it ends.

use crate::kernel::blame::WaitSegment;
use crate::kernel::counters::Line;
use crate::kernel::cpu::Cpu;
use crate::kernel::maps::Maps;
use crate::kernel::records::QueueState;
use crate::kernel::scheduler::{Queue, RunQueue, Task};
use crate::kernel::threads::Thread;
use crate::kernel::{episodes, events};
use crate::state::Loss;

#[inline(always)]
pub fn run(maps: &impl Maps, task: impl Task) {
    // A thread that is placed as it wakes has not waited yet, and its old queue is not locked.
    if !task.is_between_queues() {
        return;
    }
    let queue = task.queue();
    let run_queue = queue.run_queue();
    Cpu::locked(maps, run_queue.cpu(), |cpu| {
        let now = run_queue.clock();
        let thread = Thread::find(maps, task.id(), now)?;
        let earlier = thread.earlier_wait(task, now);
        if earlier.is_unknown {
            cpu.count_loss(Loss::ThreadState);
        }
        let waited = earlier
            .real_unblamed()
            .min(now.saturating_sub(cpu.origin.get()));
        thread.record_migration(task, earlier.blamed + waited, now);

        let queue_state = QueueState::of(cpu, queue.group())?;
        episodes::observe(cpu, queue_state, queue, now, waited);
        let segment = WaitSegment {
            cpu,
            task,
            queue_state,
            from: now - waited,
            to: now,
        };
        // Long segments are few, so one draw for each would not average out.
        if events::would_admit_wait(cpu, waited) {
            segment.count_exactly();
        } else {
            segment.count_cheaply(&Line::of(cpu, queue_state.cgroup_index())?);
        }
        Some(())
    });
}
