//! What to change for one row. Limits, requests and use are in cores.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::container::Container;

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub remedy: Remedy,
    /// Set where the harm was one spike in a run that looks healthy as a whole.
    pub spike_ended_at: Option<SystemTime>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    /// It hardly ran.
    ProfileLonger,
    /// It was not harmed.
    LookElsewhere,
    /// The row is `other`, a sum of cgroups that were not told apart.
    RaiseMaxCgroups,
    /// The row is the root cgroup, whose threads have nothing in common.
    SeparateTheLoad,
    LoosenLimit {
        longest_freeze: Duration,
        /// `None` where no limit is in force on it any more.
        raise: Option<RaiseLimit>,
        fewer_threads: Option<FewerThreads>,
    },
    /// Its own threads queued behind one another.
    SpreadThreads { threads_per_cpu: f64 },
    /// Neighbors held its CPUs.
    ClaimMoreCpu {
        culprit: Option<MainCulprit>,
        raise: RaiseShare,
    },
    /// It waited for idle CPUs to wake up.
    CheckIdleStates,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RaiseLimit {
    To(f64),
    /// The limit hid the demand, which may be this high.
    AsHighAs(f64),
    /// The limit hid the demand, and nothing hints at its size.
    ByUnknownAmount,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FewerThreads {
    pub present: f64,
    pub advised: f64,
}

/// The neighbor that caused the most waiting.
#[derive(Clone, Debug, PartialEq)]
pub struct MainCulprit {
    pub container: Arc<Container>,
    /// Of the victim's waiting for neighbors, from 0 to 1.
    pub share: f64,
    pub conduct: Conduct,
}

/// How a culprit's use compares with its request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    WithinRequest { request: f64 },
    OverRequest { request: f64, used: f64 },
    NoRequest,
}

/// How a victim gets a larger share of contended CPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RaiseShare {
    Weight,
    Request(f64),
    RequestAndLimit(f64),
}
