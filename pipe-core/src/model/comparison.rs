//! A run beside an earlier one, its baseline.

use std::time::{Duration, SystemTime};

use super::report::Finding;

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// Of the baseline, as is `duration`.
    pub started_at: SystemTime,
    pub duration: Duration,
    /// One for each finding of the later run. `None` where the baseline has no such row.
    pub rows: Vec<Option<Compared>>,
    /// The baseline's harmed rows that match none of the later run.
    pub gone: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Compared {
    pub before: Finding,
    /// The name of the node on which it ran before.
    pub node: String,
    /// The p99, in seconds.
    pub stall: Figure,
    /// Seconds for each second in which the row existed, as are the next four.
    pub waited: Figure,
    pub throttled: Figure,
    /// `None` unless both runs recorded it.
    pub interrupted: Option<Figure>,
    pub cores: Load,
    /// What the rest of its node used.
    pub neighbor_cores: Load,
    pub outcome: Outcome,
}

impl Compared {
    pub fn is_same_load(&self) -> bool {
        !self.cores.differs && !self.neighbor_cores.differs
    }
}

/// One of which less is better.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub before: f64,
    pub after: f64,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    pub before: f64,
    pub after: f64,
    /// By enough to explain a change.
    pub differs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Worse,
    /// Better in one figure and worse in another.
    Mixed,
    Better,
    WithinNoise,
    /// Too little was seen in one of the runs.
    Unknown,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Worse => "worse",
            Self::Mixed => "mixed",
            Self::Better => "better",
            Self::WithinNoise => "noise",
            Self::Unknown => "unknown",
        }
    }

    pub fn is_change(self) -> bool {
        self <= Self::Better
    }
}
