//! Decides whether a pod is safe to evict, however much moving it would help.
//!
//! The planner asks before it chooses a pod, and `--apply` asks again just before each eviction.
//! Nothing here does I/O or reads a clock.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use k8s_openapi::jiff::Timestamp;
use kube::core::{Selector, SelectorExt};

use super::plan::{Allowed, RunHistory, steering_taint};
use crate::cluster::admission::{Admission, Refusal, Replacing};
use crate::cluster::model::{Cluster, Pod, Restriction, WorkloadId};
use crate::cluster::scheduler::Scheduler;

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
    OtherScheduler,
    /// Its own rules would let its replacement land outside `--node-selector`.
    MayLeavePool,
    /// The API server would refuse the replacement.
    LimitRange,
    Quota,
    OwnsCpus,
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
            Self::Restricted(Restriction::Resizing) => "being resized",
            Self::Restricted(Restriction::HostPath | Restriction::EmptyDir) => "local storage",
            Self::Restricted(Restriction::Volume) => "volume",
            Self::Restricted(Restriction::HostPort) => "host port",
            Self::Restricted(Restriction::DeviceClaim) | Self::OtherScheduler => {
                "other scheduler or device claim"
            }
            Self::Ownerless => "no owner",
            Self::DaemonSet => "DaemonSet",
            Self::Job => "Job",
            Self::OtherController => "other controller",
            Self::SingleReplica => "single replica",
            Self::RollingOut => "rollout or scaling under way",
            Self::Degraded => "a replica is not ready",
            Self::NodeName => "template names a node",
            Self::MayLeavePool => "could leave the pool",
            Self::LimitRange => "a LimitRange would refuse its replacement",
            Self::Quota => "a quota would refuse its replacement",
            Self::OwnsCpus => "exclusive CPUs",
            Self::ToleratesTaint => "tolerates the steering taint",
            Self::BackingOff => "an earlier move went wrong",
            Self::Budget => "disruption budget",
            Self::TwoBudgets => "two disruption budgets",
            Self::ShortHistory => "too little history",
            Self::NodeOutOfService => "its node is out of service",
        }
    }

    /// What the user could do about it, where there is something.
    pub fn remedy(self, pod: &Pod) -> Option<String> {
        let remedy = match self {
            Self::Restricted(Restriction::EmptyDir) => {
                "give --allow-empty-dir, if the data in their emptyDirs may be lost"
            }
            Self::Restricted(Restriction::HostPath) => {
                "name their hostPath volumes in the annotation \
                 cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes, if they can do without"
            }
            Self::Restricted(Restriction::OptedOut) => "remove the annotation that opts them out",
            Self::OtherScheduler => {
                return Some(format!(
                    "give --allow-scheduler {}",
                    pod.scheduler.as_ref()?
                ));
            }
            Self::MayLeavePool => {
                "tie them to the pool with a node selector, or give --allow-leaving-pool"
            }
            Self::LimitRange => "bring their templates within the namespace's LimitRange",
            Self::Quota => "make room in the namespace's ResourceQuota",
            Self::SingleReplica => "run a second replica",
            Self::RollingOut | Self::Degraded | Self::Restricted(Restriction::Resizing) => {
                "plan again once their workloads are steady and ready"
            }
            Self::ToleratesTaint => "name the taints that they tolerate, instead of all",
            Self::BackingOff => "wait a day, or delete the Lease kube-system/pipe-rebalance",
            Self::Budget => "let their disruption budgets allow an eviction",
            Self::TwoBudgets => "leave each under one disruption budget",
            Self::ShortHistory => "plan again later, or with a shorter --window",
            _ => return None,
        };
        Some(remedy.to_owned())
    }
}

/// The facts about a cluster that the checks need, indexed so that checking a pod is cheap.
#[derive(Clone)]
pub struct Guards<'a> {
    cluster: &'a Cluster,
    /// Each namespace's PodDisruptionBudgets: the selector, and how many evictions it has left.
    budgets: HashMap<&'a str, Vec<(&'a Selector, u32)>>,
    allowed: &'a Allowed,
    admission: Admission<'a>,
    /// Workloads with a pod that is not ready. The controller's status says so too, but later.
    degraded: HashSet<&'a WorkloadId>,
    backoff: HashSet<&'a str>,
}

impl<'a> Guards<'a> {
    pub fn new(
        cluster: &'a Cluster,
        allowed: &'a Allowed,
        history: &'a RunHistory,
        now: Timestamp,
    ) -> Self {
        let backoff = history.backoff.iter().filter(|(_, until)| **until > now);
        let mut guards = Self {
            cluster,
            budgets: HashMap::new(),
            allowed,
            admission: Admission::new(cluster),
            degraded: HashSet::new(),
            backoff: backoff.map(|(workload, _)| workload.as_str()).collect(),
        };
        for budget in &cluster.budgets {
            let budgets = guards.budgets.entry(&budget.namespace).or_default();
            budgets.push((&budget.selector, budget.allowed));
        }
        for pod in &cluster.pods {
            if !pod.ready && !pod.is_terminating() {
                guards.degraded.extend(&pod.workload);
            }
        }
        guards
    }

    /// Returns the pod that would replace this one, or the first reason not to evict it.
    pub fn check<'p>(&self, pod: &'p Pod, scheduler: &Scheduler) -> Result<Cow<'p, Pod>, Blocker> {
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
        let is_waived = |it: &Restriction| *it == Restriction::EmptyDir && self.allowed.empty_dir;
        if let Some(&restriction) = pod.restrictions.iter().find(|it| !is_waived(it)) {
            return Err(Blocker::Restricted(restriction));
        }
        unless(controller.replicas < 2, Blocker::SingleReplica)?;
        unless(controller.rolling_out, Blocker::RollingOut)?;
        unless(
            controller.available < controller.replicas,
            Blocker::Degraded,
        )?;
        unless(self.degraded.contains(workload), Blocker::Degraded)?;
        unless(controller.template.node.is_some(), Blocker::NodeName)?;
        let is_steerable = !pod.rules.nodes.tolerates(&steering_taint());
        unless(!is_steerable, Blocker::ToleratesTaint)?;
        let is_known = |name| self.allowed.schedulers.contains(name);
        unless(
            !pod.scheduler.as_ref().is_none_or(is_known),
            Blocker::OtherScheduler,
        )?;
        let may_leave = !self.allowed.leaving_pool && scheduler.may_leave_pool(pod);
        unless(may_leave, Blocker::MayLeavePool)?;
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
        }?;

        let refused = |refusal| match refusal {
            Refusal::LimitRange(_) => Blocker::LimitRange,
            Refusal::Quota(_) => Blocker::Quota,
        };
        let new = (self.admission.admit(
            pod,
            controller.containers_after(pod, self.allowed.has_webhook),
        ))
        .map_err(refused)?;
        (self.admission.check_quotas(replacing(pod, &new))).map_err(refused)?;
        Ok(new)
    }

    /// Counts a move against its disruption budget and its quotas, so that later checks see it.
    pub fn spend(&mut self, pod: &Pod, replacement: &Pod) {
        self.admission.spend(replacing(pod, replacement));
        for (selector, allowed) in self.budgets.get_mut(&*pod.namespace).into_iter().flatten() {
            if selector.matches(&pod.labels) {
                *allowed = allowed.saturating_sub(1);
            }
        }
    }
}

fn replacing<'p>(old: &'p Pod, new: &'p Pod) -> Replacing<'p> {
    Replacing {
        old: Some(old),
        new,
        pods: 1,
        surges: false,
    }
}
