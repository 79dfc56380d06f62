//! Errors that the agent outlives. Whoever meets one keeps what it last knew and tries again; here
//! it is logged, and counted for `pipe_agent_errors_total`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::io::Errno;

/// An error that lasts comes back every second, so each kind is logged only this often.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// What could not be done. docs/metrics.md says what follows from each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    CgroupTree,
    CgroupGone,
    CgroupPath,
    Limit,
    Name,
    Settings,
    NodeCpu,
    Kernel,
    Connection,
    Symbols,
}

#[derive(Clone, Copy)]
struct Tally {
    count: u64,
    logged_at: Option<Instant>,
}

/// By [`Failure`]. Like the log, it belongs to the whole process.
static TALLIES: Mutex<[Tally; Failure::LABELS.len()]> = Mutex::new(
    [Tally {
        count: 0,
        logged_at: None,
    }; Failure::LABELS.len()],
);

impl Failure {
    const LABELS: [(Self, &str); 10] = [
        (Self::CgroupTree, "cgroup_tree"),
        (Self::CgroupGone, "cgroup_gone"),
        (Self::CgroupPath, "cgroup_path"),
        (Self::Limit, "limit"),
        (Self::Name, "name"),
        (Self::Settings, "settings"),
        (Self::NodeCpu, "node_cpu"),
        (Self::Kernel, "kernel"),
        (Self::Connection, "connection"),
        (Self::Symbols, "symbols"),
    ];

    pub fn report(self, message: impl Display) {
        let mut tallies = TALLIES.lock().unwrap_or_else(PoisonError::into_inner);
        let tally = &mut tallies[self as usize];
        tally.count += 1;
        if (tally.logged_at).is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            tally.logged_at = Some(Instant::now());
            match self {
                // Any node with short jobs has these all day.
                Self::CgroupGone => tracing::debug!("{message}"),
                _ => tracing::warn!("{message}"),
            }
        }
    }

    /// How many there have been of each kind, by its label.
    pub fn counts() -> BTreeMap<&'static str, u64> {
        let tallies = TALLIES.lock().unwrap_or_else(PoisonError::into_inner);
        let counts = Self::LABELS.map(|(kind, label)| (label, tallies[kind as usize].count));
        counts.into()
    }
}

/// Whether an error is itself an answer: the file does not exist. A cgroup's file that was open when
/// the cgroup was removed gives ENODEV, and that of a process that has ended gives ESRCH.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::NODEV | Errno::SRCH)
    )
}

/// `None` for what [is absent](is_absent). Any other error stays one.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_absent(&error) => Ok(None),
        result => result.map(Some),
    }
}
