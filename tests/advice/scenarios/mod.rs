//! Small situations, many of them from public reports, each with its right answer.

mod clients;
mod counters;
mod interrupts;
mod real_time;
mod sizing;

use std::time::Duration;

use pipe_tests::{Action, Cgroup, Row};

use crate::stage::{PROMISE_TOLERANCE, Run, Stage, is_a_gain};

const RUN: Duration = Duration::from_secs(4);

#[track_caller]
fn first_action(row: Row) -> Action {
    let first = row.actions().into_iter().next();
    first.unwrap_or_else(|| panic!("no action for {:#}", row.0))
}

#[track_caller]
fn action_of_kind(row: Row, kind: &str) -> Action {
    let found = row.actions().into_iter().find(|action| action.kind == kind);
    found.unwrap_or_else(|| panic!("no action of the kind {kind} for {:#}", row.0))
}

#[track_caller]
fn assert_no_action_of_kind(row: Row, kind: &str) {
    assert!(
        row.actions().iter().all(|action| action.kind != kind),
        "{:#}",
        row.0
    );
}

#[track_caller]
fn assert_verdict(row: Row, verdict: &str) {
    assert_eq!(row.text("verdict"), verdict, "{:#}", row.0);
}

/// It has an action only if a limit still ran out.
#[track_caller]
fn assert_healthy(run: &Run, cgroup: &Cgroup) {
    let row = run.report.row(cgroup);
    assert_verdict(row, "healthy");
    let was_throttled = run.counters.throttled[&cgroup.path()] > 0.0;
    assert!(was_throttled || row.actions().is_empty(), "{:#}", row.0);
}

#[track_caller]
fn assert_says(row: Row, words: &str) {
    let advice = row.text("advice");
    assert!(advice.contains(words), "{words:?} is not in {advice:?}");
}

#[track_caller]
fn take(action: &Action, stage: &Stage) {
    assert!(!action.writes.is_empty(), "no writes in {action:#?}");
    action.take(&stage.root).unwrap();
}

/// Takes an action and profiles again. By the kernel's counters, the row must gain what it was
/// promised.
#[track_caller]
fn assert_works(action: &Action, stage: &Stage, before: &Run, row: &Cgroup) -> Run {
    take(action, stage);
    let after = stage.profile();
    let [was, is] = [before, &after].map(|run| run.counters.wait_ratio(row));
    assert_gained_as_promised(action, was, is);
    after
}

#[track_caller]
fn assert_gained_as_promised(action: &Action, was: f64, is: f64) {
    let promised = action.expected_wait_ratio.unwrap_or(f64::NAN);
    println!("measured: {action}: wait ratio {was:.2}, promised {promised:.2}, after {is:.2}");
    assert!(is_a_gain(was, is), "too little gain from {action:#?}");
    assert!(
        (is - promised).abs() <= PROMISE_TOLERANCE,
        "{action:#?} missed its promise"
    );
}
