//! Ways of scheduling under which Pipe's figures mean something else, or it must not run at all.

use super::btf::Types;
use super::error::Error;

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
}

/// Those that apply now.
pub fn caveats() -> Vec<Caveat> {
    Vec::from_iter(is_sched_ext_loaded().then_some(Caveat::SchedExt))
}

/// A kernel without sched_ext has no such file.
fn is_sched_ext_loaded() -> bool {
    let state = std::fs::read_to_string("/sys/kernel/sched_ext/state");
    state.is_ok_and(|state| state.trim() != "disabled")
}
