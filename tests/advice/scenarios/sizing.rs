//! From a limit that binds, the advice leads to one that does not, and is not much larger.

use pipe_tests::{Load, Plan};

use super::*;
use crate::stage::ms;

/// Over a hundred periods, so that one throttled period is under 1%.
const LONG_RUN: Duration = Duration::from_secs(11);

#[track_caller]
fn assert_two_steps_suffice(name: &str, plan: Plan, limit: f64, run_time: Duration) {
    let mut stage = Stage::new(name, run_time);
    let web = stage.root.child("web").with_limit(limit);
    stage.add(&web, plan);
    let measure = || {
        let run = stage.profile();
        let (limit, throttled) = (web.limit().unwrap(), run.counters.throttled[&web.path()]);
        println!(
            "measured: at {limit:.2} cores, {:.1}% throttled",
            throttled * 100.0
        );
        (run, throttled >= 0.01)
    };
    let (mut run, mut binds) = measure();
    assert!(binds, "the first limit does not bind");
    for _ in 0..2 {
        if binds {
            take(&first_action(run.report.row(&web)), &stage);
            (run, binds) = measure();
        }
    }
    assert!(
        !binds,
        "two steps were too few: {:#}",
        run.report.row(&web).0
    );

    // If two thirds of it still bind, the smallest limit that does not is above them.
    let two_thirds = web.limit().unwrap() / 1.5;
    web.clone().with_burst(Duration::ZERO).set_limit(two_thirds);
    assert!(
        measure().1,
        "the advised limit is over 1.5 times what is needed"
    );
}

#[test]
fn a_thread_that_never_sleeps() {
    assert_two_steps_suffice("size-spin", Load::spin(1), 0.3, RUN);
}

#[test]
fn a_duty_cycle() {
    assert_two_steps_suffice(
        "size-duty-cycle",
        Load::duty_cycle(ms(10), ms(15)),
        0.2,
        RUN,
    );
}

#[test]
fn a_service_whose_demand_is_hidden() {
    assert_two_steps_suffice(
        "size-service",
        Load::service(2, ms(1), ms(3)),
        0.2,
        LONG_RUN,
    );
}

#[test]
fn bursts_at_random() {
    assert_two_steps_suffice(
        "size-bursts",
        Load::bursty(2, ms(10), ms(70)),
        0.2,
        LONG_RUN,
    );
}

/// It is frozen too briefly to be harmed, as a service often is after a first step.
#[test]
fn a_limit_that_binds_only_a_little() {
    let service = Load::service(1, ms(1), ms(4));
    assert_two_steps_suffice("size-nearly", service, 0.32, LONG_RUN);
}
