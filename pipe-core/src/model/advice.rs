//! Why one row was harmed, and what to do about it. Limits, requests and use are in cores.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::action::Action;
use super::container::Container;
use super::scheduling::Cpus;

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub diagnosis: Diagnosis,
    /// Set where it queued for its CPUs while others stood idle.
    pub pinning: Option<Pinning>,
    /// Set where the harm was one spike in a run that looks healthy as a whole.
    pub spike_ended_at: Option<SystemTime>,
    /// Best first. `None` until they are looked for, which takes time.
    pub actions: Option<Vec<Action>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Diagnosis {
    HardlyRan,
    Unharmed,
    /// It was not harmed either, but a limit ran out in this share of its periods.
    BrieflyFrozen {
        throttled_period_ratio: f64,
    },
    /// The row is `other`, a sum of cgroups that were not told apart.
    Unidentified,
    /// The row is the root cgroup, whose threads have nothing in common.
    CrowdedRoot,
    Frozen {
        longest: Duration,
        /// `None` where no quota over it is known.
        by: Option<SpentQuota>,
    },
    /// The limit that froze it was changed during the run.
    FrozenUntilChange {
        longest: Duration,
        former_cores: f64,
        changed_at: SystemTime,
        /// False where the run ended too soon to tell.
        is_fixed: bool,
    },
    /// Its own threads queued behind one another.
    Crowded {
        threads_per_cpu: f64,
    },
    /// Neighbors held its CPUs.
    HeldUp {
        by: Option<MainCulprit>,
    },
    /// It waited for idle CPUs to wake up.
    SlowWakeUps,
    /// Interrupts or the hypervisor took this share of the time for which it held a CPU.
    Interrupted {
        share: f64,
    },
}

impl Diagnosis {
    /// Whether a change to a setting might help, and has not been made yet.
    pub fn may_have_actions(&self) -> bool {
        use Diagnosis::*;
        matches!(
            self,
            BrieflyFrozen { .. }
                | Frozen { .. }
                | Crowded { .. }
                | HeldUp { .. }
                | Interrupted { .. }
        )
    }
}

/// The quota that ran out, which need not be the tightest.
#[derive(Clone, Debug, PartialEq)]
pub struct SpentQuota {
    pub cgroup: String,
    pub cores: f64,
    /// Another row that used most of it, and its share.
    pub spender: Option<(Arc<Container>, f64)>,
    /// Who used most of it in the periods in which it ran out, where several had a part in that.
    pub user: Option<QuotaUser>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QuotaUser {
    pub process: Arc<str>,
    /// Set where that process was alone, and these of its threads used most.
    pub threads: Option<Arc<str>>,
    pub share: f64,
}

/// The neighbor that caused the most waiting.
#[derive(Clone, Debug, PartialEq)]
pub struct MainCulprit {
    pub container: Arc<Container>,
    /// Of all the victim's waiting, from 0 to 1.
    pub share: f64,
    pub conduct: Conduct,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    WithinRequest {
        request: f64,
    },
    OverRequest {
        request: f64,
        used: f64,
    },
    NoRequest,
    /// Weights and quotas do not hold it back.
    RealTime,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pinning {
    pub allowed: Cpus,
    pub free: Cpus,
    /// The cgroup whose cpuset holds it there. `None` where its threads' affinity does.
    pub cpuset: Option<String>,
}
