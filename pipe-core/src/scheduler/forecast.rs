//! From a play of a changed scene to what its rows would measure.
//!
//! A play of the unchanged scene never quite matches the run. An even play, for one, misses the
//! milliseconds for which a waking thread waits for another's turn to end. A forecast
//! is therefore the measured figure, moved by the difference between the two plays.

use std::time::Duration;

use super::model::{Model, Version};
use super::prospect::Prospect;
use super::scene::{Demand, Load, LoadIndex, Scene};
use super::simulate::{Outcome, Play, simulate};
use crate::model::action::Forecast;
use crate::model::cause::{Cause, ratio};

/// About how long a thread keeps a CPU that others wait for, in seconds.
const TURN: f64 = 0.004;
/// What is left of the wait for a turn when the holder gives way at once.
const BEHIND_IDLE: f64 = 0.1;
/// A higher weight shortens that wait only a little: by its factor to this power, and at most so far.
/// These three were fitted to scenes that were run before and after a change.
const WEIGHT_ON_TURNS: f64 = 0.3;
const MOST_BY_WEIGHT: f64 = 2.5;

impl Model<'_> {
    /// For each of [`Self::rows`].
    pub fn forecast(&self, changed: &Scene) -> Prospect {
        let by_version = |(scene, version): (Scene, &Version)| {
            self.of_rows(&scene, [&version.baseline, &simulate(&scene)])
        };
        let versions = self.versions_of(changed).zip(&self.versions);
        Prospect::new(versions.map(by_version).collect())
    }

    /// A changed scene with the luck and the guesses of each version of the run.
    pub fn versions_of(&self, changed: &Scene) -> impl Iterator<Item = Scene> {
        let is_kept = |&at: &LoadIndex| changed.loads[at].demand == self.scene.loads[at].demand;
        let kept_demands: Vec<_> = (0..changed.loads.len()).filter(is_kept).collect();
        self.versions.iter().map(move |version| {
            let mut scene = changed.clone();
            (scene.length, scene.luck) = (version.scene.length, version.scene.luck);
            for &at in &kept_demands {
                scene.loads[at].demand = version.scene.loads[at].demand.clone();
            }
            scene
        })
    }

    /// The figures of the run itself, as a forecast gives them.
    pub fn measured(&self) -> Vec<Forecast> {
        let Version { scene, baseline } = &self.versions[0];
        self.of_rows(scene, [baseline; 2])
    }

    /// `plays` are of the run and of the changed scene.
    fn of_rows(&self, changed: &Scene, plays: [&Play; 2]) -> Vec<Forecast> {
        let of_load = |load| self.of_load(load, changed, plays);
        (0..self.rows.len()).map(of_load).collect()
    }

    fn of_load(&self, load: LoadIndex, changed: &Scene, plays: [&Play; 2]) -> Forecast {
        let (observed, stall) = (&self.rows[load], self.rows[load].row.stall);
        let [before, after] = plays.map(|play| &play.loads[load]);
        // Throttling that the model cannot explain lasts until a limit is raised.
        let loosened = self.scene.quotas_over(load).into_iter().any(|group| {
            let limit = |scene: &Scene| scene.groups[group].settings.limit_cores();
            changed.loads[load].is_real_time || limit(changed) > limit(&self.scene)
        });
        let by_quota = |measured: f64, figure: &dyn Fn(&Outcome) -> f64| {
            let (before, after) = (figure(before), figure(after));
            let lasting = match before > measured / 10.0 {
                true => (after / before).min(1.0),
                false => f64::from(!loosened),
            };
            moved(measured, before, after, lasting)
        };

        // Waiting is measured against CPU time, which a change may raise or lower.
        let per_cpu = |waited: f64, outcome: &Outcome| waited / outcome.cpu.max(1e-6);
        let throttled = observed.throttled() / observed.cpu();
        let throttled = by_quota(throttled, &|it| per_cpu(it.throttled, it));
        let was_queued = observed.queued() / observed.cpu();
        let lasting = self.lasting_share(load, changed, plays) * lasting_after_thaw(before, after);
        let played = [before, after].map(|it| per_cpu(it.queued, it));
        let queued = match before.turn_waits.is_some() {
            true => moved_by_turns(was_queued, played[0], played[1], lasting),
            false => moved(was_queued, played[0], played[1], lasting),
        };

        let length = Duration::from_secs_f64(changed.length);
        let frozen = stall.by_cause[Cause::Throttled].as_secs_f64();
        let frozen = by_quota(frozen, &|it| it.freezes.p99(length).as_secs_f64());
        let others = [Cause::Own, Cause::Neighbor, Cause::Wakeup];
        let in_queue = others.map(|cause| stall.by_cause[cause]).into_iter().max();
        let in_queue = in_queue.unwrap_or_default().as_secs_f64();
        let for_turns = |outcome: &Outcome, scene: &Scene| {
            let arrivals = length.mul_f64(scene.loads[load].demand.threads().ceil());
            Some(outcome.turn_waits.as_ref()?.p99(arrivals).as_secs_f64())
        };
        let in_queue = match for_turns(before, &self.scene).zip(for_turns(after, changed)) {
            Some((before, after)) => moved(in_queue, before, after, lasting.min(after / before)),
            None => stall_in_queue(in_queue, was_queued, queued),
        };

        let periods = self.node.throttled_period_ratio(observed.row);
        let periods = by_quota(periods, &|it| {
            f64::from(it.throttled_periods) / f64::from(it.periods.max(1))
        });
        Forecast {
            wait_ratio: (throttled + queued) / (1.0 + throttled + queued),
            stall_p99: Duration::from_micros((frozen.max(in_queue) * 1e6) as u64),
            throttled_period_ratio: periods.min(1.0),
        }
    }

    /// How much is left, after the change, of the queueing that the model cannot explain. It is
    /// taken to come from the row's culprits, in proportion to their blame.
    fn lasting_share(&self, load: LoadIndex, changed: &Scene, plays: [&Play; 2]) -> f64 {
        let (row, waited) = (self.rows[load].row, self.rows[load].usage.waited);
        let queued = waited.total() - waited[Cause::Throttled];
        if queued.is_zero() {
            return 1.0;
        }
        let (was, is) = (&self.scene.loads[load], &changed.loads[load]);
        let per_cpu = |load: &Load| load.demand.threads() / load.cpus.len() as f64;
        let own = waited[Cause::Own].div_duration_f64(queued);
        // Culprits are known for the whole run, of which these seconds may be a small part.
        let for_neighbors = waited[Cause::Neighbor].div_duration_f64(queued);
        let blame = |held| for_neighbors * ratio(held, row.usage.waited[Cause::Neighbor]);
        let mut lasting = 1.0 - own * (1.0 - (per_cpu(is) / per_cpu(was)).min(1.0));

        for (rival, other) in self.rows.iter().enumerate().filter(|it| it.0 != load) {
            let Some(culprit) = row.culprits.iter().find(|it| it.id == other.row.id) else {
                continue;
            };
            let cpu = |play: &Play| play.loads[rival].cpu.max(1e-6);
            let presence = match changed.loads[rival].demand == Demand::NONE {
                true => 0.0,
                false => cpu(plays[1]) / cpu(plays[0]),
            };
            let nearness = |scene: &Scene| {
                let (ours, theirs) = (&scene.loads[load].cpus, &scene.loads[rival].cpus);
                let shared = ours.intersection(theirs).count() as f64;
                shared / (ours.len() * theirs.len()).max(1) as f64
            };
            let holding = |scene| hold_on_cpu(scene, load, rival);
            let left = presence * nearness(changed) / nearness(&self.scene).max(1e-9)
                * (holding(changed) / holding(&self.scene));
            if nearness(&self.scene) > 0.0 {
                lasting += blame(culprit.held) * (left - 1.0);
            }
        }
        lasting.max(0.0)
    }
}

