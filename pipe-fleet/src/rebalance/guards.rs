//! Which pods must stay, whatever moving them would gain.

use std::collections::{HashMap, HashSet};

use k8s_openapi::jiff::Timestamp;
use kube::core::{Selector, SelectorExt};

use super::plan::{Memory, steering_taint};
use super::pool::tolerates;
use crate::cluster::model::{Cluster, Mark, Pod, WorkloadId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    Marked(Mark),
    Ownerless,
    DaemonSet,
    Job,
    OtherController,
    SingleReplica,
    RollingOut,
    Degraded,
    Pinned,
    Repelled,
    Unsteerable,
    Resting,
    Budget,
    TwoBudgets,
    ShortHistory,
    NodeOutOfService,
}

impl Stay {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Marked(Mark::Static) => "static pod",
            Self::Marked(Mark::Terminating) => "terminating",
            Self::Marked(Mark::Critical) => "critical",
            Self::Marked(Mark::OptedOut) => "opted out by annotation",
            Self::Marked(Mark::LocalStorage) => "local storage",
            Self::Marked(Mark::Volume) => "volume",
            Self::Marked(Mark::Affinity) => "affinity",
            Self::Marked(Mark::TopologySpread) => "topology spread",
            Self::Marked(Mark::HostPort) => "host port",
            Self::Marked(Mark::CustomPlacement) => "other scheduler or device claim",
            Self::Ownerless => "no owner",
            Self::DaemonSet => "DaemonSet",
            Self::Job => "Job",
            Self::OtherController => "other controller",
            Self::SingleReplica => "single replica",
            Self::RollingOut => "rollout or scaling under way",
            Self::Degraded => "a replica is not ready",
            Self::Pinned => "template names a node",
            Self::Repelled => "another pod's anti-affinity",
            Self::Unsteerable => "tolerates the steering taint",
            Self::Resting => "an earlier move went wrong",
            Self::Budget => "disruption budget",
            Self::TwoBudgets => "two disruption budgets",
            Self::ShortHistory => "too little history",
            Self::NodeOutOfService => "its node is out of service",
        }
    }
}

#[derive(Clone)]
pub struct Guards<'a> {
    cluster: &'a Cluster,
    /// By namespace: selectors, and how many more of their pods may go.
    budgets: HashMap<&'a str, Vec<(&'a Selector, u32)>>,
    /// By the namespace that they reach, or `None` for all.
    repulsions: HashMap<Option<&'a str>, Vec<&'a Selector>>,
    /// A controller's status lags behind its pods.
    degraded: HashSet<&'a WorkloadId>,
    resting: HashSet<&'a str>,
}

impl<'a> Guards<'a> {
    pub fn new(cluster: &'a Cluster, memory: &'a Memory, now: Timestamp) -> Self {
        let resting = memory.resting.iter().filter(|(_, until)| **until > now);
        let mut guards = Self {
            cluster,
            budgets: HashMap::new(),
            repulsions: HashMap::new(),
            degraded: HashSet::new(),
            resting: resting.map(|(workload, _)| workload.as_str()).collect(),
        };
        for budget in &cluster.budgets {
            let budgets = guards.budgets.entry(&budget.namespace).or_default();
            budgets.push((&budget.selector, budget.allowed));
        }
        let mut seen = HashSet::new();
        for pod in &cluster.pods {
            if !pod.ready && !pod.is_terminating() {
                guards.degraded.extend(&pod.workload);
            }
            for repulsion in &pod.repels {
                let reach = (!repulsion.everywhere).then_some(pod.namespace.as_str());
                if seen.insert((reach, repulsion.selector.to_string())) {
                    let selectors = guards.repulsions.entry(reach).or_default();
                    selectors.push(&repulsion.selector);
                }
            }
        }
        guards
    }

    pub fn check(&self, pod: &Pod) -> Result<(), Stay> {
        let unless = |holds, stay| if holds { Err(stay) } else { Ok(()) };
        unless(
            pod.marks.contains(&Mark::Static),
            Stay::Marked(Mark::Static),
        )?;
        let workload = pod.workload.as_ref().ok_or(Stay::Ownerless)?;
        let controller = match workload.kind.as_str() {
            "daemonset" => Err(Stay::DaemonSet),
            "job" | "cronjob" => Err(Stay::Job),
            _ => (self.cluster.controllers.get(workload)).ok_or(Stay::OtherController),
        }?;
        if let Some(&mark) = pod.marks.first() {
            return Err(Stay::Marked(mark));
        }
        unless(controller.replicas < 2, Stay::SingleReplica)?;
        unless(controller.rolling_out, Stay::RollingOut)?;
        unless(controller.available < controller.replicas, Stay::Degraded)?;
        unless(self.degraded.contains(workload), Stay::Degraded)?;
        unless(controller.pinned, Stay::Pinned)?;
        unless(self.is_repelled(pod), Stay::Repelled)?;
        unless(tolerates(pod, &steering_taint()), Stay::Unsteerable)?;
        unless(self.resting.contains(&*workload.to_string()), Stay::Resting)?;

        let budgets = self.budgets.get(&*pod.namespace).into_iter().flatten();
        let mut budgets = budgets.filter(|(selector, _)| selector.matches(&pod.labels));
        match (budgets.next(), budgets.next()) {
            // The API server refuses to evict such a pod, whatever the two allow.
            (Some(_), Some(_)) => Err(Stay::TwoBudgets),
            (Some((_, 0)), None) => Err(Stay::Budget),
            _ => Ok(()),
        }
    }

    /// Counts the pod's eviction against its budget.
    pub fn spend(&mut self, pod: &Pod) {
        for (selector, allowed) in self.budgets.get_mut(&*pod.namespace).into_iter().flatten() {
            if selector.matches(&pod.labels) {
                *allowed = allowed.saturating_sub(1);
            }
        }
    }

    fn is_repelled(&self, pod: &Pod) -> bool {
        let reaches = [None, Some(pod.namespace.as_str())].into_iter();
        let mut selectors = reaches
            .flat_map(|reach| self.repulsions.get(&reach))
            .flatten();
        selectors.any(|selector| selector.matches(&pod.labels))
    }
}
