//! Decides whether a pod is safe to evict, however much moving it would help.
//!
//! The planner asks before it chooses a pod, and `--apply` asks again just before each eviction.
//! Nothing here does I/O or reads a clock.

use std::collections::{HashMap, HashSet};

use k8s_openapi::jiff::Timestamp;
use kube::core::{Selector, SelectorExt};

use super::plan::{RunHistory, steering_taint};
use super::pool::tolerates;
use crate::cluster::model::{Cluster, Pod, Restriction, WorkloadId};

/// Why a pod must not be evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// Something in the pod's own manifest.
    Restricted(Restriction),
    Ownerless,
    DaemonSet,
    Job,
    OtherController,
    SingleReplica,
    RollingOut,
    /// One of the workload's replicas is not ready, so evicting another would deepen the outage.
    Degraded,
    /// The template sets `nodeName`, so the replacement would return to the same node.
    NodeName,
    /// Another pod's required anti-affinity selects this pod.
    AntiAffinity,
    /// The pod tolerates the taint that keeps replacements off hot nodes.
    ToleratesTaint,
    /// A recent move of this workload failed.
    BackingOff,
    Budget,
    TwoBudgets,
    ShortHistory,
    NodeOutOfService,
}

impl Blocker {
    /// The words that a plan shows. They are also the keys of `staying` in its JSON.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Restricted(Restriction::Static) => "static pod",
            Self::Restricted(Restriction::Terminating) => "terminating",
            Self::Restricted(Restriction::Critical) => "critical",
            Self::Restricted(Restriction::OptedOut) => "opted out by annotation",
            Self::Restricted(Restriction::LocalStorage) => "local storage",
            Self::Restricted(Restriction::Volume) => "volume",
            Self::Restricted(Restriction::Affinity) => "affinity",
            Self::Restricted(Restriction::TopologySpread) => "topology spread",
            Self::Restricted(Restriction::HostPort) => "host port",
            Self::Restricted(Restriction::CustomPlacement) => "other scheduler or device claim",
            Self::Ownerless => "no owner",
            Self::DaemonSet => "DaemonSet",
            Self::Job => "Job",
            Self::OtherController => "other controller",
            Self::SingleReplica => "single replica",
            Self::RollingOut => "rollout or scaling under way",
            Self::Degraded => "a replica is not ready",
            Self::NodeName => "template names a node",
            Self::AntiAffinity => "another pod's anti-affinity",
            Self::ToleratesTaint => "tolerates the steering taint",
            Self::BackingOff => "an earlier move went wrong",
            Self::Budget => "disruption budget",
            Self::TwoBudgets => "two disruption budgets",
            Self::ShortHistory => "too little history",
            Self::NodeOutOfService => "its node is out of service",
        }
    }
}

/// The facts about a cluster that the checks need, indexed so that checking a pod is cheap.
#[derive(Clone)]
pub struct Guards<'a> {
    cluster: &'a Cluster,
    /// Each namespace's PodDisruptionBudgets: the selector, and how many evictions it has left.
    budgets: HashMap<&'a str, Vec<(&'a Selector, u32)>>,
    /// The selectors of all required anti-affinity, by the namespace that they apply to.
    /// The key `None` holds those that may apply to any namespace.
    anti_affinity: HashMap<Option<&'a str>, Vec<&'a Selector>>,
    /// Workloads with a pod that is not ready. The controller's status says so too, but later.
    degraded: HashSet<&'a WorkloadId>,
    backoff: HashSet<&'a str>,
}

impl<'a> Guards<'a> {
    pub fn new(cluster: &'a Cluster, history: &'a RunHistory, now: Timestamp) -> Self {
        let backoff = history.backoff.iter().filter(|(_, until)| **until > now);
        let mut guards = Self {
            cluster,
            budgets: HashMap::new(),
            anti_affinity: HashMap::new(),
            degraded: HashSet::new(),
            backoff: backoff.map(|(workload, _)| workload.as_str()).collect(),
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
            for term in &pod.anti_affinity {
                let reach = (!term.all_namespaces).then_some(pod.namespace.as_str());
                if seen.insert((reach, term.selector.to_string())) {
                    let selectors = guards.anti_affinity.entry(reach).or_default();
                    selectors.push(&term.selector);
                }
            }
        }
        guards
    }

    /// Returns the first reason not to evict the pod, if there is one.
    pub fn check(&self, pod: &Pod) -> Result<(), Blocker> {
        let unless = |holds, blocker| if holds { Err(blocker) } else { Ok(()) };
        unless(
            pod.restrictions.contains(&Restriction::Static),
            Blocker::Restricted(Restriction::Static),
        )?;
        let workload = pod.workload.as_ref().ok_or(Blocker::Ownerless)?;
        let controller = match workload.kind.as_str() {
            "daemonset" => Err(Blocker::DaemonSet),
            "job" | "cronjob" => Err(Blocker::Job),
            _ => (self.cluster.controllers.get(workload)).ok_or(Blocker::OtherController),
        }?;
        if let Some(&restriction) = pod.restrictions.first() {
            return Err(Blocker::Restricted(restriction));
        }
        unless(controller.replicas < 2, Blocker::SingleReplica)?;
        unless(controller.rolling_out, Blocker::RollingOut)?;
        unless(
            controller.available < controller.replicas,
            Blocker::Degraded,
        )?;
        unless(self.degraded.contains(workload), Blocker::Degraded)?;
        unless(controller.has_node_name, Blocker::NodeName)?;
        unless(self.matches_anti_affinity(pod), Blocker::AntiAffinity)?;
        unless(tolerates(pod, &steering_taint()), Blocker::ToleratesTaint)?;
        unless(
            self.backoff.contains(&*workload.to_string()),
            Blocker::BackingOff,
        )?;

        let budgets = self.budgets.get(&*pod.namespace).into_iter().flatten();
        let mut budgets = budgets.filter(|(selector, _)| selector.matches(&pod.labels));
        match (budgets.next(), budgets.next()) {
            // The API server refuses to evict such a pod, whatever the two allow.
            (Some(_), Some(_)) => Err(Blocker::TwoBudgets),
            (Some((_, 0)), None) => Err(Blocker::Budget),
            _ => Ok(()),
        }
    }

    /// Counts the pod's eviction against its disruption budget, so that later checks see it.
    pub fn spend(&mut self, pod: &Pod) {
        for (selector, allowed) in self.budgets.get_mut(&*pod.namespace).into_iter().flatten() {
            if selector.matches(&pod.labels) {
                *allowed = allowed.saturating_sub(1);
            }
        }
    }

    fn matches_anti_affinity(&self, pod: &Pod) -> bool {
        let reaches = [None, Some(pod.namespace.as_str())].into_iter();
        let mut selectors = reaches
            .flat_map(|reach| self.anti_affinity.get(&reach))
            .flatten();
        selectors.any(|selector| selector.matches(&pod.labels))
    }
}
