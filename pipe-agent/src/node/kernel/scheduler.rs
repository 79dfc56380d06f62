//! Ways of scheduling under which Pipe's figures mean something else, or it must not run at all.

use pipe_common::state::TaskIterRequest;

use super::btf::Types;
use super::error::Error;
use super::programs::Programs;
use super::shared::Shared;
use crate::node::failures::if_present;

/// The hooks send events while they hold a run-queue lock, and sleeping there would hang the node.
pub fn check_preemption(types: &Types) -> Result<(), Error> {
    match types.ring_buffer_can_sleep {
        true => Err(Error::RingBufferSleeps),
        false => Ok(()),
    }
}

/// Each leaves the length of waits and the CPU time right, but not what they are put down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Caveat {
    #[error(
        "a sched_ext scheduler is loaded, so waits and CPU time are right, but causes, culprits \
         and advice assume the kernel's own scheduler and may be wrong; unload it to get those"
    )]
    SchedExt,
    #[error(
        "core scheduling is in use, so a wait for the other half of a core counts as `wakeup` and \
         its culprit is not named; look for it among the containers on the sibling CPU"
    )]
    CoreScheduling,
}

/// Core scheduling is as the task iterator last saw it.
pub(super) fn caveats(seen: &TaskIterRequest) -> Result<Vec<Caveat>, Error> {
    let sched_ext = is_sched_ext_loaded()?.then_some(Caveat::SchedExt);
    let core = (seen.core_enabled.get() != 0).then_some(Caveat::CoreScheduling);
    Ok(sched_ext.into_iter().chain(core).collect())
}

/// For programs that were loaded only to try them.
pub fn find_caveats(mut programs: Programs) -> Result<Vec<Caveat>, Error> {
    let request = Shared::new(programs.take_map("TASK_ITER_REQUEST"), 1)?;
    programs.iterate_tasks()?;
    caveats(&request[0])
}

/// A kernel without sched_ext has no such file.
fn is_sched_ext_loaded() -> Result<bool, Error> {
    const STATE: &str = "/sys/kernel/sched_ext/state";
    let state = if_present(std::fs::read_to_string(STATE));
    let state = state.map_err(|error| Error::Read(format!("{STATE}: {error}")))?;
    Ok(state.is_some_and(|state| state.trim() != "disabled"))
}
