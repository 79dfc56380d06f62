//! Changes to who runs first when the target and its rivals want the same CPU.

use std::time::Duration;

use super::limits::capped;
use crate::analysis::draft::{Draft, round_up};
use crate::analysis::verdict::verdict;
use crate::model::action::{Change, Kind, is_kubelets, runs_the_node};
use crate::model::excerpt::is_within;
use crate::scheduler::{GroupIndex, LoadIndex, Model, TARGET};

const FACTORS: [f64; 8] = [2.0, 3.0, 4.0, 8.0, 16.0, 32.0, 100.0, 400.0];

/// The rows that held the target's CPUs, most to blame first, and then the busy ones that it could
/// meet there: its threads may have queued on one CPU because such a row had the other.
pub fn rivals(run: &Draft) -> Vec<LoadIndex> {
    let (model, row) = (run.model, run.model.rows[TARGET].row);
    let held = |load: LoadIndex| {
        let culprit = row
            .culprits
            .iter()
            .find(|it| it.id == model.rows[load].row.id);
        culprit.map_or(Duration::ZERO, |it| it.held)
    };
    let cpus = &run.scene.loads[TARGET].cpus;
    let is_in_the_way = |load: LoadIndex| {
        let shares_cpus = !run.scene.loads[load].cpus.is_disjoint(cpus);
        shares_cpus && model.rows[load].usage.cores() >= 0.04 * cpus.len() as f64
    };
    let mut rivals: Vec<_> = (TARGET + 1..model.rows.len()).collect();
    rivals.sort_by_key(|&load| std::cmp::Reverse(held(load)));
    let most = rivals.first().map_or(Duration::ZERO, |&load| held(load));
    let noticeable = (most / 4).max(row.usage.runnable() / 20);
    rivals.retain(|&load| held(load) >= noticeable || is_in_the_way(load));
    rivals
}

/// Of two rows that want the same CPU, the one with the higher rank gets the actions.
pub fn rank(model: &Model, load: LoadIndex, budget: Duration) -> f64 {
    /// A service comes before a load that always has work and waits about as much.
    const HEAD_START: f64 = 0.05;
    let row = model.rows[load].row;
    match verdict(row, model.node, budget).is_harm() {
        true => row.usage.wait_ratio() + HEAD_START * f64::from(!model.always_has_work(load)),
        false => 0.0,
    }
}

/// More weight, at the level where the target's path parts from each rival's.
pub fn heavier<'a>(run: &Draft<'a>) -> Vec<Draft<'a>> {
    heavier_than(run, rivals(run))
}

/// The same against the main rival alone, where there are others, which this spares.
pub fn heavier_than_one<'a>(run: &Draft<'a>) -> Vec<Draft<'a>> {
    match rivals(run)[..] {
        [main, _, ..] => heavier_than(run, vec![main]),
        _ => Vec::new(),
    }
}

fn heavier_than<'a>(run: &Draft<'a>, rivals: Vec<LoadIndex>) -> Vec<Draft<'a>> {
    let mut drafts = Vec::from(FACTORS.map(|factor| outweighing(run, &rivals, factor)));
    drafts.dedup_by(|a, b| a.scene == b.scene);
    drafts.retain(|draft| draft.scene != run.scene);
    drafts
}

/// With the odds against each of these rivals multiplied by `factor`, through a request if it can.
fn outweighing<'a>(run: &Draft<'a>, rivals: &[LoadIndex], factor: f64) -> Draft<'a> {
    let own = run.scene.loads[TARGET].group;
    let (request, most) = (run.scene.groups[own].request, most_to_request(run));
    let by_request = match request.is_some_and(|it| it * 1.2 < most) {
        true => run.weighted_by_request(own),
        false => Vec::new(),
    };
    let (mut draft, mut more_request) = (run.clone(), 0.0_f64);
    for &rival in (rivals.iter()).filter(|&&it| !run.scene.loads[it].is_real_time) {
        let (ours, theirs) = (
            run.scene.side_of(TARGET, rival),
            run.scene.side_of(rival, TARGET),
        );
        match ours.filter(|side| by_request.contains(side)) {
            Some(side) => {
                let more = (factor - 1.0) * run.scene.weight_of(side);
                more_request = more_request.max(more / run.weights().per_core());
            }
            None => tilt(&mut draft, run, [ours, theirs], factor),
        }
    }
    if let Some(request) = request.filter(|_| more_request > 0.0) {
        draft.set_request(own, round_up(request + more_request).min(most));
    }
    draft
}

