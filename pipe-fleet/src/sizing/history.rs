//! What is known of each container's past, and of its coming peak.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::cluster::model::WorkloadId;

/// By workload and container name.
pub type Histories = HashMap<(WorkloadId, String), History>;

/// How one replica of a container behaved in its busy hours.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub length: Duration,
    /// The 95th percentile of five-minute averages.
    pub usage_cores: f64,
    /// The 99.9th percentile of use in 100 ms.
    pub burst_cores: Option<f64>,
    /// The share of wall-clock time for which it was throttled.
    pub throttled: f64,
    /// Pairs of requests per second and cores, each per replica.
    pub load: Vec<(f64, f64)>,
}

/// Peak requests per second of all replicas together, by namespace and workload name.
pub type Peaks = BTreeMap<(String, String), f64>;
