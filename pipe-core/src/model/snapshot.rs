//! What the engine measured on one node over a window of time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::cause::{ByCause, ratio};
use super::container::{Container, ContainerId};
use super::histogram::Bucket;
use super::node::Node;
use super::sample::Loss;

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub node: Node,
    pub started_at: SystemTime,
    pub duration: Duration,
    pub losses: BTreeMap<Loss, u64>,
    /// Every container that ran, waited or was waited for, in rising order of id.
    pub rows: Vec<Row>,
}

impl Snapshot {
    pub fn row(&self, id: ContainerId) -> Option<&Row> {
        let at = self.rows.binary_search_by_key(&id, |row| row.id).ok()?;
        Some(&self.rows[at])
    }
}

/// One container's figures.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub id: ContainerId,
    /// As it was last described.
    pub container: Arc<Container>,
    /// Over the part of the window in which it existed.
    pub usage: Usage,
    /// The ten seconds in which it waited longest.
    pub worst_stretch: Option<Stretch>,
    /// Its CPU use over its busiest ten seconds, and at least its average.
    pub sustained_cores: f64,
    pub waits: Distribution,
    pub episodes: Distribution,
    /// The episodes' time, summed over CPUs.
    pub throttled: Duration,
    pub throttled_wall: Duration,
    /// Most to blame first. They add up to the waiting for neighbors.
    pub culprits: Vec<Culprit>,
    /// Waiting that it inflicted on others.
    pub caused: Duration,
    pub replay: Replay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub ended_at: SystemTime,
    pub usage: Usage,
    /// The neighbor most to blame within it, and for how long.
    pub top_culprit: Option<(ContainerId, Duration)>,
}

/// Running and waiting over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub elapsed: Duration,
    pub cpu: Duration,
    pub waited: ByCause,
}

impl Usage {
    pub fn cores(&self) -> f64 {
        ratio(self.cpu, self.elapsed)
    }

    pub fn runnable(&self) -> Duration {
        self.cpu + self.waited.total()
    }

    /// The share of its runnable time that was lost to waiting.
    pub fn wait_ratio(&self) -> f64 {
        ratio(self.waited.total(), self.runnable())
    }
}

/// The lengths of waits, or of episodes. All zero where there were none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    pub count: u64,
    pub p50: Duration,
    pub p99: Duration,
    pub max: Duration,
    /// In rising order, with no zero counts.
    pub buckets: Vec<(Bucket, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Culprit {
    pub id: ContainerId,
    pub container: Arc<Container>,
    /// For how long it held a CPU that the victim waited for.
    pub held: Duration,
}

/// The measured CPU use, replayed against quotas.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replay {
    /// The periods that the kernel would count under a quota that is never reached.
    pub periods: u64,
    /// The smallest round limit, in cores, that throttles under 1% of them.
    pub sufficient_cores: f64,
    /// One for each limit that was asked about.
    pub predictions: Vec<Prediction>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prediction {
    pub limit_cores: f64,
    /// Predicts `cpu.stat`'s `nr_throttled ÷ nr_periods`.
    pub throttled_period_ratio: f64,
}