/// Single changes that could be added to `base`, each of which moves the odds against a rival.
pub fn adjustments<'a>(base: &Draft<'a>) -> Vec<(Kind, Draft<'a>)> {
    /// Those that are most to blame get changes of their own.
    const MAIN_RIVALS: usize = 3;
    const AGAINST_ALL: f64 = 8.0;
    const AGAINST_ONE: f64 = 4.0;
    const OF_A_RIVAL: f64 = 8.0;
    let rivals = rivals(base);
    let weight = |draft| (Kind::Weight, draft);
    let mut all = vec![weight(outweighing(base, &rivals, AGAINST_ALL))];
    // A smaller weight than the one that does the job may depend less on a guess.
    let halved = outweighing(base, &rivals, 0.5);
    let is_no_lighter =
        |group: GroupIndex| halved.scene.weight_of(group) >= base.model.scene.weight_of(group);
    if (base.scene.lineage(base.scene.loads[TARGET].group)).all(is_no_lighter) {
        all.push(weight(halved));
    }
    for &rival in rivals.iter().take(MAIN_RIVALS) {
        let theirs = base.scene.side_of(rival, TARGET);
        let tilted = |sides| {
            let mut draft = base.clone();
            tilt(&mut draft, base, sides, OF_A_RIVAL);
            (rivals.len() > 1).then_some(weight(draft))
        };
        all.push(weight(outweighing(base, &[rival], AGAINST_ONE)));
        all.extend(tilted([None, theirs]));
        if is_batch(base, rival) {
            let mut idle = base.clone();
            make_idle(&mut idle, rival, TARGET);
            all.push((Kind::Idle, idle));
            all.extend(caps_on(base, rival).map(|it| (Kind::Limit, it)));
        } else {
            // A service that is made heavier too is spared, while the target gains on the others.
            all.extend(tilted([theirs, None]));
        }
    }
    let is_first = |&at: &usize| all[..at].iter().all(|it| it.1.scene != all[at].1.scene);
    let distinct = (0..all.len()).filter(is_first);
    distinct.map(|at| all[at].clone()).collect()
}

/// A request far above what a pod can use would waste the node, and one above the node's CPUs
/// could not be scheduled.
fn most_to_request(run: &Draft) -> f64 {
    let request = run.model.scene.groups[run.scene.loads[TARGET].group].request;
    let useful =
        (4.0 * run.model.rows[TARGET].runnable_threads()).max(2.0 * request.unwrap_or(0.0));
    round_up(useful.max(1.0)).min(f64::from(run.model.node.node.cpus) * 0.9)
}

/// Moves the odds between two siblings from those in `base`. The kubelet would undo a change to a
/// cgroup of its own, so where only `ours` is one, `theirs` is lowered.
fn tilt(draft: &mut Draft, base: &Draft, sides: [Option<GroupIndex>; 2], factor: f64) {
    // An idle group refuses a weight.
    let takes_weight = |&group: &GroupIndex| {
        let is_idle = base.scene.groups[group].settings.idle == Some(true);
        base.model.history(group).is_some() && !is_idle && !base.follows_a_request(group)
    };
    let [ours, theirs] = sides.map(|it| it.filter(takes_weight));
    let is_free = |group: GroupIndex| !is_kubelets(&base.scene.groups[group].path);
    let mut left = factor;
    if let Some(ours) = ours.filter(|&it| is_free(it) || !theirs.is_some_and(is_free)) {
        draft.set_weight(ours, base.scene.weight_of(ours) * factor);
        left /= draft.scene.weight_of(ours) / base.scene.weight_of(ours);
    }
    if let Some(theirs) = theirs.filter(|_| left > 1.3) {
        let weight = base.scene.weight_of(theirs);
        let least = match runs_the_node(&base.scene.groups[theirs].path) {
            true => weight.min(f64::from(base.scene.default_weight) / 4.0),
            false => 0.0,
        };
        draft.set_weight(theirs, (weight / left).max(least));
    }
}

/// Makes batch work give way at once.
pub fn idle_rivals<'a>(run: &Draft<'a>) -> Vec<Draft<'a>> {
    let mut draft = run.clone();
    for rival in rivals(run).into_iter().filter(|&it| is_batch(run, it)) {
        make_idle(&mut draft, rival, TARGET);
    }
    Vec::from_iter((draft.scene != run.scene).then_some(draft))
}

