//! Decides which drafts are worth offering, and in what order.

use std::time::Duration;

use super::priority::{behind, rank};
use crate::analysis::draft::Draft;
use crate::model::action::{Action, Change, Cost, Forecast, Kind};
use crate::scheduler::{LoadIndex, Model, Prospect, TARGET};

/// A change of a wait ratio by less than this is not worth a mention.
const NOTICEABLE: f64 = 0.02;
/// A row is worse off if its wait ratio rises by this much.
const WORSE: f64 = 0.05;
/// Batch work is given no priority at this cost to a service.
const MUCH_WORSE: f64 = 0.1;
/// No action takes another row's wait ratio past this.
const STARVED: f64 = 0.92;

/// Unless a forecast has less [doubt](Prospect::doubt) than this, so many larger sizes are tried too.
const FIRM: f64 = 0.2;
const FURTHER_SIZES: usize = 2;
/// How much doubt each step away from the size that fits must save.
const DOUBT_PER_SIZE: f64 = 0.1;

/// The wait ratio falls to a `share` of itself or by so many `points`, and the stall to its budget
/// or to the share `stall` of itself.
#[derive(Clone, Copy)]
struct Goal {
    share: f64,
    points: f64,
    stall: f64,
}

/// It aims past what [`Judge::helps`] asks, so as to get there even if the forecast is off.
const THE_JOB: Goal = Goal {
    share: 0.42,
    points: 0.28,
    stall: 1.0 / 3.0,
};
const MOST_OF_THE_JOB: Goal = Goal {
    share: 0.45,
    points: 0.2,
    stall: 0.5,
};
/// Where nothing does more, this still counts for more than a shorter stall alone.
const PART_OF_THE_JOB: Goal = Goal {
    share: 0.47,
    points: 0.18,
    stall: 1.1,
};

pub struct Judge<'a> {
    model: &'a Model<'a>,
    budget: Duration,
    before: Vec<Forecast>,
    /// What a further action must do better than.
    standard: Forecast,
    /// Each with its [doubt](Prospect::doubt).
    offers: Vec<(Action, f64)>,
}

struct Tried<'a> {
    draft: Draft<'a>,
    after: Prospect,
}

impl<'a> Judge<'a> {
    pub fn new(model: &'a Model<'a>, budget: Duration) -> Self {
        let before = model.measured();
        Self {
            model,
            budget,
            standard: before[TARGET],
            before,
            offers: Vec::new(),
        }
    }