/// Threads that a quota releases all want a CPU at once, and whom they meet there depends on how the
/// periods of different quotas happen to line up. So such queueing goes when the throttling does.
fn lasting_after_thaw(before: &Outcome, after: &Outcome) -> f64 {
    const FADES_OVER: f64 = 0.3;
    let frozen = |it: &Outcome| it.throttled / it.runnable().max(1e-6);
    (-(frozen(before) - frozen(after)).max(0.0) / FADES_OVER).exp()
}

/// How long `rival` keeps `load` waiting, where equal weights give 1.
fn hold_on_cpu(scene: &Scene, load: LoadIndex, rival: LoadIndex) -> f64 {
    if scene.loads[rival].is_real_time {
        return 10.0;
    }
    let (ours, theirs) = (scene.side_of(load, rival), scene.side_of(rival, load));
    let is_idle =
        |side: Option<usize>| side.is_some_and(|it| scene.groups[it].settings.idle == Some(true));
    let weight =
        |side: Option<_>| side.map_or(scene.default_weight.into(), |it| scene.weight_of(it));
    let odds = weight(theirs) / weight(ours);
    match is_idle(theirs) && !is_idle(ours) {
        true => BEHIND_IDLE,
        false => (odds.powf(WEIGHT_ON_TURNS)).clamp(1.0 / MOST_BY_WEIGHT, MOST_BY_WEIGHT),
    }
}

/// A measured figure, moved as the play's figure moved. Of what the model could not explain,
/// the share `lasting` remains.
fn moved(measured: f64, before: f64, after: f64, lasting: f64) -> f64 {
    if before <= measured {
        after + (measured - before) * lasting
    } else if after <= before {
        // The further the play moves from the run, the less the run says about it.
        after * (measured / before).powf((after / before).sqrt())
    } else {
        measured + (after - before)
    }
}

/// The same for queueing in a play by turns. What that misses is mostly the luck of one run, of which
/// less remains the more the change moves. Figures are waiting for each second of CPU.
fn moved_by_turns(measured: f64, before: f64, after: f64, lasting: f64) -> f64 {
    /// Fitted to scenes that were run before and after a change.
    const LUCK_FADES_OVER: f64 = 0.3;
    if before < measured.min(after) {
        // A change for the worse takes away none of what the play missed.
        return after + (measured - before) * lasting.min(1.0);
    }
    let [measured, before, after] = [measured, before, after].map(|it| it / (1.0 + it));
    let remains = (-(after - before).abs() / LUCK_FADES_OVER).exp() * lasting.min(1.0);
    let share = (after + (measured - before) * remains).clamp(0.0, 0.999);
    share / (1.0 - share)
}

/// The stall follows the queueing, but while rivals remain, a thread still waits out whole turns.
fn stall_in_queue(stall: f64, was_queued: f64, queued: f64) -> f64 {
    const RARELY: f64 = 0.1;
    if queued > was_queued * 1.1 && queued > RARELY {
        return stall.max(TURN * queued.clamp(1.0, 25.0));
    }
    let scaled = stall * (queued / was_queued.max(1e-9)).min(1.0);
    match queued > RARELY && queued > was_queued * 2.0 * BEHIND_IDLE {
        true => scaled.max(stall.min(TURN)),
        false => scaled,
    }
}
