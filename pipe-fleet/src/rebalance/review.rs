//! Whether a saved plan still describes the cluster.

use std::collections::HashMap;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::guards::{Blocker, Guards};
use super::plan::{Move, Plan, RunHistory};
use super::pool::{NodeInfo, Pool, pods_by_node};
use crate::cluster::model::{Cluster, Pod};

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
    let by_identity: HashMap<_, _> = cluster
        .nodes
        .iter()
        .map(|n| ((&n.name, &n.uid), n))
        .collect();
    let by_node = pods_by_node(&cluster.pods);
    let mut nodes = Vec::new();
    for planned in &plan.nodes {
        // Nodes that no move names may come and go.
        if let Some(&node) = by_identity.get(&(&planned.name, &planned.uid)) {
            let pods = by_node.get(&*node.name).into_iter().flatten().copied();
            nodes.push(NodeInfo::new(node.clone(), planned.utilization, pods));
        }
    }

    let mut trial = Pool::new(nodes.clone());
    let mut guards = Guards::new(cluster, history, now);
    for step in &plan.moves {
        let find = |name: &String| trial.find(name).ok_or(Stale::Node(name.clone()));
        let (from, to) = (find(&step.from)?, find(&step.to)?);
        let pods = by_node.get(&*step.from).into_iter().flatten().copied();
        let pod = movable(step, pods, &guards)?;
        if !trial.nodes[from].node.in_service {
            return Err(Stale::Blocked(step.name(), Blocker::NodeOutOfService));
        }
        if !trial.nodes[to].admits(pod) {
            return Err(Stale::NoRoom(step.name(), step.to.clone()));
        }
        guards.spend(pod);
        trial.arrive(to, pod, step.used_cores);
    }
    Ok(Pool::new(nodes))
}

/// Finds the pod that the move names, by its UID, and checks that it may still be evicted.
pub fn movable<'a>(
    step: &Move,
    pods: impl IntoIterator<Item = &'a Pod>,
    guards: &Guards,
) -> Result<&'a Pod, Stale> {
    let is_it = |pod: &&Pod| {
        (&pod.name, &pod.uid) == (&step.pod, &step.pod_uid)
            && pod.workload.as_ref() == Some(&step.workload)
            && pod.node.as_ref() == Some(&step.from)
    };
    let pod = pods.into_iter().find(is_it);
    let pod = pod.ok_or_else(|| Stale::Gone(step.name()))?;
    (guards.check(pod)).map_err(|blocker| Stale::Blocked(step.name(), blocker))?;
    Ok(pod)
}
