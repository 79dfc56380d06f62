//! A pool's nodes as moves change them: how hot each is, and what still fits on it.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Taint, Toleration};

use super::plan::{Steering, TAINT};
use crate::cluster::model::{Node, Pod, Resources};
use crate::width::band::Band;

/// The least gain, in points of utilization. With less, a move would only swap the two nodes' loads.
const MIN_GAIN: f64 = 1.0;

/// A node with its CPU utilization and the resources that no pod has requested yet.
#[derive(Clone, Debug)]
pub struct NodeInfo {
    pub node: Node,
    /// In percent.
    pub utilization: f64,
    free: Resources,
}

impl NodeInfo {
    pub fn new<'a>(node: Node, utilization: f64, pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let mut free = node.allocatable.clone();
        for pod in pods {
            free.subtract(&pod.requests);
        }
        Self {
            node,
            utilization,
            free,
        }
    }

    /// Converts cores to percentage points of this node's CPUs.
    pub fn points(&self, cores: f64) -> f64 {
        100.0 * cores / self.node.cores
    }

    /// Whether the scheduler would put the pod here. Someone else's `PreferNoSchedule` taint
    /// rules the node out too: the scheduler would like it no better than one that Pipe tainted.
    pub fn admits(&self, pod: &Pod) -> bool {
        let node = &self.node;
        node.in_service
            && (pod.node_selector.iter()).all(|(key, value)| node.labels.get(key) == Some(value))
            && (node.taints.iter()).all(|taint| taint.key == TAINT || tolerates(pod, taint))
            && self.free.covers(&pod.requests)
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

pub fn tolerates(pod: &Pod, taint: &Taint) -> bool {
    let text = |field: &'_ Option<String>| field.clone().unwrap_or_default();
    let is_open_or = |field: &Option<String>, value: &str| {
        (field.as_deref()).is_none_or(|field| field.is_empty() || field == value)
    };
    pod.tolerations.iter().any(|toleration: &Toleration| {
        is_open_or(&toleration.effect, &taint.effect)
            && is_open_or(&toleration.key, &taint.key)
            && (toleration.operator.as_deref() == Some("Exists")
                || is_open_or(&toleration.operator, "Equal")
                    && text(&toleration.value) == text(&taint.value))
    })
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
        self.nodes.iter().position(|info| info.node.name == node)
    }

    pub fn width(&self) -> f64 {
        let at_rank = |rank: usize| self.nodes[self.ranked[rank]].utilization;
        Band::of_ranked(self.ranked.len(), at_rank).width_points
    }

    /// The utilization that every node would have if the load were spread evenly.
    pub fn mean(&self) -> f64 {
        let nodes = self.nodes.iter();
        let busy: f64 = nodes.clone().map(|p| p.utilization * p.node.cores).sum();
        busy / nodes.map(|info| info.node.cores).sum::<f64>()
    }

    /// Takes a pod's load off a node. Its requests stay reserved, as they do until it has stopped.
    pub fn leave(&mut self, at: usize, cores: f64) {
        self.add_load(at, -cores);
    }

    pub fn arrive(&mut self, at: usize, pod: &Pod, cores: f64) {
        self.nodes[at].free.subtract(&pod.requests);
        self.add_load(at, cores);
    }

    fn add_load(&mut self, at: usize, cores: f64) {
        self.nodes[at].utilization += self.nodes[at].points(cores);
        self.ranked.retain(|&other| other != at);
        let utilization = |at: usize| self.nodes[at].utilization;
        let rank = (self.ranked).partition_point(|&other| utilization(other) < utilization(at));
        self.ranked.insert(rank, at);
    }
}
