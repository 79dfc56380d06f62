//! Decides which drafts are worth offering, and in what order.

use super::amend::{amended, is_likely};
use super::limits::leaves_a_spent_quota;
use super::priority::behind;
use super::tried::{MUCH_WORSE, Measured, PART_OF_THE_JOB, THE_JOB, Tried, WORSE};
use crate::analysis::draft::Draft;
use crate::model::action::{Action, Forecast, Kind};
use crate::scheduler::TARGET;

/// So many of the best offers are amended, until one is likely to work.
const AMENDED: usize = 2;

pub struct Judge<'a> {
    run: &'a Measured<'a>,
    /// What a further action must do better than.
    standard: Forecast,
    offers: Vec<Tried<'a>>,
}

impl<'a> Judge<'a> {
    pub fn new(run: &'a Measured<'a>) -> Self {
        Self {
            run,
            standard: run.rows[TARGET],
            offers: Vec::new(),
        }
    }

    /// `drafts` are one change in rising sizes. Offers the first that does the job or, if none
    /// does, the first that does part of it and nearly as well as any. Says whether it offered one.
    pub fn offer(&mut self, kind: Kind, drafts: impl IntoIterator<Item = Draft<'a>>) -> bool {
        let mut lesser = Vec::new();
        let sizes = drafts.into_iter().map(|it| self.run.try_out(kind, it));
        for tried in sizes.filter(Tried::is_fair) {
            if tried.reaches(THE_JOB) {
                return self.keep(pruned(tried));
            }
            lesser.push(tried);
        }
        let most = lesser.iter().map(Tried::gain).fold(0.0, f64::max);
        let nearly_best = lesser.iter().position(|it| it.gain() >= 0.85 * most);
        let does_part = lesser.iter().position(|it| it.reaches(PART_OF_THE_JOB));
        (nearly_best.max(does_part)).is_some_and(|at| self.keep(pruned(lesser.swap_remove(at))))
    }

    /// Offers a raised limit. A limit on a load that always has work may be there to protect a
    /// service, and is then raised only together with a lower priority.
    pub fn offer_as_standard(&mut self, kind: Kind, draft: Draft<'a>) {
        let plain = self.run.try_out(kind, draft);
        let services = plain.services_harmed(WORSE);
        // A service that is harmed already may be told to make the target idle, which takes no weight.
        let must_be_idle = services.iter().any(|&it| self.run.is_harmed(it));
        let shielded = behind(&plain.draft, &services).into_iter();
        let shielded = shielded.filter(|(kind, _)| *kind == Kind::Idle || !must_be_idle);
        let mut shielded = shielded.map(|(kind, draft)| self.run.try_out(kind, draft));
        let shielded = shielded
            .find(|it| it.services_harmed(MUCH_WORSE).is_empty() && it.is_allowed() && it.helps());
        let Some(tried) = shielded.or((!must_be_idle).then_some(plain)) else {
            return;
        };
        let expected = tried.expected();
        if tried.is_allowed() && self.keep(tried) {
            self.standard = expected;
        }
    }

    /// Unless the best offer is likely to work as forecast, adds further changes to it, and then
    /// to the next best. If no offer is cgroup writes, it begins with `starts`.
    pub fn amend(&mut self, starts: impl IntoIterator<Item = (Kind, Draft<'a>)>) {
        self.sort();
        let has_writes = |&at: &usize| self.offers[at].draft.has_writes();
        let best = Vec::from_iter((0..self.offers.len()).filter(has_writes).take(AMENDED));
        if best.is_empty() {
            let starts = starts.into_iter();
            let found = starts.filter_map(|(kind, it)| amended(&self.run.try_out(kind, it)));
            if let Some(found) = found.max_by(|a, b| a.merit().total_cmp(&b.merit())) {
                self.keep(found);
            }
        }
        for at in best {
            // Every amendment comes with the limits that it needs, so an offer that is made in place
            // of a higher limit stays as it is.
            let offer = Some(&self.offers[at]).filter(|it| !leaves_a_spent_quota(&it.draft));
            if let Some(better) = offer.and_then(amended).filter(|it| !self.has(it)) {
                self.offers[at] = better;
            }
            if is_likely(&self.offers[at]) {
                break;
            }
        }
    }

    pub fn ranked(mut self) -> Vec<Action> {
        self.sort();
        self.offers.iter().map(Tried::action).collect()
    }

    /// Writes that help come first, then what lowers the wait ratio well, then what the owner can set.
    /// Only a command that is likely to lower it well, where no write is, goes before the writes.
    fn sort(&mut self) {
        let gains = |tried: &Tried| tried.chance_of_gain() >= 0.5;
        let writes_suffice = (self.offers.iter()).any(|it| it.draft.has_writes() && gains(it));
        self.offers.sort_by_cached_key(|tried| {
            (
                writes_suffice || !(tried.draft.has_command() && gains(tried)),
                !(tried.draft.has_writes() && tried.helps()),
                !tried.reaches(PART_OF_THE_JOB),
                !tried.draft.has_command(),
                (-tried.merit() * 1000.0) as i64,
            )
        });
    }

    fn has(&self, tried: &Tried) -> bool {
        (self.offers.iter()).any(|it| it.draft.scene == tried.draft.scene)
    }

    fn keep(&mut self, tried: Tried<'a>) -> bool {
        let is_worth_it = !tried.draft.edits().is_empty() && tried.beats(self.standard);
        self.offers.extend(is_worth_it.then_some(tried));
        is_worth_it
    }
}

/// Without the changes of priority that make next to no difference.
fn pruned(tried: Tried) -> Tried {
    let full = tried.expected();
    let stall = full.stall_p99.mul_f64(1.3).max(tried.run.budget);
    tried.pruned(|_, simpler| {
        let after = simpler.expected();
        after.wait_ratio < full.wait_ratio + WORSE
            && after.stall_p99 <= stall
            && simpler.is_allowed()
    })
}
