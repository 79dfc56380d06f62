//! The running totals of one node, as a scrape sees them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::cause::ByCause;
use super::container::Container;
use super::counts::Counts;
use super::node::Node;
use super::sample::{Loss, NodeCpu};
use super::stall::Delays;

/// How long a series stays after its last change. Prometheus's default interval is a minute.
pub const LINGER: Duration = Duration::from_secs(90);

#[derive(Clone, Debug)]
pub struct Metrics {
    pub node: Node,
    pub node_cpu: NodeCpu,
    pub node_waited: ByCause,
    pub losses: BTreeMap<Loss, u64>,
    /// By kind. They are in no sample, so the agent fills them in.
    pub agent_errors: BTreeMap<&'static str, u64>,
    /// Shared with the engine until it changes them, so a scrape copies almost nothing.
    pub containers: Vec<Arc<Totals>>,
}

#[derive(Clone, Debug)]
pub struct Totals {
    pub container: Arc<Container>,
    /// It has no cgroup any more, and stays only to be scraped.
    pub finished: bool,
    pub cpu: Duration,
    /// On [`Scale::SECONDS`](super::scale::Scale::SECONDS).
    pub waits: Counts,
    pub waited: ByCause,
    /// The time in which requests could have arrived, and what would have delayed them.
    pub arrivals: Duration,
    pub stalls: Delays,
    pub interrupted: Duration,
    /// On [`Scale::SECONDS`](super::scale::Scale::SECONDS), with their sum. `None` unless measured.
    pub wakeup_delays: Option<(Counts, Duration)>,
    /// With `other_culprits`, their increases add up to those of the waiting for neighbors.
    pub culprits: Vec<(Arc<CulpritName>, Duration)>,
    pub other_culprits: Duration,
    pub caused: Duration,
    /// On [`Scale::SECONDS`](super::scale::Scale::SECONDS).
    pub episodes: Counts,
    pub throttled: Duration,
    pub throttled_wall: Duration,
    /// Slices by their CPU use, on [`Scale::CORES`](super::scale::Scale::CORES).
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
