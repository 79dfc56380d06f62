//! Each thread's CPU time and waiting, from the kernel's own counters. An iterator lists the
//! threads that live, and one that ends sends its counters at its last switch.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use pipe_common::detail::{Names, ThreadTimes};
use pipe_common::kernel::scheduler::{Group, Queue, RunQueue, Task};

use crate::fields::{Access, Direct, TaskStruct};
use crate::iterator::TaskIterContext;
use crate::maps::{EXITS, STATUS};

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn pipe_threads(context: &TaskIterContext) -> i32 {
    if context.task == 0 {
        return 0;
    }
    let task = TaskStruct::<Direct>::at(context.task);
    let Some(status) = STATUS.get(0).filter(|_| !task.is_dead()) else {
        return 0;
    };
    let (mut times, queued_at) = (times(task), task.queued_at());
    if queued_at != 0 && task.is_queued() && !task.is_running() && !task.sleeps_on_queue() {
        // An idle CPU's clock stands still, though its threads may be throttled.
        let now = task.queue().run_queue().clock().max(status.now.get());
        times.waited += now.saturating_sub(queued_at);
    }
    context.write(&times);
    0
}

#[inline(always)]
pub fn send_exit(task: TaskStruct<Direct>) {
    let sent = EXITS.output::<ThreadTimes>(times(task), BPF_RB_NO_WAKEUP.into());
    if let (Err(_), Some(status)) = (sent, STATUS.get(0)) {
        status.lost_exits.add(1);
    }
}

#[inline(always)]
fn times(task: TaskStruct<Direct>) -> ThreadTimes {
    ThreadTimes {
        cgroup_id: task.queue().group().cgroup_id(),
        started_at: task.started_at(),
        ran: task.run_time(),
        waited: task.run_delay(),
        sleeps: task.sleeps(),
        id: task.id().into(),
        names: names(task),
    }
}

#[inline(always)]
pub fn names(task: TaskStruct<impl Access>) -> Names {
    Names {
        process: task.leader().name(),
        thread: task.name(),
    }
}
