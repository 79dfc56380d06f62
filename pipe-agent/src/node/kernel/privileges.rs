//! What must be granted before any program can load.

use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::error::Error;

pub fn check_capabilities() -> Result<(), Error> {
    let held = capabilities(None).map_err(Error::read)?.effective;
    let has = |capability| held.intersects(capability | CapabilitySet::SYS_ADMIN);
    match (has(CapabilitySet::BPF), has(CapabilitySet::PERFMON)) {
        (true, true) => Ok(()),
        (true, false) => Err(Error::Capabilities("CAP_PERFMON")),
        (false, true) => Err(Error::Capabilities("CAP_BPF")),
        (false, false) => Err(Error::Capabilities("CAP_BPF and CAP_PERFMON")),
    }
}

/// A container has no securityfs to read the mode from. But lockdown shows there too: it hides the
/// helper that reads kernel memory, and leaves the one that reads a process's.
pub fn check_lockdown() -> Result<(), Error> {
    let modes = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    let offers = |helper| is_helper_supported(ProgramType::RawTracePoint, helper).ok();
    let hides_helper = || {
        offers(BpfHelper::BPF_FUNC_probe_read_kernel) == Some(false)
            && offers(BpfHelper::BPF_FUNC_probe_read_user) == Some(true)
    };
    if modes.contains("[confidentiality]") || hides_helper() {
        return Err(Error::Lockdown);
    }
    Ok(())
}

/// Before 5.11, maps count as locked memory, and lifting that limit takes CAP_SYS_RESOURCE.
/// Later kernels need neither, so a refusal is no error.
pub(super) fn lift_memory_limit() {
    let unlimited = Rlimit {
        current: None,
        maximum: None,
    };
    if let Err(error) = setrlimit(Resource::Memlock, unlimited) {
        tracing::debug!("cannot lift the limit on locked memory: {error}");
    }
}
