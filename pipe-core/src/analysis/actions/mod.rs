//! Finds what would help a row, by trying each kind of change in a model of the scheduler.
//!
//! Each kind is tried in rising sizes, and [`judge`] keeps the smallest that does the job. If that
//! is unlikely to work as forecast, [`amend`] adds to it.

mod amend;
mod judge;
mod limits;
mod needs;
mod placement;
mod priority;
mod tried;

use std::time::Duration;

use super::draft::Draft;
use super::verdict::is_bound_by_limit;
use crate::model::action::{Action, Kind};
use crate::model::advice::{Advice, Diagnosis};
use crate::model::report::Report;
use crate::model::snapshot::{Row, Snapshot};
use crate::scheduler::{Model, Purpose, TARGET};
use judge::Judge;
use tried::{Measured, THE_JOB};

/// Looking for a row's actions takes hundreds or thousands of plays, so only this many rows get them.
pub const MAX_ADVISED: usize = 24;

/// Gives actions to the rows that waited longest, harmed ones first. `snapshots` are those that
/// were reported on.
pub fn advise(report: &mut Report, snapshots: &[Snapshot]) {
    let budget = report.stall_budget;
    let mut open =
        Vec::from_iter((report.findings.iter_mut()).filter(|it| it.advice.actions.is_none()));
    open.sort_by_key(|it| !it.verdict.is_harm());
    for finding in open.into_iter().take(MAX_ADVISED) {
        let actions = actions(
            &finding.row,
            &finding.advice,
            &snapshots[finding.node],
            budget,
        );
        finding.advice.actions = Some(actions);
    }
}

/// Best first. They do not depend on which other rows are shown or advised.
pub fn actions(row: &Row, advice: &Advice, node: &Snapshot, budget: Duration) -> Vec<Action> {
    let Some(model) = Model::of(row, node, Purpose::Remedy) else {
        return Vec::new();
    };
    let measured = Measured::new(&model, budget);
    let mut actions = match advice.diagnosis {
        Diagnosis::Interrupted { .. } => placement::away_from_interrupts(&Draft::new(&model)),
        Diagnosis::BrieflyFrozen { .. } => Vec::new(),
        _ => against_waiting(&measured),
    };
    if actions.is_empty() && is_bound_by_limit(row, node) {
        actions.extend(clear_of_the_limit(&measured));
    }
    actions
}

/// The last step from a limit that binds. It gains little time, but it ends the throttling.
fn clear_of_the_limit(measured: &Measured) -> Option<Action> {
    let tried = measured.try_out(Kind::Limit, limits::cleared(Draft::new(measured.model))?);
    let is_worth_it = !tried.draft.edits().is_empty() && tried.ends_most_throttling();
    (is_worth_it && tried.is_harmless()).then(|| tried.action())
}

fn against_waiting(measured: &Measured) -> Vec<Action> {
    let (run, mut judge) = (first_draft(measured), Judge::new(measured));

    // The quotas first. What follows is offered only where it does better than raising them.
    judge.offer(Kind::Burst, limits::bursts(&run));
    judge.offer(Kind::Limit, limits::cap_the_spender(&run));
    judge.offer(Kind::Threads, placement::fewer_threads(&run));
    judge.offer_as_standard(Kind::Limit, limits::raised(run.clone()));

    // With more of the CPU, it may run into a quota, and then only both changes together help.
    let mut offer =
        |kind, drafts: Vec<_>| judge.offer(kind, drafts.into_iter().map(limits::raised));
    if !offer(Kind::Weight, priority::heavier(&run)) {
        offer(Kind::Weight, priority::heavier_than_one(&run));
    }
    offer(Kind::Idle, priority::idle_rivals(&run));
    offer(Kind::Policy, priority::normal_policy(&run));
    offer(Kind::Limit, priority::cap_rivals(&run));
    let elsewhere = placement::onto_other_cpus(&run);
    let widest = elsewhere.last().cloned();
    if let Some(widest) = &widest {
        let drafts = elsewhere.into_iter().chain(priority::heavier(widest));
        if !offer(Kind::Cpus, drafts.collect()) {
            offer(Kind::Cpus, priority::behind_all(widest));
        }
    }
    offer(Kind::Move, placement::apart(&run, measured.budget));
    let widened = widest.map(|it| (Kind::Cpus, it));
    judge.amend([(Kind::Weight, run)].into_iter().chain(widened));
    judge.ranked()
}

/// Too low a guess at a limit shows in the next profile, and too high a one never does. So limits
/// are a tenth lower where that is still fairly sure to do the job.
fn first_draft<'a>(measured: &'a Measured) -> Draft<'a> {
    const FAIRLY_SURE: f64 = 0.8;
    let (model, mut modest) = (measured.model, Draft::new(measured.model));
    modest.share_of_guess = 0.9;
    let suffices = model.guesses_hidden_demand(TARGET) && {
        let tried = measured.try_out(Kind::Limit, limits::raised(modest.clone()));
        tried.reaches(THE_JOB) && tried.chance() >= FAIRLY_SURE
    };
    if suffices { modest } else { Draft::new(model) }
}
