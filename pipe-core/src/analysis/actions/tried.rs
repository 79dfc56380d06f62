//! A draft with its forecast, measured against the run: what it gains, what it costs others, and
//! how sure that is.

use std::time::Duration;

use super::priority::rank;
use crate::analysis::draft::Draft;
use crate::analysis::verdict::LOST_IN_SHORT_WAITS;
use crate::model::action::{Action, Change, Cost, Edit, Forecast, Kind};
use crate::scheduler::{LoadIndex, Model, Prospect, TARGET};

/// A change of a wait ratio by less than this is not worth a mention.
const NOTICEABLE: f64 = 0.02;
/// A row is worse off if its wait ratio rises by this much.
pub const WORSE: f64 = 0.05;
/// Batch work is given no priority at this cost to a service.
pub const MUCH_WORSE: f64 = 0.1;
/// No action takes another row's wait ratio past this.
const STARVED: f64 = 0.92;

/// The wait ratio falls to a `share` of itself or by so many `points`, and the stall to its budget
/// or to the share `stall` of itself.
#[derive(Clone, Copy)]
pub struct Goal {
    share: f64,
    points: f64,
    stall: f64,
}

/// It aims past what [`Tried::helps`] asks, so as to get there even if the forecast is off.
pub const THE_JOB: Goal = Goal {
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
pub const PART_OF_THE_JOB: Goal = Goal {
    share: 0.47,
    points: 0.18,
    stall: 1.1,
};

/// The run itself, which every draft is compared with.
pub struct Measured<'a> {
    pub model: &'a Model<'a>,
    pub budget: Duration,
    pub rows: Vec<Forecast>,
}

impl<'a> Measured<'a> {
    pub fn new(model: &'a Model<'a>, budget: Duration) -> Self {
        Self {
            model,
            budget,
            rows: model.measured(),
        }
    }

    pub fn is_harmed(&self, load: LoadIndex) -> bool {
        rank(self.model, load, self.budget) > 0.0
    }

    pub fn try_out(&'a self, kind: Kind, mut draft: Draft<'a>) -> Tried<'a> {
        draft.reach_replicas();
        draft.make_room_for_limits();
        Tried {
            run: self,
            kind,
            after: self.model.forecast(&draft.scene),
            draft,
        }
    }
}

pub struct Tried<'a> {
    pub run: &'a Measured<'a>,
    pub kind: Kind,
    pub draft: Draft<'a>,
    after: Prospect,
}

