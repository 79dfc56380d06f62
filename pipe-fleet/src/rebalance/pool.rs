//! A pool's nodes as moves change them: how hot each is.

use std::collections::HashMap;

use super::plan::Steering;
use crate::cluster::model::Pod;
use crate::width::band::Band;

/// The least gain, in points of utilization. With less, a move would only swap the two nodes' loads.
const MIN_GAIN: f64 = 1.0;

/// A node with the utilization of its shared CPUs.
#[derive(Clone, Debug)]
pub struct NodeInfo {
    pub name: String,
    /// Its place in the cluster's list of nodes.
    pub index: usize,
    pub cores: f64,
    /// In percent.
    pub utilization: f64,
}

impl NodeInfo {
    /// Converts cores to percentage points of this node's CPUs.
    pub fn points(&self, cores: f64) -> f64 {
        100.0 * cores / self.cores
    }

    /// Whether moving this load here from `source` narrows the band and keeps this node within
    /// the plan's limits for a destination.
    pub fn is_cool_for(&self, cores: f64, source: &Self, steering: Steering) -> bool {
        let after = self.utilization + self.points(cores);
        self.utilization <= steering.warmest_before
            && after <= steering.warmest_after.min(source.utilization - MIN_GAIN)
            && self.utilization <= source.utilization - source.points(cores) - MIN_GAIN
    }
}

pub fn pods_by_node(pods: &[Pod]) -> HashMap<&str, Vec<&Pod>> {
    let mut by_node: HashMap<_, Vec<_>> = HashMap::new();
    for pod in pods {
        if let Some(node) = &pod.node {
            by_node.entry(node.as_str()).or_default().push(pod);
        }
    }
    by_node
}

#[derive(Clone)]
pub struct Pool {
    pub nodes: Vec<NodeInfo>,
    /// Indices of `nodes`, coolest first.
    ranked: Vec<usize>,
}

impl Pool {
    pub fn new(nodes: Vec<NodeInfo>) -> Self {
        let mut ranked: Vec<_> = (0..nodes.len()).collect();
        ranked.sort_by(|&a, &b| nodes[a].utilization.total_cmp(&nodes[b].utilization));
        Self { nodes, ranked }
    }

    pub fn coolest_first(&self) -> impl DoubleEndedIterator<Item = (usize, &NodeInfo)> {
        self.ranked.iter().map(|&at| (at, &self.nodes[at]))
    }

    pub fn find(&self, node: &str) -> Option<usize> {
        self.nodes.iter().position(|info| info.name == node)
    }

    pub fn width(&self) -> f64 {
        let at_rank = |rank: usize| self.nodes[self.ranked[rank]].utilization;
        Band::of_ranked(self.ranked.len(), at_rank).width_points
    }

    /// The utilization that every node would have if the load were spread evenly.
    pub fn mean(&self) -> f64 {
        let nodes = self.nodes.iter();
        let busy: f64 = nodes.clone().map(|p| p.utilization * p.cores).sum();
        busy / nodes.map(|info| info.cores).sum::<f64>()
    }

    /// `cores` is negative for a pod that leaves.
    pub fn add_load(&mut self, at: usize, cores: f64) {
        self.nodes[at].utilization += self.nodes[at].points(cores);
        self.ranked.retain(|&other| other != at);
        let utilization = |at: usize| self.nodes[at].utilization;
        let rank = (self.ranked).partition_point(|&other| utilization(other) < utilization(at));
        self.ranked.insert(rank, at);
    }
}
