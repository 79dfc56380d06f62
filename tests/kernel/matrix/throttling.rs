//! Throttled time against `cpu.stat`.

use pipe_tests::{Hierarchy, Load, assert_within, hook_mode};

use crate::scene::{assert_throttled_as, cause, ms, profile, schedstat, share_of, stage};

#[test]
fn one_thread() {
    let stage = stage();
    let limited = stage.child("limited").with_limit(0.3);
    let load = Load::spin(1).on_cpus(&[0]).parked_in(&limited);
    let report = profile(&[&load]);

    let row = report.row(&limited);
    assert_throttled_as("one thread", row, limited.stat().throttled);
    schedstat(row).assert_agrees("one thread", load.schedstat());
    assert!(share_of(row, "throttled", &stage) >= 0.95);
    assert_eq!(
        (row.text("verdict"), row.number("limit_cores")),
        ("throttled", 0.3)
    );
    if let Some(mode) = hook_mode() {
        assert_eq!(report.json["nodes"][0]["hooks"], mode);
    }
}

#[test]
fn eight_threads_on_two_cpus() {
    let stage = stage();
    let limited = stage.child("limited").with_limit(0.2);
    let loads = [0, 1].map(|cpu| Load::spin(4).on_cpus(&[cpu]).parked_in(&limited));
    let report = profile(&[&loads[0], &loads[1]]);

    let row = report.row(&limited);
    assert_throttled_as("eight threads", row, limited.stat().throttled);
    let kernel = loads.iter().map(Load::schedstat).sum();
    schedstat(row).assert_agrees("eight threads", kernel);
    let (episodes, wall) = (
        row.number("throttle.seconds"),
        row.number("throttle.wall_seconds"),
    );
    // Three threads wait while one runs, and all else is throttling. Four wait through an episode,
    // except in the last few, while the load parks.
    let frozen = (kernel.wait - 3 * kernel.cpu).as_secs_f64();
    assert_within(
        0.1,
        "eight threads, waited in episodes",
        cause(row, "throttled"),
        frozen,
    );
    assert!(cause(row, "throttled") <= 4.0 * episodes * 1.01);
    // Both CPUs stop at about the same time.
    assert_within(0.15, "eight threads, wall time", wall, episodes / 2.0);
    assert!(wall <= report.json["duration_seconds"].as_f64().unwrap());
}

#[test]
fn a_quota_on_the_parent_only() {
    let stage = stage();
    let parent = stage.child("parent").with_limit(0.3);
    let (child, idle) = (parent.child("child"), parent.child("idle"));
    let load = Load::spin(1).on_cpus(&[0]).parked_in(&child);
    let _parked = Load::spin(1).on_cpus(&[0]).parked_in(&idle);
    // Only cgroup v1 lets a parent have threads of its own.
    let napping = (Hierarchy::get().version == 1)
        .then(|| Load::sleeper(ms(1050)).on_cpus(&[0]).parked_in(&parent));
    let report = profile(&napping.iter().chain([&load]).collect::<Vec<_>>());

    let row = report.row(&child);
    assert_throttled_as("inherited quota", row, parent.stat().throttled);
    assert_eq!(
        (row.text("verdict"), row.text("limited_by")),
        ("throttled", &*parent.path())
    );
    for bystander in [&parent, &idle]
        .iter()
        .filter_map(|it| report.find(&it.path()))
    {
        let (throttled, waited) = (
            bystander.number("throttle.seconds"),
            bystander.number("wait.seconds"),
        );
        assert!(throttled <= waited * 1.01, "{bystander:#?}");
    }
}

/// The light sibling often does not run between two episodes. `sched_switch` alone then sees them
/// as one, with the right total.
#[test]
fn episodes_back_to_back() {
    let stage = stage();
    let parent = stage.child("parent").with_quota(ms(10), ms(100));
    let (heavy, light) = (
        parent.child("heavy").with_weight(1000),
        parent.child("light"),
    );
    let loads = [&heavy, &light].map(|cgroup| Load::spin(1).on_cpus(&[0]).parked_in(cgroup));
    let report = profile(&[&loads[0], &loads[1]]);

    let (heavy, light) = (report.row(&heavy), report.row(&light));
    let waited = light.number("wait.seconds");
    assert_within(
        0.02,
        "back to back, wait",
        waited,
        loads[1].schedstat().wait.as_secs_f64(),
    );
    assert_within(
        0.05,
        "back to back, cause",
        cause(light, "throttled"),
        light.number("throttle.seconds"),
    );
    let counted = light.number("throttle.count") / heavy.number("throttle.count");
    println!(
        "measured: back to back, episodes told apart: {:.0}%",
        counted * 100.0
    );
    if report.json["nodes"][0]["hooks"] != "tracepoint" {
        assert!(counted > 0.75, "{light:#?}");
    }
}
