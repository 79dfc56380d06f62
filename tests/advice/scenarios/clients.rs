//! The scenarios that only a client's clock can decide.

use pipe_tests::{Load, Plan};

use super::*;
use crate::stage::ms;

/// Enough requests and periods for a p99.
const LONG_RUN: Duration = Duration::from_secs(8);

/// Uses 0.33 cores, and more than 0.4 in about one period of six.
fn service() -> Plan {
    Load::service(1, ms(2), ms(6))
}

fn stage_for(name: &str, plan: Plan) -> (Stage, Cgroup) {
    let mut stage = Stage::new(name, LONG_RUN);
    let web = stage.root.child("web");
    stage.add(&web, plan);
    (stage, web)
}

fn beside_a_batch_job(name: &str, batch_weight: u32) -> (Stage, Cgroup) {
    let (mut stage, web) = stage_for(name, Load::service(1, ms(1) / 5, ms(2)).on_cpus(&[1]));
    let batch = stage.root.child("batch").with_weight(batch_weight);
    stage.add(&batch, Load::spin(4).on_cpus(&[1]));
    (stage, web)
}

/// The p99 of the stall and of the clients' delay, in milliseconds.
fn tails(run: &Run, web: &Cgroup) -> (f64, f64) {
    let stall = run.report.row(web).number("stall.p99_seconds") * 1e3;
    let clients = run.counters.clients_p99(web).expect("nothing was answered") * 1e3;
    let throttled = run.counters.throttled[&web.path()] * 100.0;
    println!("measured: stall {stall:.1} ms, clients {clients:.1} ms, {throttled:.0}% throttled");
    (stall, clients)
}

#[track_caller]
fn assert_stall_is_what_clients_see(run: &Run, web: &Cgroup) {
    let (stall, clients) = tails(run, web);
    assert!(
        (0.5..=2.0).contains(&(stall / clients)),
        "{:#}",
        run.report.row(web).0
    );
}

/// Returns the run after the action.
#[track_caller]
fn assert_halves_the_tail(action: &Action, stage: &Stage, before: &Run, web: &Cgroup) -> Run {
    take(action, stage);
    let after = stage.profile();
    println!("measured: {action}");
    let [(_, was), (_, is)] = [before, &after].map(|run| tails(run, web));
    assert!(is <= was / 2.0, "{action:#?}");
    after
}

#[test]
fn under_a_limit_the_stall_is_what_clients_see_and_the_verdict_clears_with_it() {
    let (stage, web) = stage_for("service-limit", service());
    web.set_limit(0.4);
    let before = stage.profile();

    assert_stall_is_what_clients_see(&before, &web);
    let row = before.report.row(&web);
    assert_verdict(row, "throttled");
    assert_no_action_of_kind(row, "threads");
    action_of_kind(row, "burst");
    let after = assert_halves_the_tail(&first_action(row), &stage, &before, &web);
    assert_healthy(&after, &web);
}

#[test]
fn a_step_that_leaves_a_stall_says_how_long_it_will_be() {
    let (mut stage, web) = stage_for("promised-stall", Load::spin(1));
    stage.run_time = RUN;
    web.set_limit(0.2);
    let action = first_action(stage.profile().report.row(&web));
    take(&action, &stage);

    let promised = action.expected_stall_p99_seconds.unwrap();
    let stall = stage.profile().report.row(&web).number("stall.p99_seconds");
    println!("measured: {action}: stall promised {promised:.3} s, after {stall:.3} s");
    assert!((0.8..1.25).contains(&(stall / promised)), "{action:#?}");
}

#[test]
fn beside_a_neighbor_the_stall_is_what_clients_see() {
    for batch_weight in [100, 400] {
        let (stage, web) = beside_a_batch_job(&format!("neighbor-{batch_weight}"), batch_weight);
        assert_stall_is_what_clients_see(&stage.profile(), &web);
    }
}

#[test]
fn a_batch_job_beside_a_service_can_be_made_idle() {
    let (stage, web) = beside_a_batch_job("idle-batch", 800);
    let before = stage.profile();

    let row = before.report.row(&web);
    assert_verdict(row, "neighbor");
    let after = assert_halves_the_tail(&action_of_kind(row, "idle"), &stage, &before, &web);
    assert_healthy(&after, &web);
}

#[test]
fn a_backlog_that_outlasts_every_stall_is_noted() {
    let (mut stage, web) = stage_for("backlog", service());
    stage.run_time = RUN;
    web.set_limit(0.25);
    let run = stage.profile();

    let (stall, clients) = tails(&run, &web);
    assert!(clients > 4.0 * stall, "there was no backlog");
    let row = run.report.row(&web);
    assert_eq!(row["stall"]["backlog"], true, "{:#}", row.0);
}

/// kubernetes#104516. It uses 0.5 cores, and few of its periods are throttled.
#[test]
fn a_rare_spike_under_a_limit_is_not_healthy() {
    let plan = Load::service(1, ms(1), ms(2)).threads(2);
    let (mut stage, web) = stage_for("spike", plan.with_spike(ms(90), ms(4000)));
    stage.run_time = ms(13_000);
    web.set_limit(0.7);
    let before = stage.profile();

    let row = before.report.row(&web);
    assert_verdict(row, "throttled");
    assert_halves_the_tail(&first_action(row), &stage, &before, &web);
}

/// Many threads split one freeze into many waits, but a client meets it all the same.
#[test]
fn fewer_threads_are_not_advised_and_move_the_stall_only_as_they_move_the_clients() {
    let [many, one] = [20, 1].map(|threads| {
        let (stage, web) = stage_for(&format!("threads-{threads}"), service().threads(threads));
        web.set_limit(0.42);
        let run = stage.profile();
        assert_no_action_of_kind(run.report.row(&web), "threads");
        assert!(run.counters.throttled[&web.path()] < 0.8, "it is saturated");
        let (stall, clients) = tails(&run, &web);
        stall / clients
    });
    assert!((0.5..=2.0).contains(&(one / many)));
}

#[test]
fn a_service_alone_on_an_idle_machine_is_healthy() {
    let (mut stage, web) = stage_for("alone", Load::service(1, ms(1) / 2, ms(2)).threads(2));
    stage.run_time = RUN;
    let run = stage.profile();

    tails(&run, &web);
    let row = run.report.row(&web);
    assert_healthy(&run, &web);
    assert_eq!(row["stall"]["backlog"], false);
}
