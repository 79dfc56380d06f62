//! The sustained load of each pod and node, as they are placed now.
//!
//! A node's average over the window still includes pods that have left, and only part of the load
//! of those that arrived. Without correcting for that, each run would fix the same imbalance again.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::inputs::Observed;
use crate::cluster::model::{Node, Pod, WorkloadId};
use crate::width::usage::PodUsage;

/// A pod seen for less than this is taken to use what the other replicas do.
const MIN_OBSERVED: Duration = Duration::from_mins(2);
/// The share of the window for which a pod's use must be known before it is moved.
const MIN_WINDOW_SHARE: f64 = 0.5;

pub struct Loads<'a> {
    observed: &'a Observed<'a>,
    /// By node: the share of the window that its data covers.
    coverage: HashMap<&'a str, f64>,
    /// The sum and the number of the measured replicas' loads.
    replicas: HashMap<&'a WorkloadId, (f64, f64)>,
    /// Whether any of the pool's nodes gives whole CPUs to the containers that qualify.
    has_exclusive_cpus: bool,
}

#[derive(Clone, Copy)]
pub struct Measured {
    pub cores: f64,
    pub is_sustained: bool,
    pub delays_others: bool,
}

impl<'a> Loads<'a> {
    pub fn new(observed: &'a Observed<'a>) -> Self {
        let coverage = |node: &'a Node| {
            let usage = observed.nodes.nodes.get(&node.name)?;
            (node.cores > usage.exclusive_cores)
                .then_some((node.name.as_str(), usage.cores_seen / node.cores))
        };
        let pool = observed
            .cluster
            .nodes
            .iter()
            .filter(|node| !node.outside_pool);
        let mut pool = pool.filter_map(|node| observed.nodes.nodes.get(&node.name));
        let mut loads = Self {
            has_exclusive_cpus: observed.nodes.all_are_static
                || pool.any(|it| it.exclusive_cores > 0.0),
            observed,
            coverage: observed.cluster.nodes.iter().filter_map(coverage).collect(),
            replicas: HashMap::new(),
        };
        for pod in &observed.cluster.pods {
            if let (Some(workload), Some(measured)) = (&pod.workload, loads.measured(pod)) {
                let (sum, count) = loads.replicas.entry(workload).or_default();
                (*sum, *count) = (*sum + measured.cores, *count + 1.0);
            }
        }
        loads
    }

    pub fn measured(&self, pod: &Pod) -> Option<Measured> {
        let usage = self.usage(pod)?;
        let seen = self.coverage.get(pod.node.as_deref()?)? * usage.presence;
        let is_sustained = seen >= MIN_WINDOW_SHARE;
        (is_sustained || self.observed.window.mul_f64(seen) >= MIN_OBSERVED).then_some(Measured {
            cores: usage.cores / seen,
            is_sustained,
            delays_others: usage.delays_others,
        })
    }

    /// The node's utilization in percent: the load of the replicas that are on it now, plus the
    /// window's average of everything else. Jobs count in that average, or a node would look cool
    /// between two of them.
    pub fn utilization(&self, node: &Node, pods: &[&Pod]) -> Option<f64> {
        let usage = self.observed.nodes.nodes.get(&node.name)?;
        let coverage = self.coverage.get(&*node.name)?;
        let in_window = self.observed.pods.get(&node.name).into_iter().flatten();
        let in_window = in_window.filter(|(_, pod)| !pod.is_passing);
        let in_window: f64 = in_window.map(|(_, pod)| pod.cores / coverage).sum();
        let staying = (pods.iter()).filter(|pod| !pod.is_terminating() && !self.is_passing(pod));
        let now: f64 = staying.map(|pod| self.cores(pod)).sum();
        let utilization = usage.utilization + 100.0 * (now - in_window) / self.shared_cores(node);
        Some(utilization.clamp(0.0, 100.0))
    }

    /// The node's CPUs that no container owns.
    pub fn shared_cores(&self, node: &Node) -> f64 {
        let usage = self.observed.nodes.nodes.get(&node.name);
        node.cores - usage.map_or(0.0, |usage| usage.exclusive_cores)
    }

    /// Whether the pod has CPUs of its own, or its replacement might take some.
    pub fn owns_cpus(&self, pod: &Pod) -> bool {
        self.has_exclusive_cpus && pod.containers.iter().any(|it| pod.may_own_cpus(it))
    }

    fn is_passing(&self, pod: &Pod) -> bool {
        self.usage(pod).is_some_and(|usage| usage.is_passing)
    }

    /// The pod's measured load or, for a new pod, the best estimate of it.
    fn cores(&self, pod: &Pod) -> f64 {
        if let Some(measured) = self.measured(pod) {
            return measured.cores;
        }
        let age = (pod.created)
            .and_then(|at| SystemTime::from(self.observed.now).duration_since(at).ok());
        if self.usage(pod).is_none() && (age > Some(self.observed.window) || self.owns_cpus(pod)) {
            // Without series of its own, it is in the node's average, or not on the shared CPUs.
            return 0.0;
        }
        let replicas = pod.workload.as_ref().and_then(|id| self.replicas.get(id));
        replicas.map_or(pod.requests.cores(), |(sum, count)| sum / count)
    }

    fn usage(&self, pod: &Pod) -> Option<&PodUsage> {
        let node = pod.node.as_ref()?;
        let name = (pod.namespace.clone(), pod.name.clone());
        self.observed.pods.get(node)?.get(&name)
    }
}