    /// `drafts` are one change in rising sizes. Offers the first that does the job or, if none
    /// does, the first that does part of it and nearly as well as any. Where the forecast for
    /// that one is in doubt, a size near it may take its place. Says whether it offered one.
    pub fn offer<'d>(&mut self, kind: Kind, drafts: impl IntoIterator<Item = Draft<'d>>) -> bool {
        let (mut allowed, mut smallest) = (Vec::new(), None);
        for tried in drafts.into_iter().map(forecast) {
            let puts_batch_first =
                !self.services_harmed_by(&tried, MUCH_WORSE).is_empty() && kind != Kind::Cpus;
            if !self.is_allowed(&tried) || puts_batch_first {
                continue;
            }
            if self.reaches(THE_JOB, tried.after.expected[TARGET]) {
                smallest.get_or_insert(allowed.len());
            }
            let is_firm = self.doubt(&tried) < FIRM;
            allowed.push(tried);
            if smallest.is_some_and(|at| is_firm || allowed.len() > at + FURTHER_SIZES) {
                break;
            }
        }
        let gain = |tried: &Tried| self.gain(tried.after.expected[TARGET]);
        let most = allowed.iter().map(gain).fold(0.0, f64::max);
        let nearly_best = || allowed.iter().position(|it| gain(it) >= 0.85 * most);
        let does_part = |it: &Tried| self.reaches(PART_OF_THE_JOB, it.after.expected[TARGET]);
        let next_best = || nearly_best().max(allowed.iter().position(does_part));
        let Some(fitting) = smallest.or_else(next_best) else {
            return false;
        };
        let tried = self.pruned(self.firmest_near(fitting, allowed));
        self.keep(kind, &tried)
    }

    fn firmest_near<'d>(&self, fitting: usize, mut sizes: Vec<Tried<'d>>) -> Tried<'d> {
        let will_do = |&at: &usize| {
            let expected = sizes[at].after.expected[TARGET];
            self.reaches(MOST_OF_THE_JOB, expected) && self.beats_standard(expected)
        };
        let risk =
            |at: usize| self.doubt(&sizes[at]) + DOUBT_PER_SIZE * at.abs_diff(fitting) as f64;
        let others = (0..sizes.len()).filter(will_do);
        let firmest = others.fold(
            fitting,
            |best, at| if risk(at) < risk(best) { at } else { best },
        );
        sizes.swap_remove(firmest)
    }

    fn doubt(&self, Tried { draft, after }: &Tried) -> f64 {
        let loads = Vec::from_iter(self.others(draft).chain([TARGET]));
        after.doubt(&loads, self.before[TARGET].stall_p99)
    }

    /// Without the changes of priority that make next to no difference.
    fn pruned<'d>(&self, mut tried: Tried<'d>) -> Tried<'d> {
        let groups = tried.draft.reprioritized();
        let (full, has_more) = (tried.after.expected[TARGET], tried.draft.edits().len() > 1);
        for group in groups.into_iter().filter(|_| has_more) {
            let mut simpler = tried.draft.clone();
            simpler.restore_priority(group);
            let simpler = forecast(simpler);
            let after = simpler.after.expected[TARGET];
            let is_as_good = after.wait_ratio < full.wait_ratio + WORSE
                && after.stall_p99 <= full.stall_p99.mul_f64(1.3).max(self.budget);
            if is_as_good && self.is_allowed(&simpler) {
                tried = simpler;
            }
        }
        tried
    }

    /// Offers a raised limit. A limit on a load that always has work may be there to protect a
    /// service, and is then raised only together with a lower priority.
    pub fn offer_as_standard(&mut self, kind: Kind, draft: Draft) {
        let plain = forecast(draft);
        let services = self.services_harmed_by(&plain, WORSE);
        // A service that is harmed already may be told to make the target idle, which takes no weight.
        let is_harmed = |&load: &LoadIndex| rank(self.model, load, self.budget) > 0.0;
        let must_be_idle = services.iter().any(is_harmed);
        let shielded = behind(&plain.draft, &services).into_iter();
        let shielded = shielded.filter(|(kind, _)| *kind == Kind::Idle || !must_be_idle);
        let mut shielded = shielded.map(|(kind, draft)| (kind, forecast(draft)));
        let shielded = shielded.find(|(_, tried)| {
            self.services_harmed_by(tried, MUCH_WORSE).is_empty()
                && self.is_allowed(tried)
                && self.helps(tried.after.expected[TARGET])
        });
        let plain = (!must_be_idle).then_some((kind, plain));
        let Some((kind, tried)) = shielded.or(plain) else {
            return;
        };
        if self.is_allowed(&tried) && self.keep(kind, &tried) {
            self.standard = tried.after.expected[TARGET];
        }
    }

    /// Writes that help come first, then what lowers the wait ratio well, then what the owner can set.
    pub fn ranked(mut self) -> Vec<Action> {
        let mut offers = std::mem::take(&mut self.offers);
        offers.sort_by_cached_key(|(action, doubt)| {
            let after = action.expected.unwrap_or(self.before[TARGET]);
            let costs = action.costs.iter();
            let cost: f64 = costs
                .map(|it| (it.expected_wait_ratio - it.wait_ratio).max(0.0))
                .sum();
            let gain = self.gain(after) + 0.6 * f64::from(self.reaches(MOST_OF_THE_JOB, after));
            let score = gain / 4.0 - cost / 4.0 - intrusion(action) - doubt * 1.5;
            let is_ready = action.has_writes() && self.helps(after);
            (
                !is_ready,
                !self.reaches(PART_OF_THE_JOB, after),
                !action.has_command(),
                (-score * 1000.0) as i64,
            )
        });
        offers.into_iter().map(|(action, _)| action).collect()
    }

    fn keep(&mut self, kind: Kind, tried: &Tried) -> bool {
        let Tried { draft, after } = tried;
        let (edits, expected) = (draft.edits(), after.expected[TARGET]);
        if edits.is_empty() || !self.beats_standard(expected) {
            return false;
        }
        let raises_limit = edits.iter().any(|edit| match edit.change {
            Change::Limit(limit) => limit.from.is_some_and(|from| limit.cores() > from),
            _ => false,
        });
        let mut costs: Vec<_> = (self.others(draft))
            .filter(|&load| self.rise(after, load).abs() >= NOTICEABLE)
            .map(|load| Cost {
                container: draft.container(load).clone(),
                wait_ratio: self.before[load].wait_ratio,
                expected_wait_ratio: after.expected[load].wait_ratio,
            })
            .collect();
        let rise = |cost: &Cost| cost.expected_wait_ratio - cost.wait_ratio;
        costs.sort_by(|a, b| rise(b).total_cmp(&rise(a)));
        let of_run = self.model.rows[TARGET].row.usage.wait_ratio();
        let worst = self.before[TARGET].wait_ratio;
        // Pruning may have left nothing of the change that was tried but the limits that it needed.
        let has_only_limits = (edits.iter()).all(|it| matches!(it.change, Change::Limit(_)));
        let action = Action {
            kind: if has_only_limits { Kind::Limit } else { kind },
            edits,
            expected: Some(expected),
            worst_wait_ratio: ((worst - of_run).abs() >= WORSE).then_some(worst),
            is_guess: raises_limit && self.model.hides_demand(TARGET),
            wait_ratio_range: after.range(TARGET),
            costs,
        };
        self.offers.push((action, self.doubt(tried)));
        true
    }

    fn beats_standard(&self, expected: Forecast) -> bool {
        let standard = self.standard;
        let lowers_stall = standard.stall_p99 > self.budget
            && expected.stall_p99 <= standard.stall_p99.mul_f64(0.7);
        expected.wait_ratio <= standard.wait_ratio - WORSE || lowers_stall
    }

    /// An action never costs a row that is worse off, so no two rows' actions undo each other.
    fn is_allowed(&self, Tried { draft, after }: &Tried) -> bool {
        let stall = self.before[TARGET].stall_p99;
        let rank = |load: LoadIndex| rank(self.model, load, self.budget);
        after.expected[TARGET].stall_p99 <= stall.mul_f64(1.1).max(self.budget)
            && self.others(draft).all(|load| {
                let is_protected =
                    rank(load) > rank(TARGET) || after.expected[load].wait_ratio > STARVED;
                !(is_protected && self.rise(after, load) > WORSE)
            })
    }

    /// Where the target is batch work. A service is harmed by this `rise` of its wait ratio.
    fn services_harmed_by(&self, Tried { draft, after }: &Tried, rise: f64) -> Vec<LoadIndex> {
        if !self.model.is_batch(TARGET) {
            return Vec::new();
        }
        let is_harmed = |&load: &LoadIndex| {
            let stall = self.before[load].stall_p99.mul_f64(1.5).max(self.budget);
            self.rise(after, load) > rise || after.expected[load].stall_p99 > stall
        };
        let services = self
            .others(draft)
            .filter(|&it| !self.model.always_has_work(it));
        // A quota that holds a service back as well is not there to protect services.
        let frees_a_service = self.others(draft).any(|it| {
            let is_freed = after.expected[it].throttled_period_ratio
                < self.before[it].throttled_period_ratio / 2.0;
            is_freed && !self.model.is_batch(it) && self.rise(after, it) < -MUCH_WORSE
        });
        services
            .filter(|it| !frees_a_service && is_harmed(it))
            .collect()
    }

    /// The other rows that stay, and that are one program with more than a trace of work.
    fn others<'d>(&'d self, draft: &'d Draft) -> impl Iterator<Item = LoadIndex> + 'd {
        (TARGET + 1..self.model.rows.len()).filter(|&load| {
            let (observed, container) = (&self.model.rows[load], draft.container(load));
            let stays = draft.scene.loads[load].demand.threads() > 0.0;
            stays && observed.runnable_threads() >= 0.01 && container.is_one_load()
        })
    }

    fn rise(&self, after: &Prospect, load: LoadIndex) -> f64 {
        after.expected[load].wait_ratio - self.before[load].wait_ratio
    }

    /// The share of the harm that is gone.
    fn gain(&self, after: Forecast) -> f64 {
        let before = self.before[TARGET];
        let of_ratio = 1.0 - after.wait_ratio / before.wait_ratio.max(1e-9);
        match before.stall_p99 > self.budget {
            true => (of_ratio + 1.0 - after.stall_p99.div_duration_f64(before.stall_p99)) / 2.0,
            false => of_ratio,
        }
    }

    fn helps(&self, after: Forecast) -> bool {
        let before = self.before[TARGET].wait_ratio;
        after.wait_ratio <= (before / 2.0).max(before - 0.15)
            || self.gain(after) >= 0.4
            || self.before[TARGET].throttled_period_ratio
                >= (after.throttled_period_ratio * 2.0).max(0.5)
    }

    fn reaches(&self, goal: Goal, after: Forecast) -> bool {
        let before = self.before[TARGET];
        let ratio = (before.wait_ratio * goal.share).max(before.wait_ratio - goal.points);
        after.wait_ratio <= ratio.max(NOTICEABLE)
            && after.stall_p99 <= before.stall_p99.mul_f64(goal.stall).max(self.budget)
    }
}

fn forecast(mut draft: Draft) -> Tried {
    draft.make_room_for_limits();
    let after = draft.model.forecast(&draft.scene);
    Tried { draft, after }
}

/// Of two actions that do as well, prefer the one with fewer edits, to the row's own settings.
fn intrusion(action: &Action) -> f64 {
    let by_hand = action.edits.iter().filter(|edit| !edit.follows);
    let of_edits = by_hand.map(|edit| match edit.change {
        Change::Limit(limit) if limit.from.is_none() => 0.15,
        Change::Idle | Change::Burst(_) | Change::Threads { .. } => 0.1,
        Change::Move => 0.2,
        // What these two gain depends on where the kernel puts the threads.
        Change::Weight { .. } | Change::Cpuset(_) | Change::Affinity { .. } => 0.06,
        _ => 0.02,
    });
    of_edits.sum()
}
