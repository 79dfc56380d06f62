//! A limit that binds without harm.

use pipe_core::analysis::actions::MAX_ADVISED;
use pipe_core::model::sample::Activity;

use super::*;

/// A service that uses 0.3 cores, and whose limit of 0.4 stops it for 2 ms in so many of 200 periods.
fn briefly_frozen(periods: usize) -> Vec<Sample> {
    let sample =
        (second().describing(1, host("/a").limited_to(0.4))).threads(1, waking(1, 300, &[1]));
    let used = || ran(1, 0).in_slices([30, 25, 35, 30, 40, 28, 32, 25, 30, 25]);
    let frozen = sample.clone().with(used().frozen_in(1, 2, 1, 1));
    [
        sample.with(used()).lasting(20 - periods),
        frozen.lasting(periods),
    ]
    .concat()
}

#[test]
fn a_limit_that_binds_without_harm_gets_the_step_that_ends_the_throttling() {
    let finding = judge(briefly_frozen(10));
    assert_says(
        &finding,
        "healthy",
        "5% of its periods, and ending that is optional",
    );
    assert_eq!(kinds(&finding), [Kind::Limit]);
    let limit = crate::advice::limit_to_try(&finding).unwrap();
    assert!((0.45..=0.6).contains(&limit), "{limit}");

    let seldom = judge(briefly_frozen(1));
    assert!(sentence(&seldom).ends_with("look elsewhere."));
    assert_eq!(kinds(&seldom), []);
}

#[test]
fn batch_work_that_harms_a_service_is_not_told_to_shed_the_last_of_its_throttling() {
    let batch = |victim: Activity| {
        let sample = with_row(second(), 2, "/web", waking(1, 10, &[1]))
            .describing(1, host("/batch").limited_to(0.97))
            .quota("/batch", 0.97, 10)
            .threads(1, spinning(1, &[1]))
            .with(ran(1, 970).frozen(2, 1, 1))
            .with(victim);
        let mut findings = judge_all(sample.lasting(6)).into_iter();
        findings
            .find(|it| it.row.container.cgroup == "/batch")
            .unwrap()
    };
    assert_eq!(kinds(&batch(ran(2, 10))), [Kind::Limit]);
    assert_eq!(kinds(&batch(ran(2, 10).often_behind(1, 10, ms(20)))), []);
}

#[test]
fn harmed_rows_get_their_actions_before_those_that_are_only_briefly_frozen() {
    let mut sample = (second().describing(1, host("/a").limited_to(0.01)))
        .quota("/a", 0.01, 1)
        .with(ran(1, 2).frozen_in(1, 18, 1, 1));
    for id in 2..2 + MAX_ADVISED as u64 {
        let path = format!("/brief-{id}");
        sample = (sample.describing(id, host(&path).limited_to(0.1)))
            .quota(&path, 0.1, 10)
            .threads(id, waking(8, 100, &[1]))
            .with(ran(id, 100).frozen(1, 1, 2));
    }
    let findings = judge_all(sample.lasting(4));
    let (last, others) = findings.split_last().unwrap();
    assert!(others.iter().all(|it| !it.verdict.is_harm()));
    assert_says(last, "throttled", "Raise the limit");
}

#[test]
fn brief_freezes_that_ended_with_their_limit_are_not_mentioned() {
    let freed = second().describing(1, host("/a")).with(ran(1, 300));
    let finding = judge([briefly_frozen(19), freed.lasting(5)].concat());
    assert!(sentence(&finding).ends_with("look elsewhere."));
}
