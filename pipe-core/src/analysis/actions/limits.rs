//! Changes to the quotas over the target: a higher limit, a burst, or a cap on who spends them.

use super::needs::Needs;
use crate::analysis::draft::{Draft, round_up};
use crate::model::action::runs_the_node;
use crate::model::identity::Qos;
use crate::model::scheduling::Cpus;
use crate::scheduler::{Demand, GroupIndex, LoadIndex, Scene, TARGET};

/// A limit is fitted to this quantile of the use in a period, so that under 1% are throttled.
const PEAK: f64 = 0.995;
/// The same where a quota flattened this share of the periods. Their peaks are inferred, and the
/// highest is often far too high. A limit that falls short shows the real ones to the next profile.
const INFERRED_PEAK: f64 = 0.99;
const OFTEN_FLATTENED: f64 = 0.1;
/// The same for a short play, in which the very highest use is a matter of luck.
const NEAR_PEAK: f64 = 0.98;
/// The next minutes will differ from those that were measured.
const HEADROOM: f64 = 1.1;
/// Threads that are busy all the time now and then overrun a limit of exactly their number.
const ABOVE_ALL_THREADS: f64 = 1.05;

/// Raises each quota over the target that ran out, or that would once the others are raised.
pub fn raised(draft: Draft) -> Draft {
    raised_where(draft, ran_out)
}

/// The same for quotas that ran out too briefly to be felt. `None` where it would take another
/// whole core, which no one else may then use.
pub fn cleared(draft: Draft) -> Option<Draft> {
    let own = draft.scene.loads[TARGET].group;
    (!has_whole_cores(&draft, own)).then(|| raised_where(draft, ran_out_at_all))
}

fn raised_where(mut draft: Draft, binds: fn(&Draft, GroupIndex) -> bool) -> Draft {
    let quotas = draft.scene.quotas_over(TARGET);
    if quotas.is_empty() {
        return draft;
    }
    let model = draft.model;
    let is_guessed = model.guesses_hidden_demand(TARGET);
    let needs = match is_guessed {
        true => Needs::under(model.versions_of(&draft.scene)),
        false => Needs::under([draft.scene.clone()]),
    };
    for group in quotas {
        let Some(present) = draft.limit(group) else {
            continue;
        };
        let former = model.scene.groups[group].settings.limit_cores();
        let ran_out = binds(&draft, group) && Some(present) == former;
        let likely = needs.likely(group, NEAR_PEAK);
        if !ran_out && likely <= present * 1.02 {
            continue;
        }
        let (threads, cpus) = room_in(&draft.scene, group);
        let ceiling = threads.min(cpus) * ABOVE_ALL_THREADS;
        // What half of the guesses need is seldom far too much, and leaves few of the others behind.
        let mut enough = ceiling.min(match is_guessed {
            true => likely * draft.share_of_guess,
            false if model.how_often_spent(group) > Some(OFTEN_FLATTENED) => {
                let peak = needs.likely(group, INFERRED_PEAK);
                match model.hides_demand(TARGET) {
                    true => peak * HEADROOM,
                    false => for_inferred_peak(present, peak),
                }
            }
            false => needs.likely(group, PEAK) * HEADROOM,
        });
        if ran_out && enough < present * 1.15 {
            enough = present * 1.15;
        }
        if model.hides_demand(TARGET) {
            let former = former.unwrap_or(present);
            if !is_guessed {
                enough = next_for_computation(former, enough, threads);
            }
            if is_guessed || !may_take_dozens_of_cores(&draft) {
                enough = enough.min((former * 4.0).max(former + 2.2));
            }
        }
        if has_whole_cores(&draft, group) {
            enough = enough.ceil();
        }
        let most = most_for(&draft, group);
        if enough.min(most) > present {
            draft.set_limit(group, round_up(enough).min(most));
        }
    }
    draft
}

/// A burst far above the limit is too uncertain to add to, so headroom ends at twice the limit.
fn for_inferred_peak(present: f64, peak: f64) -> f64 {
    (peak * HEADROOM).min(present * 2.0).max(peak)
}

/// Only if its threads were seen to compute, and no request follows the limit and reserves the cores.
fn may_take_dozens_of_cores(draft: &Draft) -> bool {
    let row = draft.model.rows[TARGET].row;
    let is_guaranteed = row
        .container
        .pod()
        .is_some_and(|it| it.qos == Qos::Guaranteed);
    draft.model.node.threads_of(row).is_some() && !is_guaranteed
}

/// Threads that seem to compute may yet want anything up to `most`. A first step of this size
/// either reveals how much, or leaves `most` one step away.
fn next_for_computation(present: f64, most: f64, threads: f64) -> f64 {
    const STEP: f64 = 2.6;
    let step = (present * STEP).max(most / STEP * 1.05);
    let lowers_wait_ratio_by = (step - present) / threads;
    match lowers_wait_ratio_by < 0.22 {
        true => most,
        false => step.min(most),
    }
}

/// Lets unused quota be saved up. It does nothing for threads that always have work.
pub fn bursts<'a>(run: &Draft<'a>) -> Vec<Draft<'a>> {
    let quotas = run.scene.quotas_over(TARGET);
    let spent: Vec<_> = quotas.into_iter().filter(|&it| ran_out(run, it)).collect();
    let with_burst = |share: f64| {
        let mut draft = run.clone();
        let tightest = spent
            .iter()
            .filter_map(|&it| run.limit(it))
            .reduce(f64::min)?;
        // A pod's quota is no looser than its only container's, so it needs the burst too.
        for group in run.scene.quotas_over(TARGET) {
            if spent.contains(&group) || run.limit(group) < Some(tightest * (1.0 + share)) {
                let settings = &mut draft.scene.groups[group].settings;
                let millis = (settings.quota?.as_millis() as f64 * share) as u64;
                settings.burst = Some(
                    settings
                        .burst?
                        .max(std::time::Duration::from_millis(millis)),
                );
            }
        }
        Some(draft)
    };
    [0.5, 1.0].into_iter().filter_map(with_burst).collect()
}

