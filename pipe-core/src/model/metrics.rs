//! The running totals of one node, as a scrape sees them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pipe_common::bucket::{LOWEST_POWER, SCHEMA};

use super::cause::ByCause;
use super::container::Container;
use super::counts::Counts;
use super::node::Node;
use super::sample::{Loss, NodeCpu};

/// How long a series stays after its last change. Prometheus's default interval is a minute.
pub const LINGER: Duration = Duration::from_secs(90);

#[derive(Clone, Debug)]
pub struct Metrics {
    pub node: Node,
    pub node_cpu: NodeCpu,
    pub node_waited: ByCause,
    pub losses: BTreeMap<Loss, u64>,
    /// Shared with the engine until it changes them, so a scrape copies almost nothing.
    pub containers: Vec<Arc<Totals>>,
}

#[derive(Clone, Debug)]
pub struct Totals {
    pub container: Arc<Container>,
    /// It has no cgroup any more, and stays only to be scraped.
    pub finished: bool,
    pub cpu: Duration,
    /// On [`Scale::SECONDS`].
    pub waits: Counts,
    pub waited: ByCause,
    /// With `other_culprits`, their increases add up to those of the waiting for neighbors.
    pub culprits: Vec<(Arc<CulpritName>, Duration)>,
    pub other_culprits: Duration,
    pub caused: Duration,
    /// On [`Scale::SECONDS`].
    pub episodes: Counts,
    pub throttled: Duration,
    pub throttled_wall: Duration,
    /// Slices by their CPU use, on [`Scale::CORES`].
    pub bursts: Counts,
    pub cpu_in_bursts: Duration,
}

/// A workload's replicas share one, so a rollout makes no new series for their victims.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CulpritName {
    Workload { namespace: String, name: String },
    Cgroup(String),
}

impl CulpritName {
    pub fn of(container: &Container) -> Self {
        let Some(pod) = container.pod_name() else {
            return Self::Cgroup(container.cgroup.clone());
        };
        let name = pod.workload.as_ref().map_or(&pod.pod, |owner| &owner.name);
        Self::Workload {
            namespace: pod.namespace.clone(),
            name: name.clone(),
        }
    }
}

/// The buckets of a native histogram, numbered from its zero bucket.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    /// The zero bucket ends at 2 to this power.
    lowest_power: i32,
}

impl Scale {
    /// The kernel's own buckets.
    pub const SECONDS: Self = Self {
        lowest_power: LOWEST_POWER,
    };
    /// Up to a thousandth of a core counts as idle.
    pub const CORES: Self = Self { lowest_power: -10 };

    pub const SCHEMA: u32 = SCHEMA;
    const PER_DOUBLING: i32 = 1 << SCHEMA;

    pub fn bucket_of(self, value: f64) -> i32 {
        self.bucket_at(value.log2()).max(0)
    }

    /// The bucket that holds 2 to this power.
    pub fn bucket_at(self, power: f64) -> i32 {
        ((power - f64::from(self.lowest_power)) * f64::from(Self::PER_DOUBLING)).ceil() as i32
    }

    /// Prometheus numbers buckets from the one that ends at 1.
    pub fn native_index(self, bucket: i32) -> i32 {
        bucket + self.lowest_power * Self::PER_DOUBLING
    }

    pub fn zero_threshold(self) -> f64 {
        f64::from(self.lowest_power).exp2()
    }
}
