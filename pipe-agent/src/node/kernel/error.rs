//! Why the kernel programs could not run, each with its remedy.

use std::error::Error as StdError;
use std::io;
use std::path::PathBuf;

use aya::programs::ProgramError;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot load the eBPF programs: missing {0}; run as root, or grant the container \
         CAP_BPF and CAP_PERFMON"
    )]
    Capabilities(&'static str),
    #[error(
        "cannot load the eBPF programs: the kernel is locked down for confidentiality; boot it \
         with lockdown=integrity"
    )]
    Lockdown,
    #[error(
        "cannot read the kernel's BTF from {path}: {reason}; use a kernel built with \
         CONFIG_DEBUG_INFO_BTF=y, and let the agent see /sys/kernel/btf"
    )]
    Btf { path: PathBuf, reason: String },
    #[error(
        "this kernel has no usable `{0}`; Pipe needs Linux 5.10 or later, built with \
         CONFIG_FAIR_GROUP_SCHED=y and CONFIG_SCHED_INFO=y"
    )]
    Field(String),
    #[error(
        "the kernel refused {what}: {reason}; run outside user namespaces and seccomp or security \
         policies that forbid eBPF, and add --verbose for the kernel's full answer"
    )]
    Refused { what: &'static str, reason: String },
    #[error(
        "the kernel refused {mode} hooks: {reason}; use `--hooks auto` to take the best that it \
         grants"
    )]
    HookMode { mode: &'static str, reason: String },
    #[error("cannot keep {mode} hooks: {reason}; use `--hooks auto` to measure without them")]
    HooksLost { mode: &'static str, reason: String },
    #[error(
        "this PREEMPT_RT kernel lets the lock of an eBPF ring buffer sleep, and Pipe's hooks could \
         hang it; use a kernel with the fix, such as 6.12 or later"
    )]
    RingBufferSleeps,
    #[error(
        "the limit of {0} open files is too low; raise it to 1024 or more, with `ulimit -n` or \
         systemd's LimitNOFILE"
    )]
    OpenFiles(u64),
    #[error("cannot read from the kernel: {0}")]
    Read(String),
}

impl Error {
    pub(super) fn refused(what: &'static str, error: &(dyn StdError + 'static)) -> Self {
        Self::lack_of_files(error).unwrap_or_else(|| {
            let reason = root_cause(error);
            Self::Refused { what, reason }
        })
    }

    pub fn read(error: impl StdError + 'static) -> Self {
        Self::lack_of_files(&error).unwrap_or_else(|| Self::Read(root_cause(&error)))
    }

    /// `Some` if the cause of `error` is that the process may open no more files.
    pub fn lack_of_files(error: &(dyn StdError + 'static)) -> Option<Self> {
        // Some libraries keep only the text of the system's error.
        let text = io::Error::from(Errno::MFILE).to_string();
        let mut causes = std::iter::successors(Some(error), |&error| error.source());
        let limit = getrlimit(Resource::Nofile).current?;
        (causes.any(|cause| cause.to_string().contains(&text))).then_some(Self::OpenFiles(limit))
    }
}

/// The innermost cause, in one line. The rest, which may be a verifier's log of thousands of lines,
/// is logged at debug level.
pub(super) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    match error.downcast_ref() {
        Some(ProgramError::LoadError { verifier_log, .. }) => tracing::debug!("{verifier_log}"),
        _ => tracing::debug!("{error}"),
    }
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let innermost = causes.last().unwrap_or(error).to_string();
    innermost.lines().next().unwrap_or_default().to_owned()
}
