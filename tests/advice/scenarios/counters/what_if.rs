//! What `--what-if` predicts, against what the kernel then counts.

use std::thread::sleep;

use pipe_tests::Load;

use crate::scenarios::*;
use crate::stage::ms;

const LONG_RUN: Duration = Duration::from_secs(6);

/// A bound must hold, and any other figure must be close.
#[track_caller]
fn assert_predicts(prediction: Row, run: &Run, cgroup: &Cgroup) {
    // About two periods of a run.
    const SLACK: f64 = 0.04;
    let said = prediction.number("throttled_period_ratio");
    let kernel = run.counters.throttled[&cgroup.path()];
    println!("measured: periods throttled: predicted {said:.2}, cpu.stat {kernel:.2}");
    let (least, most) = match prediction["throttled_period_ratio_at_most"].as_f64() {
        Some(most) => (said - SLACK, most + SLACK),
        None if prediction["lower_bound"] == true => (said - SLACK, 1.0),
        None => (said - PROMISE_TOLERANCE, said + PROMISE_TOLERANCE),
    };
    assert!((least..=most).contains(&kernel), "{:#}", prediction.0);
}

#[test]
fn the_limit_in_force_is_predicted_with_its_period_and_burst() {
    let mut stage = Stage::new("what-if-in-force", LONG_RUN);
    let plain = stage.root.child("plain").with_limit(0.3);
    let short_period = stage.root.child("short-period").with_quota(ms(6), ms(20));
    let with_burst = stage
        .root
        .child("with-burst")
        .with_limit(0.3)
        .with_burst(ms(30));
    stage.add(&plain, Load::bursty(1, ms(20), ms(100)).on_cpus(&[0]));
    stage.add(
        &short_period,
        Load::duty_cycle(ms(15), ms(130)).on_cpus(&[1]),
    );
    stage.add(&with_burst, Load::duty_cycle(ms(45), ms(330)).on_cpus(&[1]));
    let run = stage.profile_during(&["--what-if=0.3"], |_| sleep(LONG_RUN));

    for cgroup in [&plain, &short_period, &with_burst] {
        assert_predicts(Row(&run.report.row(cgroup)["what_if"][0]), &run, cgroup);
    }
}

#[test]
fn limits_above_one_that_binds_are_told_apart() {
    let mut stage = Stage::new("what-if-higher", RUN);
    let web = stage.root.child("web").with_limit(0.3);
    stage.add(&web, Load::spin(1).on_cpus(&[1]));
    let before = stage.profile_during(&["--what-if=0.6,1.5"], |_| sleep(RUN));

    for (at, limit) in [0.6, 1.5].into_iter().enumerate() {
        let prediction = Row(&before.report.row(&web)["what_if"][at]);
        web.set_limit(limit);
        let after = stage.profile();
        assert_predicts(prediction, &after, &web);
        let error = after.counters.wait_ratio(&web) - prediction.number("wait_ratio");
        assert!(
            error.abs() <= PROMISE_TOLERANCE,
            "{error} off: {:#}",
            prediction.0
        );
    }
}

#[test]
fn a_trial_of_a_limit_with_a_burst_holds_when_applied() {
    let mut stage = Stage::new("what-if-burst", LONG_RUN);
    let web = stage.root.child("web");
    stage.add(&web, Load::duty_cycle(ms(50), ms(330)).on_cpus(&[1]));
    let before = stage.profile_during(&["--what-if=0.3,0.3+burst=30ms"], |_| sleep(LONG_RUN));
    let row = before.report.row(&web);

    web.set_limit(0.3);
    assert_predicts(Row(&row["what_if"][0]), &stage.profile(), &web);
    let web = web.with_burst(ms(30));
    assert_predicts(Row(&row["trials"][0]), &stage.profile(), &web);
}
