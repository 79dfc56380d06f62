//! Changes to where the target runs, and with how many threads.

use std::time::Duration;

use super::priority::{rank, rivals};
use crate::analysis::diagnosis::{FREE, idle_elsewhere};
use crate::analysis::draft::Draft;
use crate::model::action::{Action, Change, Kind, is_kubelets, runs_the_node};
use crate::model::excerpt::{is_within, lineage};
use crate::model::scheduling::Cpus;
use crate::scheduler::{Demand, LoadIndex, TARGET};

/// As many threads as can run at once. Where work arrives by itself, fewer threads would only move
/// the queue into the program, so this is for threads that always have work.
pub fn fewer_threads<'a>(run: &Draft<'a>) -> Option<Draft<'a>> {
    let load = &run.scene.loads[TARGET];
    let limits = run
        .scene
        .quotas_over(TARGET)
        .into_iter()
        .filter_map(|it| run.limit(it));
    let to = limits.fold(load.cpus.len() as f64, f64::min).ceil() as u32;
    let from = load.demand.threads().round() as u32;
    if !matches!(load.demand, Demand::Constant { .. }) || from < 2 * to || to == 0 {
        return None;
    }
    let mut draft = run.clone();
    draft.scene.loads[TARGET].demand.set_threads(to);
    draft.note(TARGET, None, Change::Threads { from, to });
    Some(draft)
}

/// Onto free CPUs in place of its own, or else onto the idlest others as well.
pub fn onto_other_cpus<'a>(run: &Draft<'a>) -> Vec<Draft<'a>> {
    let (node, row) = (run.model.node, run.model.rows[TARGET].row);
    let (Some(threads), allowed) = (node.threads_of(row), node.cpus_of(row)) else {
        return Vec::new();
    };
    let cpuset = threads.cpuset.as_ref().filter(|it| it.cpus == allowed);
    let mut others = idle_elsewhere(row, node);
    others.retain(|(cpu, _)| match (cpuset, &threads.cpuset) {
        // The CPUs that the kubelet keeps from a pod are other pods' own.
        (Some(it), _) => it.parent_cpus.contains(cpu) && !is_kubelets(&it.path),
        (None, wider) => wider.as_ref().is_none_or(|it| it.cpus.contains(cpu)),
    });
    others.truncate((run.model.rows[TARGET].threads as usize).max(allowed.len()));
    if others.is_empty() || !row.container.is_one_load() {
        return Vec::new();
    }
    let free: Cpus = others
        .iter()
        .filter(|it| it.1 >= FREE)
        .map(|it| it.0)
        .collect();
    let shares_cpuset = |load: usize| {
        let theirs = node.threads_of(run.model.rows[load].row);
        let theirs = theirs.and_then(|it| it.cpuset.as_ref());
        cpuset.is_some() && theirs.map(|it| &it.path) == cpuset.map(|it| &it.path)
    };
    let moving = (0..run.model.rows.len()).filter(|&load| load == TARGET || shares_cpuset(load));
    let moving: Vec<_> = moving.collect();

    let onto = |cpus: Cpus| {
        let mut draft = run.clone();
        for &load in &moving {
            draft.scene.loads[load].cpus = cpus.clone();
        }
        let process_id = threads.process_id;
        match cpuset {
            Some(cpuset) => {
                // On cgroup v1, children keep their CPUs when their parent's change.
                let is_v1 = node.node.cgroup_version == 1;
                let levels = lineage(if is_v1 {
                    &cpuset.inner_path
                } else {
                    &cpuset.path
                });
                let levels: Vec<_> = levels.filter(|it| is_within(it, &cpuset.path)).collect();
                for path in levels.into_iter().rev() {
                    draft.note(TARGET, Some(path), Change::Cpuset(cpus.clone()));
                }
            }
            None => draft.note(TARGET, None, Change::Affinity { process_id, cpus }),
        }
        draft
    };
    let wider = onto(
        others
            .iter()
            .map(|it| it.0)
            .chain(allowed.iter().copied())
            .collect(),
    );
    // Taking CPUs away from a cpuset could be refused for the sake of its children.
    let is_own =
        cpuset.is_none_or(|it| it.path == it.inner_path && it.path == row.container.cgroup);
    match free.len() >= allowed.len() && moving.len() == 1 && is_own {
        true => vec![onto(free), wider],
        false => vec![wider],
    }
}

/// The target and its main rival on different nodes. Both rows name the same one to go.
pub fn apart<'a>(run: &Draft<'a>, budget: Duration) -> Vec<Draft<'a>> {
    let Some(&rival) = rivals(run).first() else {
        return Vec::new();
    };
    let stays =
        rank(run.model, rival, budget) > rank(run.model, TARGET, budget) || !can_move(run, rival);
    let goes = if stays { TARGET } else { rival };
    let mut draft = run.clone();
    draft.scene.loads[rival].demand = Demand::NONE;
    draft.note(goes, None, Change::Move);
    Vec::from_iter(can_move(run, goes).then_some(draft))
}

/// A DaemonSet's pod belongs to its node, and so do a static pod and the services of a Kubernetes node.
fn can_move(run: &Draft, load: LoadIndex) -> bool {
    let container = run.container(load);
    let workload = container.pod_name().and_then(|name| name.workload.as_ref());
    let has_pods = || {
        run.model
            .node
            .rows
            .iter()
            .any(|it| it.container.pod().is_some())
    };
    container.is_one_load()
        && !runs_the_node(&container.cgroup)
        && workload.is_none_or(|it| it.kind != "daemonset")
        && container
            .pod()
            .map_or_else(|| !has_pods(), |it| !it.is_static())
}

/// Interrupts follow their device or their flow, which the model knows nothing of.
pub fn away_from_interrupts(run: &Draft) -> Vec<Action> {
    let mut moved = run.clone();
    moved.note(TARGET, None, Change::Move);
    let elsewhere = onto_other_cpus(run).into_iter().take(1);
    let drafts = elsewhere
        .map(|it| (Kind::Cpus, it))
        .chain(can_move(run, TARGET).then_some((Kind::Move, moved)));
    let action = |(kind, draft): (Kind, Draft)| Action {
        kind,
        edits: draft.edits(),
        expected: None,
        worst_wait_ratio: None,
        is_guess: false,
        wait_ratio_range: None,
        costs: Vec::new(),
    };
    drafts.map(action).collect()
}
