//! A pool's nodes as moves change them: how hot each is, and what still fits on it.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Taint, Toleration};

use super::plan::{Steering, TAINT};
use crate::cluster::model::{Node, Pod, Resources};
use crate::width::band::Band;

/// A destination must be this many points cooler than the source is left, or the two only swap.
const MIN_GAIN: f64 = 1.0;

#[derive(Clone, Debug)]
pub struct Place {
    pub node: Node,
    /// In percent.
    pub utilization: f64,
    free: Resources,
}

impl Place {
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

    /// The points of utilization that these cores are on this node.
    pub fn points(&self, cores: f64) -> f64 {
        100.0 * cores / self.node.cores
    }

    /// Whether the scheduler would put the pod here. A `PreferNoSchedule` taint of someone else's
    /// counts too, as it makes this node no better than those that Pipe has tainted.
    pub fn admits(&self, pod: &Pod) -> bool {
        let node = &self.node;
        node.in_service
            && (pod.node_selector.iter()).all(|(key, value)| node.labels.get(key) == Some(value))
            && (node.taints.iter()).all(|taint| taint.key == TAINT || tolerates(pod, taint))
            && self.free.covers(&pod.requests)
    }

    /// Whether moving these cores here from `source` narrows the band, within the steering.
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
    pub places: Vec<Place>,
    /// Indices of `places`, coolest first.
    ranked: Vec<usize>,
}

impl Pool {
    pub fn new(places: Vec<Place>) -> Self {
        let mut ranked: Vec<_> = (0..places.len()).collect();
        ranked.sort_by(|&a, &b| places[a].utilization.total_cmp(&places[b].utilization));
        Self { places, ranked }
    }

    pub fn coolest_first(&self) -> impl DoubleEndedIterator<Item = (usize, &Place)> {
        self.ranked.iter().map(|&at| (at, &self.places[at]))
    }

    pub fn find(&self, node: &str) -> Option<usize> {
        self.places.iter().position(|place| place.node.name == node)
    }

    pub fn width(&self) -> f64 {
        let at_rank = |rank: usize| self.places[self.ranked[rank]].utilization;
        Band::of_ranked(self.ranked.len(), at_rank).width_points
    }

    /// The utilization that every node would have if the band had no width.
    pub fn mean(&self) -> f64 {
        let places = self.places.iter();
        let busy: f64 = places.clone().map(|p| p.utilization * p.node.cores).sum();
        busy / places.map(|place| place.node.cores).sum::<f64>()
    }

    /// The room that the pod leaves is not given out again: it is taken until the pod has stopped.
    pub fn leave(&mut self, at: usize, cores: f64) {
        self.warm(at, -cores);
    }

    pub fn arrive(&mut self, at: usize, pod: &Pod, cores: f64) {
        self.places[at].free.subtract(&pod.requests);
        self.warm(at, cores);
    }

    fn warm(&mut self, at: usize, cores: f64) {
        self.places[at].utilization += self.places[at].points(cores);
        self.ranked.retain(|&other| other != at);
        let utilization = |at: usize| self.places[at].utilization;
        let rank = (self.ranked).partition_point(|&other| utilization(other) < utilization(at));
        self.ranked.insert(rank, at);
    }
}
