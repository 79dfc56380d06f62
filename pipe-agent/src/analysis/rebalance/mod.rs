//! Which pods to move so that a pool's band narrows. docs/rebalance.md gives the rules.

pub mod guards;
mod load;
mod planner;
pub mod pool;
pub mod review;
#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::jiff::Timestamp;
pub use planner::plan;

use crate::model::cluster::Cluster;
use crate::model::plan::{Memory, TAINT};
use crate::model::usage::{PodUsages, PoolUsage};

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

pub fn steering_taint() -> Taint {
    Taint {
        key: TAINT.to_owned(),
        effect: "PreferNoSchedule".to_owned(),
        ..Taint::default()
    }
}
