//! The task iterator measures what no switch shows. The agent runs it, and it visits every thread.
//!
//! At the start it notes how much each thread has waited and each queue has been throttled so far,
//! so that only later growth counts. Afterwards it lists the waits that have not ended: a thread
//! that starves never gets to a switch.
//!
//! It holds no run-queue lock. So it writes only what no hook has written yet, and only at the
//! start, in a sample that the agent throws away.

use super::switch::identify_holder;
use crate::kernel::blame::WaitSegment;
use crate::kernel::cpu::Cpu;
use crate::kernel::episodes;
use crate::kernel::maps::Maps;
use crate::kernel::records::{QueueState, Scratch};
use crate::kernel::scheduler::{Queue, RunQueue, Task};
use crate::kernel::threads::{self, Thread};

/// Shorter waits are about to end anyway.
const SHORTEST_LISTED: u64 = 10_000_000;

#[inline(always)]
pub fn set_baselines(maps: &impl Maps, task: impl Task) -> Option<()> {
    if task.is_dead() {
        return None;
    }
    let queue = task.queue();
    let run_queue = queue.run_queue();
    let now = run_queue.clock();
    Thread::find(maps, task.id(), now)?.record_baseline(task.run_delay(), now);

    let cpu = Cpu::get(maps, run_queue.cpu())?;
    let state = QueueState::of(cpu, queue.group())?;
    if state.phase.get() == QueueState::UNSEEN {
        episodes::observe(cpu, state, queue, now, 0);
    }
    if task.is_running() && cpu.clock.get() == 0 {
        identify_holder(cpu, task, run_queue)?;
    }
    Some(())
}

/// What the thread has waited on its CPU until `now`, if it is waiting. Nothing is counted.
#[inline(always)]
pub fn unfinished_wait(maps: &impl Maps, task: impl Task, now: u64) -> Option<&Scratch> {
    let queue = task.queue();
    let cpu = Cpu::get(maps, queue.run_queue().cpu())?;
    let queued_at = task.queued_at();
    let from = queued_at.max(cpu.origin.get());
    if queued_at == 0
        || from + SHORTEST_LISTED > now
        || task.is_running()
        || !task.is_queued()
        || task.sleeps_on_queue()
        || threads::was_migrated_asleep(maps, task.id())
    {
        return None;
    }

    let queue_state = &QueueState::copy_of(cpu, queue.group())?;
    episodes::note_current(queue_state, queue, from);
    let segment = WaitSegment {
        cpu,
        task,
        queue_state,
        from,
        to: now,
    };
    let own_scratch = maps.cpus();
    segment.complete_event(segment.explain(own_scratch)?, now - from);
    maps.scratch(own_scratch)
}