impl Tried<'_> {
    /// For the target.
    pub fn expected(&self) -> Forecast {
        self.after.expected[TARGET]
    }

    fn before(&self) -> Forecast {
        self.run.rows[TARGET]
    }

    /// Higher for a change that is surer, gains more, costs others less and is simpler.
    pub fn merit(&self) -> f64 {
        let gain = self.gain() + 0.6 * f64::from(self.reaches(MOST_OF_THE_JOB));
        let cost: f64 = self.others().map(|load| self.rise(load).max(0.0)).sum();
        3.0 * self.chance() + (gain - cost) / 4.0 - intrusion(&self.draft.edits())
    }

    /// About how likely it is to lower a high wait ratio well, and to do to each row what is forecast.
    pub fn chance(&self) -> f64 {
        let gains = match self.before().wait_ratio < LOST_IN_SHORT_WAITS {
            true => 1.0,
            false => self.chance_of_gain(),
        };
        let loads = Vec::from_iter(self.others().chain([TARGET]));
        gains * (1.0 - self.after.doubt(&loads, self.before().stall_p99))
    }

    /// About how likely it is to lower the wait ratio well.
    pub fn chance_of_gain(&self) -> f64 {
        (self.after).chance_below(TARGET, well_below(self.before().wait_ratio))
    }

    /// The share of the harm that is gone.
    pub fn gain(&self) -> f64 {
        let (before, after) = (self.before(), self.expected());
        let of_ratio = 1.0 - after.wait_ratio / before.wait_ratio.max(1e-9);
        match before.stall_p99 > self.run.budget {
            true => (of_ratio + 1.0 - after.stall_p99.div_duration_f64(before.stall_p99)) / 2.0,
            false => of_ratio,
        }
    }

    pub fn helps(&self) -> bool {
        let (before, after) = (self.before(), self.expected());
        after.wait_ratio <= well_below(before.wait_ratio)
            || self.gain() >= 0.4
            || before.throttled_period_ratio >= (after.throttled_period_ratio * 2.0).max(0.5)
    }

    pub fn reaches(&self, goal: Goal) -> bool {
        let (before, after) = (self.before(), self.expected());
        let ratio = (before.wait_ratio * goal.share).max(before.wait_ratio - goal.points);
        after.wait_ratio <= ratio.max(NOTICEABLE) && self.stalls_at_most(goal.stall)
    }

    /// Whether it does noticeably better for the target than `other`.
    pub fn beats(&self, other: Forecast) -> bool {
        let after = self.expected();
        let lowers_stall =
            other.stall_p99 > self.run.budget && after.stall_p99 <= other.stall_p99.mul_f64(0.7);
        // For a row that hardly runs, fewer points double what it gets.
        let enough = (1.0 - other.wait_ratio).clamp(WORSE / 10.0, WORSE);
        after.wait_ratio <= other.wait_ratio - enough || lowers_stall
    }

    /// An action never costs a row that is worse off, so no two rows' actions undo each other.
    pub fn is_allowed(&self) -> bool {
        let rank = |load: LoadIndex| rank(self.run.model, load, self.run.budget);
        let suffers = |load: LoadIndex| {
            // For a row that hardly runs, a few points are a large part of what it gets.
            let runs = 1.0 - self.run.rows[load].wait_ratio;
            match rank(load) > rank(TARGET) {
                true => self.rise(load) > (runs / 4.0).clamp(NOTICEABLE, WORSE),
                false => self.rise(load) > WORSE && self.after.expected[load].wait_ratio > STARVED,
            }
        };
        self.stalls_at_most(1.1) && !self.others().any(suffers)
    }

    /// Whether it is fair, no harmed row loses by it, and no other loses much. A row that batch work
    /// harms may also be told to cap that, which would undo it.
    pub fn is_harmless(&self) -> bool {
        let rows = &self.run.model.rows;
        let may_cap = |it: LoadIndex| {
            let mut culprits = rows[it].row.culprits.iter();
            self.run.model.is_batch(TARGET) && culprits.any(|it| it.id == rows[TARGET].row.id)
        };
        let objects = |it| match self.run.is_harmed(it) {
            true => self.rise(it) >= NOTICEABLE || may_cap(it),
            false => self.rise(it) > MUCH_WORSE,
        };
        self.is_fair() && !self.others().any(objects)
    }

    pub fn ends_most_throttling(&self) -> bool {
        self.expected().throttled_period_ratio < self.before().throttled_period_ratio / 2.0
    }

    /// Whether it is allowed, and gives batch work no priority over a service.
    pub fn is_fair(&self) -> bool {
        self.is_allowed()
            && (self.kind == Kind::Cpus || self.services_harmed(MUCH_WORSE).is_empty())
    }

    /// The services that batch work would wrong: those that it harms much, or that were harmed already.
    pub fn services_wronged(&self) -> Vec<LoadIndex> {
        let mut slightly = self.services_harmed(WORSE);
        slightly.retain(|&it| self.run.is_harmed(it));
        [slightly, self.services_harmed(MUCH_WORSE)].concat()
    }

    /// Where the target is batch work. A service is harmed by this `rise` of its wait ratio.
    pub fn services_harmed(&self, rise: f64) -> Vec<LoadIndex> {
        let (model, before, after) = (self.run.model, &self.run.rows, &self.after.expected);
        // A quota that holds a service back as well is not there to protect services.
        let is_a_freed_service = |it: LoadIndex| {
            let is_freed =
                after[it].throttled_period_ratio < before[it].throttled_period_ratio / 2.0;
            is_freed && !model.is_batch(it) && self.rise(it) < -MUCH_WORSE
        };
        if !model.is_batch(TARGET) || self.others().any(is_a_freed_service) {
            return Vec::new();
        }
        let is_harmed = |&load: &LoadIndex| {
            let stall = before[load].stall_p99.mul_f64(1.5).max(self.run.budget);
            self.rise(load) > rise || after[load].stall_p99 > stall
        };
        let services = self.others().filter(|&it| !model.always_has_work(it));
        services.filter(is_harmed).collect()
    }

    /// Without each change of priority that it `can_do_without`, given itself with and without it.
    pub fn pruned(mut self, can_do_without: impl Fn(&Self, &Self) -> bool) -> Self {
        for group in self.draft.reprioritized() {
            let mut simpler = self.draft.clone();
            simpler.restore_priority(group);
            if !simpler.edits().is_empty() {
                let simpler = self.run.try_out(self.kind, simpler);
                if can_do_without(&self, &simpler) {
                    self = simpler;
                }
            }
        }
        self
    }

    pub fn action(&self) -> Action {
        let (model, edits) = (self.run.model, self.draft.edits());
        let raises_limit = edits.iter().any(|edit| match edit.change {
            Change::Limit(limit) => limit.from.is_some_and(|from| limit.cores() > from),
            _ => false,
        });
        let mut affected = Vec::from_iter(
            self.others()
                .filter(|&it| self.rise(it).abs() >= NOTICEABLE),
        );
        affected.sort_by(|&a, &b| self.rise(b).total_cmp(&self.rise(a)));
        let cost = |load: LoadIndex| Cost {
            container: self.draft.container(load).clone(),
            wait_ratio: self.run.rows[load].wait_ratio,
            expected_wait_ratio: self.after.expected[load].wait_ratio,
        };
        let of_run = model.rows[TARGET].row.usage.wait_ratio();
        let worst = self.before().wait_ratio;
        Action {
            kind: kind_of(&edits, self.kind),
            edits,
            expected: Some(self.expected()),
            worst_wait_ratio: ((worst - of_run).abs() >= WORSE).then_some(worst),
            is_guess: raises_limit && model.hides_demand(TARGET),
            wait_ratio_range: self.after.range(TARGET),
            costs: affected.into_iter().map(cost).collect(),
        }
    }

    /// Whether the stall is within its budget, or within this share of what it was.
    fn stalls_at_most(&self, share: f64) -> bool {
        let most = self.before().stall_p99.mul_f64(share);
        self.expected().stall_p99 <= most.max(self.run.budget)
    }

    /// The other rows that stay, and that are one program with more than a trace of work.
    fn others(&self) -> impl Iterator<Item = LoadIndex> {
        let rows = &self.run.model.rows;
        (TARGET + 1..rows.len()).filter(|&load| {
            let stays = self.draft.scene.loads[load].demand.threads() > 0.0;
            stays && rows[load].runnable_threads() >= 0.01 && rows[load].row.container.is_one_load()
        })
    }

    fn rise(&self, load: LoadIndex) -> f64 {
        self.after.expected[load].wait_ratio - self.run.rows[load].wait_ratio
    }
}

/// Nothing may be left of the change that was `tried` but what was added to it.
fn kind_of(edits: &[Edit], tried: Kind) -> Kind {
    let kinds = edits.iter().map(|edit| match edit.change {
        Change::Limit(_) => Kind::Limit,
        Change::Burst(_) => Kind::Burst,
        Change::Weight { .. } => Kind::Weight,
        Change::Idle => Kind::Idle,
        Change::Cpuset(_) | Change::Affinity { .. } => Kind::Cpus,
        Change::Policy { .. } => Kind::Policy,
        Change::Threads { .. } => Kind::Threads,
        Change::Move => Kind::Move,
    });
    (kinds.min_by_key(|&it| (it != tried, it == Kind::Limit))).unwrap_or(tried)
}

/// Half of a wait ratio, or 15 points less.
fn well_below(wait_ratio: f64) -> f64 {
    (wait_ratio / 2.0).max(wait_ratio - 0.15)
}

/// Of two actions that do as well, prefer the one with fewer edits, to the row's own settings.
fn intrusion(edits: &[Edit]) -> f64 {
    let by_hand = edits.iter().filter(|edit| !edit.follows);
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
