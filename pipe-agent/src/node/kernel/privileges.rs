//! What must be granted before any program can load.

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

pub fn check_lockdown() -> Result<(), Error> {
    let modes = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    if modes.contains("[confidentiality]") {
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
