//! Changes to where the target runs, and with how many threads.

use std::time::Duration;

use super::priority::{rank, rivals};
use crate::analysis::draft::Draft;
use crate::model::action::{Action, Change, Kind};
use crate::model::advice::Pinning;
use crate::model::excerpt::is_within;
use crate::model::scheduling::Cpus;
use crate::scheduler::{Demand, TARGET};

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

/// Onto free CPUs in place of its own, or else onto those as well.
pub fn onto_free_cpus<'a>(run: &Draft<'a>, pinning: Option<&Pinning>) -> Vec<Draft<'a>> {
    let (node, row) = (run.model.node, run.model.rows[TARGET].row);
    let (Some(pinning), Some(threads)) = (pinning, node.threads_of(row)) else {
        return Vec::new();
    };
    let cpuset = threads.cpuset.as_ref().filter(|_| pinning.cpuset.is_some());
    let is_open = |cpu: &&u16| cpuset.is_none_or(|it| it.parent_cpus.contains(cpu));
    let wanted = (run.model.rows[TARGET].threads as usize).max(pinning.allowed.len());
    let free: Cpus = pinning
        .free
        .iter()
        .filter(is_open)
        .take(wanted)
        .copied()
        .collect();
    let is_inherited = cpuset.is_some_and(|it| {
        it.path != row.container.cgroup && is_within(&row.container.cgroup, &it.path)
    });
    // On cgroup v1, children keep their CPUs when their parent's change.
    if free.is_empty() || is_inherited && node.node.cgroup_version == 1 {
        return Vec::new();
    }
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
            Some(cpuset) => draft.note(TARGET, Some(&cpuset.path), Change::Cpuset(cpus)),
            None => draft.note(TARGET, None, Change::Affinity { process_id, cpus }),
        }
        draft
    };
    let wider = onto(&pinning.allowed | &free);
    match free.len() >= pinning.allowed.len() && moving.len() == 1 && !is_inherited {
        true => vec![onto(free), wider],
        false => vec![wider],
    }
}

/// The target and its main rival on different nodes. Both rows name the same one to go.
pub fn apart<'a>(run: &Draft<'a>, budget: Duration) -> Vec<Draft<'a>> {
    let Some(&rival) = rivals(run).first() else {
        return Vec::new();
    };
    let stays = rank(run.model, rival, budget) > rank(run.model, TARGET, budget)
        || !run.container(rival).is_one_load();
    let goes = if stays { TARGET } else { rival };
    let mut draft = run.clone();
    draft.scene.loads[rival].demand = Demand::NONE;
    draft.note(goes, None, Change::Move);
    Vec::from_iter(run.container(goes).is_one_load().then_some(draft))
}

/// Interrupts follow their device or their flow, which the model knows nothing of.
pub fn away_from_interrupts(run: &Draft, pinning: Option<&Pinning>) -> Vec<Action> {
    let mut moved = run.clone();
    moved.note(TARGET, None, Change::Move);
    let elsewhere = onto_free_cpus(run, pinning).into_iter().take(1);
    let drafts = elsewhere
        .map(|it| (Kind::Cpus, it))
        .chain([(Kind::Move, moved)]);
    let action = |(kind, draft): (Kind, Draft)| Action {
        kind,
        edits: draft.edits(),
        expected: None,
        is_guess: false,
        costs: Vec::new(),
    };
    drafts
        .filter(|_| run.container(TARGET).is_one_load())
        .map(action)
        .collect()
}
