//! What a plan is made from.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::plan::Memory;
use crate::cluster::model::Cluster;
use crate::width::usage::{PodUsages, PoolUsage};

pub struct Observed<'a> {
    /// With the pool's nodes alone, but with every pod.
    pub cluster: &'a Cluster,
    pub nodes: &'a PoolUsage,
    pub pods: &'a PodUsages,
    pub memory: &'a Memory,
    pub window: Duration,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    pub target_utilization: f64,
    pub max_width: f64,
    pub max_moves: usize,
    pub max_moves_per_node: usize,
    /// Only this namespace's pods move.
    pub namespace: Option<&'a str>,
    pub node_selector: Option<&'a str>,
}