/// Limits the row that spent a shared quota to what the others under it leave.
pub fn cap_the_spender<'a>(run: &Draft<'a>) -> Option<Draft<'a>> {
    let scene = &run.scene;
    let under = |group| (0..run.model.rows.len()).filter(move |&load| scene.contains(group, load));
    let cpu = |&load: &LoadIndex| run.model.rows[load].usage.cpu;
    let mut spent = scene
        .quotas_over(TARGET)
        .into_iter()
        .filter(|&it| ran_out(run, it));
    let (shared, spender) = spent.find_map(|group| {
        let spender = under(group).max_by_key(cpu).filter(|&it| it != TARGET)?;
        Some((group, spender))
    })?;

    let mut without = scene.clone();
    without.loads[spender].demand = Demand::NONE;
    let needed = Needs::under([without]).likely(shared, PEAK) * HEADROOM;
    let left = ((run.limit(shared)? - needed) * 100.0).floor() / 100.0;
    let is_worth_having = left >= run.model.rows[spender].usage.cores() / 4.0;
    capped(run, spender, left).filter(|_| is_worth_having)
}

/// `None` where the kernel might refuse the limit, where it would bind the target too, and
/// for the node's own daemons.
pub fn capped<'a>(run: &Draft<'a>, load: LoadIndex, cores: f64) -> Option<Draft<'a>> {
    if runs_the_node(&run.container(load).cgroup) {
        return None;
    }
    let group = run.scene.loads[load].group;
    let history = run.model.history(group)?;
    let quota = history.settings.period.mul_f64(cores.max(0.0));
    let is_lower = run
        .scene
        .quotas_over(load)
        .into_iter()
        .all(|it| run.limit(it) > Some(cores));
    // On cgroup v1, a child that we do not know of may have a higher limit.
    let is_safe = !history.has_children || run.model.node.node.cgroup_version != 1;
    // A limit that reaches the request would change that, or the pod's class.
    let is_above_request = run.scene.groups[group].request < Some(cores);
    let is_taken =
        is_above_request && quota.as_millis() >= 1 && Some(quota) > history.settings.burst;
    let binds_target = run.scene.contains(group, TARGET)
        || run.container(load).is_replica_of(run.container(TARGET));
    let mut draft = run.clone();
    draft.set_limit(group, cores.max(0.01));
    (cores >= 0.01 && is_lower && is_safe && is_taken && !binds_target).then_some(draft)
}

/// Whether a quota over the target ran out, and is as it was though the node has room for more.
pub fn leaves_a_spent_quota(draft: &Draft) -> bool {
    let is_left = |group: GroupIndex| {
        let former = draft.model.scene.groups[group].settings.limit_cores();
        draft.limit(group) == former && former < Some(most_for(draft, group))
    };
    let mut quotas = draft.scene.quotas_over(TARGET).into_iter();
    quotas.any(|it| ran_out(draft, it) && is_left(it))
}

/// The highest limit that fits the node. A Guaranteed pod's request follows its limit.
fn most_for(draft: &Draft, group: GroupIndex) -> f64 {
    let cpus = f64::from(draft.model.node.node.cpus);
    match draft.class_of(group) {
        Some(Qos::Guaranteed) if has_whole_cores(draft, group) => (cpus * 0.9).floor(),
        Some(Qos::Guaranteed) => cpus * 0.9,
        _ => cpus,
    }
}

/// Only whole cores can be exclusive, so such a limit stays whole.
fn has_whole_cores(draft: &Draft, group: GroupIndex) -> bool {
    draft.class_of(group) == Some(Qos::Guaranteed)
        && draft.limit(group).is_some_and(|it| it.fract() == 0.0)
}

fn ran_out(draft: &Draft, group: GroupIndex) -> bool {
    let target = &draft.model.rows[TARGET];
    target.frozen >= 0.005 * target.elapsed() && ran_out_at_all(draft, group)
}

fn ran_out_at_all(draft: &Draft, group: GroupIndex) -> bool {
    let (model, target) = (draft.model, &draft.model.rows[TARGET]);
    let is_counted = |group| model.how_often_spent(group) > Some(0.0);
    let tightest = target.row.container.limit.as_ref();
    target.frozen > 0.0
        && match model.scene.quotas_over(TARGET).into_iter().any(is_counted) {
            true => is_counted(group),
            false => tightest.is_some_and(|it| it.set_on == model.scene.groups[group].path),
        }
}

/// How many threads a group has, and how many CPUs they may run on.
fn room_in(scene: &Scene, group: GroupIndex) -> (f64, f64) {
    let inside = (0..scene.loads.len()).filter(|&load| scene.contains(group, load));
    let (mut threads, mut cpus) = (0.0, Cpus::new());
    for load in inside.map(|load| &scene.loads[load]) {
        threads += load.demand.threads();
        cpus.extend(&load.cpus);
    }
    (threads, cpus.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headroom_ends_at_twice_the_limit_but_an_inferred_peak_is_always_covered() {
        let advised = |peak| round_up(for_inferred_peak(1.0, peak));
        assert_eq!([1.5, 1.9, 3.0].map(advised), [1.65, 2.0, 3.0]);
    }
}
