//! What the API server says of a cluster, cut down to what sizing and rebalancing need.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::time::SystemTime;

use k8s_openapi::api::core::v1::{Taint, Toleration};
use kube::core::Selector;
use pipe_core::model::identity::Qos;
use serde::{Deserialize, Serialize};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub nodes: Vec<Node>,
    /// Without those that have finished.
    pub pods: Vec<Pod>,
    pub controllers: HashMap<WorkloadId, Controller>,
    pub budgets: Vec<Budget>,
}

/// Amounts by resource name, in thousandths of each resource's unit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources(pub BTreeMap<String, i64>);

impl Resources {
    pub fn get(&self, name: &str) -> Option<i64> {
        self.0.get(name).copied()
    }

    pub fn cores(&self) -> f64 {
        self.get("cpu").unwrap_or(0) as f64 / 1000.0
    }

    pub fn covers(&self, wanted: &Self) -> bool {
        let enough = |(name, &amount): (&String, _)| amount <= self.get(name).unwrap_or(0).max(0);
        wanted.0.iter().all(enough)
    }

    pub fn add(&mut self, other: &Self) {
        self.merge(other, i64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.merge(other, i64::saturating_sub);
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, i64::max);
    }

    fn merge(&mut self, other: &Self, combine: fn(i64, i64) -> i64) {
        for (name, &amount) in &other.0 {
            match self.0.get_mut(name) {
                Some(own) => *own = combine(*own, amount),
                None => drop(self.0.insert(name.clone(), combine(0, amount))),
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Ready, and neither cordoned nor being deleted.
    pub in_service: bool,
    pub cores: f64,
    pub allocatable: Resources,
}

/// The topmost controller of a pod that Pipe can see.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkloadId {
    pub namespace: String,
    /// In lower case, as in the label `workload_type`.
    #[serde(rename = "workload_type")]
    pub kind: String,
    #[serde(rename = "workload")]
    pub name: String,
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.kind, self.name)
    }
}

/// A Deployment or StatefulSet. Of a DaemonSet, only the template and the owner mean anything.
#[derive(Clone, Debug, Default)]
pub struct Controller {
    pub replicas: u32,
    pub available: u32,
    pub rolling_out: bool,
    /// An operator owns it, and would undo a patch.
    pub owned: bool,
    /// Its template names a node, so that its pods bypass the scheduler.
    pub has_node_name: bool,
    /// Those of its template.
    pub containers: Vec<Container>,
}

/// A request and a limit, in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    pub request: Option<i64>,
    pub limit: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Main,
    /// An init container that keeps running.
    Sidecar,
    Init,
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub name: String,
    pub role: Role,
    pub cpu: Allowance,
    pub memory: Allowance,
}

/// The class that Kubernetes gives a pod of these containers.
pub fn qos(containers: &[Container]) -> Qos {
    let allowances = || containers.iter().flat_map(|each| [each.cpu, each.memory]);
    if allowances().all(|each| each == Allowance::default()) {
        Qos::BestEffort
    } else if allowances().all(|each| each.limit.is_some() && each.request == each.limit) {
        Qos::Guaranteed
    } else {
        Qos::Burstable
    }
}

/// Something in a pod's own manifest that rules out evicting it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restriction {
    Static,
    Terminating,
    Critical,
    OptedOut,
    LocalStorage,
    Volume,
    Affinity,
    TopologySpread,
    HostPort,
    /// Another scheduler, or a claim on a device.
    CustomPlacement,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub created: Option<SystemTime>,
    pub labels: Labels,
    pub workload: Option<WorkloadId>,
    pub node: Option<String>,
    pub ready: bool,
    /// The scheduler has tried, and found no node.
    pub unschedulable: bool,
    pub restrictions: BTreeSet<Restriction>,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    /// The terms of its required pod anti-affinity.
    pub anti_affinity: Vec<AntiAffinityTerm>,
    /// What the scheduler reserves for it, including one unit of the resource `pods`.
    pub requests: Resources,
    pub has_pod_level_resources: bool,
    pub containers: Vec<Container>,
}

impl Pod {
    pub fn is_terminating(&self) -> bool {
        self.restrictions.contains(&Restriction::Terminating)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AntiAffinityTerm {
    /// Whether it may select pods outside the pod's own namespace.
    pub all_namespaces: bool,
    pub selector: Selector,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug)]
pub struct Budget {
    pub namespace: String,
    pub selector: Selector,
    /// How many of its pods the API server would let go now.
    pub allowed: u32,
}

/// A HorizontalPodAutoscaler or VerticalPodAutoscaler that acts on CPU.
#[derive(Clone, Debug)]
pub struct Autoscaler {
    pub target: WorkloadId,
    /// As `hpa/NAME` or `vpa/NAME`.
    pub name: String,
}
