//! The figures of one or more nodes, with what they mean: what every output prints.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::advice::Advice;
use super::cause::Cause;
use super::node::Node;
use super::sample::Loss;
use super::snapshot::Row;
use super::trial::{Outlook, Trial};

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub started_at: SystemTime,
    pub duration: Duration,
    /// In the order of the snapshots.
    pub nodes: Vec<ReportedNode>,
    /// Longest total wait first.
    pub findings: Vec<Finding>,
    pub stall_budget: Duration,
    pub trials: Vec<Trial>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReportedNode {
    pub node: Node,
    pub losses: BTreeMap<Loss, u64>,
    /// False where weights, bursts, policies and allowed CPUs were not recorded.
    pub has_settings: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// An index into [`Report::nodes`].
    pub node: usize,
    pub row: Row,
    pub verdict: Verdict,
    /// Work piled up, so clients may have waited for longer than any stall.
    pub has_backlog: bool,
    pub advice: Advice,
    pub advised_limit: AdvisedLimit,
    /// One for each of [`Report::trials`].
    pub outlooks: Vec<Outlook>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Healthy,
    /// Too little was seen.
    Unknown,
    /// By the cause that did the most harm.
    Harmed(Cause),
    /// Interrupts or the hypervisor took the CPUs that it held.
    Interrupted,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Unknown => "unknown",
            Self::Harmed(cause) => cause.name(),
            Self::Interrupted => "interrupts",
        }
    }

    pub fn is_harm(self) -> bool {
        matches!(self, Self::Harmed(_) | Self::Interrupted)
    }
}

/// The smallest limit that throttles under 1% of periods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AdvisedLimit {
    /// Too little was seen.
    Unknown,
    Cores(f64),
    /// A limit hid the demand, so all that is known is that it takes more than this many cores.
    Above(f64),
}

impl AdvisedLimit {
    /// Whether the prediction for a limit is only the least that it would throttle.
    pub fn understates(self, limit_cores: f64) -> bool {
        matches!(self, Self::Above(seen) if limit_cores >= seen)
    }
}
