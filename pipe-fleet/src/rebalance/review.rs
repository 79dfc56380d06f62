//! Whether a saved plan still describes the cluster.

use std::borrow::Cow;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::destinations::Destinations;
use super::guards::{Blocker, Guards};
use super::plan::{Move, Plan, RunHistory};
use super::pool::{NodeInfo, Pool, pods_by_node};
use crate::cluster::model::{Cluster, Pod};
use crate::cluster::scheduler::Scheduler;

pub const MAX_PLAN_AGE: SignedDuration = SignedDuration::from_mins(15);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Stale {
    #[error("it was made at {0:.0}, which is not within the last {MAX_PLAN_AGE:#}")]
    Old(Timestamp),
    #[error("another run has acted since it was made")]
    Overtaken,
    #[error("node {0} is gone or was replaced, or this is another cluster")]
    Node(String),
    #[error("pod {0} is no longer on its node")]
    Gone(String),
    #[error("pod {0} must now stay: {reason}", reason = .1.reason())]
    Blocked(String, Blocker),
    #[error("pod {0} no longer fits on {1}")]
    NoRoom(String, String),
}

/// Checks that every move is still safe and possible. Returns the pool, with the utilization that
/// the plan measured and the pods that the cluster has now.
pub fn review(
    plan: &Plan,
    cluster: &Cluster,
    history: &RunHistory,
    now: Timestamp,
) -> Result<Pool, Stale> {
    if now.duration_since(plan.created_at).abs() > MAX_PLAN_AGE {
        return Err(Stale::Old(plan.created_at));
    }
    if history.last_eviction > Some(plan.created_at) {
        return Err(Stale::Overtaken);
    }
    let mut scheduler = Scheduler::new(cluster);
    // Nodes that no move names may come and go.
    let nodes = plan.nodes.iter().filter_map(|planned| {
        let index = scheduler.node(&planned.name)?;
        let node = &cluster.nodes[index];
        (node.uid == planned.uid && !node.outside_pool).then(|| NodeInfo {
            name: planned.name.clone(),
            index,
            cores: node.cores - planned.exclusive_cores,
            utilization: planned.utilization,
        })
    });
    let pool = Pool::new(nodes.collect());

    let by_node = pods_by_node(&cluster.pods);
    let mut guards = Guards::new(cluster, &plan.allowed, history, now);
    for step in &plan.moves {
        let find = |name: &String| {
            let at = pool.find(name).ok_or(Stale::Node(name.clone()))?;
            Ok(pool.nodes[at].index)
        };
        let (from, to) = (find(&step.from)?, find(&step.to)?);
        let pods = by_node.get(&*step.from).into_iter().flatten().copied();
        let (pod, replacement) = movable(step, pods, &guards, &scheduler)?;
        if !cluster.nodes[from].in_service {
            return Err(Stale::Blocked(step.name(), Blocker::NodeOutOfService));
        }
        if !Destinations::new(&scheduler, pod, &replacement).include(to) {
            return Err(Stale::NoRoom(step.name(), step.to.clone()));
        }
        guards.spend(pod, &replacement);
        scheduler.reserve(to, &replacement.requests);
        scheduler.relocate(pod, to);
    }
    Ok(pool)
}

/// Finds the pod that the move names, by its UID, and checks that it may still be evicted.
/// Returns it and its replacement.
pub fn movable<'a>(
    step: &Move,
    pods: impl IntoIterator<Item = &'a Pod>,
    guards: &Guards,
    scheduler: &Scheduler,
) -> Result<(&'a Pod, Cow<'a, Pod>), Stale> {
    let is_it = |pod: &&Pod| {
        (&pod.name, &pod.uid) == (&step.pod, &step.pod_uid)
            && pod.workload.as_ref() == Some(&step.workload)
            && pod.node.as_ref() == Some(&step.from)
    };
    let pod = pods.into_iter().find(is_it);
    let pod = pod.ok_or_else(|| Stale::Gone(step.name()))?;
    let blocked = |blocker| Stale::Blocked(step.name(), blocker);
    Ok((pod, guards.check(pod, scheduler).map_err(blocked)?))
}