/// Only where that makes nothing else idle that ran, other than the rest of the same pod.
fn make_idle(draft: &mut Draft, load: LoadIndex, favored: LoadIndex) {
    let Some(side) = draft.scene.side_of(load, favored) else {
        return;
    };
    let (container, path) = (draft.container(load), &draft.scene.groups[side].path);
    let pod = container.pod().map(|pod| &pod.uid);
    let is_alone = draft.model.node.rows.iter().all(|row| {
        !is_within(&row.container.cgroup, path)
            || is_within(&row.container.cgroup, &container.cgroup)
            || pod.is_some() && row.container.pod().map(|pod| &pod.uid) == pod
    });
    let can_be_idle = draft.scene.groups[side].settings.idle == Some(false);
    if is_alone && can_be_idle && !runs_the_node(path) {
        // A new weight would be of no use, and be refused if it were written second.
        draft.restore_priority(side);
        draft.scene.groups[side].settings.idle = Some(true);
    }
}

/// Ways to put the target behind these rows. A short request needs the CPU at once, which only
/// `cpu.idle` gives it. Behind long jobs, an idle row would stall for as long as they run.
pub fn behind<'a>(raised: &Draft<'a>, services: &[LoadIndex]) -> Vec<(Kind, Draft<'a>)> {
    let with = |kind, change: &dyn Fn(&mut Draft, LoadIndex)| {
        let mut draft = raised.clone();
        services
            .iter()
            .for_each(|&service| change(&mut draft, service));
        (kind, draft)
    };
    let lighter = |factor: f64| {
        with(Kind::Weight, &|draft, service| {
            let ours = raised.scene.side_of(TARGET, service);
            tilt(draft, raised, [None, ours], factor);
        })
    };
    let idle = with(Kind::Idle, &|draft, service| {
        make_idle(draft, TARGET, service)
    });
    let is_short = |&it: &LoadIndex| raised.model.rows[it].work_per_wake_up() < 0.01;
    let mut drafts = vec![lighter(4.0), lighter(16.0)];
    drafts.insert(if services.iter().all(is_short) { 0 } else { 2 }, idle);
    drafts.retain(|(_, draft)| draft.scene != raised.scene);
    drafts
}

/// For batch work that would starve the services on the CPUs that it is given.
pub fn behind_all<'a>(widened: &Draft<'a>) -> Vec<Draft<'a>> {
    let model = widened.model;
    let services = rivals(widened).into_iter();
    let services = services.filter(|&it| model.is_batch(TARGET) && !model.is_batch(it));
    let drafts = behind(widened, &Vec::from_iter(services)).into_iter();
    drafts.map(|(_, draft)| draft).collect()
}

/// A limit on the batch work that held the CPU most, which any owner can set.
pub fn cap_rivals<'a>(run: &Draft<'a>) -> Vec<Draft<'a>> {
    let main = rivals(run).first().copied().filter(|&it| is_batch(run, it));
    main.map_or(Vec::new(), |it| caps_on(run, it).collect())
}

fn caps_on<'a>(run: &Draft<'a>, rival: LoadIndex) -> impl Iterator<Item = Draft<'a>> {
    let used = run.model.rows[rival].usage.cores();
    let caps = [0.6, 0.35].map(|share| round_up(used * share));
    (caps.into_iter()).filter_map(move |cores| capped(run, rival, cores))
}

pub fn normal_policy<'a>(run: &Draft<'a>) -> Vec<Draft<'a>> {
    let mut draft = run.clone();
    for rival in rivals(run)
        .into_iter()
        .filter(|&it| run.scene.loads[it].is_real_time)
    {
        if let Some(threads) = run.model.node.threads_of(run.model.rows[rival].row) {
            draft.scene.loads[rival].is_real_time = false;
            let process_id = threads.process_id;
            draft.note(rival, None, Change::Policy { process_id });
        }
    }
    Vec::from_iter((draft.scene != run.scene).then_some(draft))
}

fn is_batch(run: &Draft, load: LoadIndex) -> bool {
    let is_spared =
        run.scene.loads[load].is_real_time || runs_the_node(&run.container(load).cgroup);
    run.model.is_batch(load) && !is_spared
}
