//! What a plan is made from.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::plan::{Allowed, RunHistory};
use crate::cluster::model::{Cluster, Pod, WorkloadId};
use crate::width::usage::{PodUsages, PoolUsage};

/// The cluster and its measured use, at one moment.
pub struct Observed<'a> {
    pub cluster: &'a Cluster,
    pub nodes: &'a PoolUsage,
    pub pods: &'a PodUsages,
    pub history: &'a RunHistory,
    pub window: Duration,
    pub now: Timestamp,
}

/// What the user asked for. docs/rebalance.md explains the flag behind each field.
#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    pub target_utilization: f64,
    pub max_width: f64,
    pub max_moves: usize,
    pub max_moves_per_node: usize,
    /// Only this namespace's pods move.
    pub namespace: Option<&'a str>,
    /// Only these workloads' pods move.
    pub workloads: Option<&'a HashSet<WorkloadId>>,
    pub node_selector: Option<&'a str>,
    pub allowed: &'a Allowed,
}

impl Policy<'_> {
    pub fn covers(&self, pod: &Pod) -> bool {
        let has = |all: &HashSet<_>| pod.workload.as_ref().is_some_and(|id| all.contains(id));
        self.namespace.is_none_or(|name| name == pod.namespace) && self.workloads.is_none_or(has)
    }
}
