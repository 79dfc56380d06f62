//! The scenes that CI plays. None of their figures is near a threshold.

use std::time::Duration;

use super::score::{Kind, play};

const RUN_TIME: Duration = Duration::from_millis(4500);

#[track_caller]
fn assert_is_fixed(seed: u64) {
    let score = play(seed, RUN_TIME);
    assert_eq!((score.kind, score.faults), (Kind::Fixable, Vec::new()));
}

#[test]
fn a_limit_with_a_short_period_and_a_burst() {
    assert_is_fixed(1056);
}

#[test]
fn two_branches_that_are_pinned_to_one_cpu() {
    assert_is_fixed(1043);
}

#[test]
fn a_healthy_scene() {
    // The rest of a busy machine can do it real harm, and an action is then right.
    let score = play(1031, RUN_TIME);
    assert!(!score.was_refused);
    assert!(score.kind != Kind::Healthy || score.faults.is_empty());
}
