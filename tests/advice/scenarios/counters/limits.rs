//! Which quota ran out, and what to do about it.

use std::thread::sleep;

use pipe_tests::{Load, Report, agent};

use crate::scenarios::*;
use crate::stage::ms;

const QUOTA: &[&str] = &["cpu.cfs_quota_us", "cpu.max"];

/// inspektor-gadget#4992. Without the hog, the limit would take as much.
#[test]
fn a_limit_beside_a_hog_takes_one_action_that_changes_both() {
    let mut stage = Stage::new("limit-and-hog", RUN);
    let (web, hog) = (
        stage.root.child("web").with_limit(0.4),
        stage.root.child("hog"),
    );
    stage.add(&web, Load::spin(1).on_cpus(&[1]));
    stage.add(&hog, Load::spin(1).on_cpus(&[1]));
    let before = stage.profile();

    let row = before.report.row(&web);
    assert_says(row, "limit");
    let action = first_action(row);
    assert!(
        action.write_to(&web, QUOTA).is_some() && action.writes.len() > 1,
        "{action:#?}"
    );
    assert_works(&action, &stage, &before, &web);
}

/// amazon-ecs-agent#4473.
#[test]
fn a_sibling_that_spends_the_parents_quota_is_named() {
    let mut stage = Stage::new("shared-quota", RUN);
    let task = stage.root.child("task").with_limit(0.6);
    let (light, spender) = (task.child("light").with_limit(0.5), task.child("spender"));
    stage.add(&light, Load::service(1, ms(1), ms(10)).on_cpus(&[0]));
    stage.add(&spender, Load::spin(1).on_cpus(&[1]));
    let before = stage.profile_during(&["--what-if=0.55"], |_| sleep(RUN));
    assert!(before.counters.throttled[&task.path()] > 0.9);

    let row = before.report.row(&light);
    assert_verdict(row, "throttled");
    assert_says(row, "0.6");
    assert_says(row, "spender");
    // More of its own limit would change nothing.
    let predicted = Row(&row["what_if"][0]).number("wait_ratio");
    assert!(
        (predicted - before.counters.wait_ratio(&light)).abs() <= 0.1,
        "{:#}",
        row.0
    );
    assert_works(&first_action(row), &stage, &before, &light);
}

/// kubernetes#118371.
#[test]
fn a_limit_that_was_raised_during_the_run_is_not_blamed() {
    let mut stage = Stage::new("raised-limit", RUN);
    let web = stage.root.child("web").with_limit(0.2);
    stage.add(&web, Load::spin(1).on_cpus(&[1]));
    let run = stage.profile_during(&[], |_| {
        sleep(ms(2500));
        web.set_limit(1.5);
        sleep(ms(2500));
    });

    let row = run.report.row(&web);
    assert_says(row, "0.2");
    assert!(row.actions().is_empty(), "{:#}", row.0);
}

#[test]
fn nested_limits_are_raised_in_an_order_that_the_kernel_accepts() {
    let mut stage = Stage::new("nested-limits", RUN);
    let pod = stage.root.child("pod").with_limit(0.3);
    let app = pod.child("app").with_limit(0.3);
    stage.add(&app, Load::spin(1).on_cpus(&[1]));
    let before = stage.profile();

    let row = before.report.row(&app);
    assert_verdict(row, "throttled");
    let action = first_action(row);
    assert!(row.text("advice").ends_with(&action.summary), "{:#}", row.0);
    assert_works(&action, &stage, &before, &app);
    assert!(
        pod.limit().is_some() && app.limit().is_some(),
        "{action:#?}"
    );
}

#[test]
fn a_computation_that_sleeps_for_a_moment_is_not_taken_for_a_service() {
    let mut stage = Stage::new("stray-sleep", RUN);
    let job = stage.root.child("job").with_limit(0.3);
    stage.add(&job, Load::duty_cycle(ms(500), ms(1) / 10).on_cpus(&[1]));
    let before = stage.profile_in_quiet();

    let action = first_action(before.report.row(&job));
    assert_works(&action, &stage, &before, &job);
}

#[test]
fn a_replay_gives_the_same_advice_as_the_live_run() {
    const WHAT_IF: &str = "--what-if=0.5,0.4+burst=40ms,request=0.5";
    let mut stage = Stage::new("replay", RUN);
    let (web, hog) = (
        stage.root.child("web").with_limit(0.2),
        stage.root.child("hog"),
    );
    stage.add(&web, Load::bursty(1, ms(15), ms(80)));
    stage.add(&hog, Load::spin(2));
    stage.confine(&stage.root.clone(), &[1]);
    let live = stage.profile_during(&[WHAT_IF], |_| sleep(RUN));

    let replay = agent(&["report", "-o", "json", WHAT_IF])
        .arg(&live.recording)
        .output();
    let replay = Report::parse(&String::from_utf8_lossy(&replay.unwrap().stdout));
    first_action(live.report.row(&web));
    for row in live.report.rows() {
        let again = replay
            .find(row.text("cgroup"))
            .expect("the replay lacks a row");
        for field in ["verdict", "advice", "actions", "stall", "what_if", "trials"] {
            assert_eq!(row[field], again[field], "{field} of {}", row["cgroup"]);
        }
    }
}
