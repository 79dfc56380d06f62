//! Which waits count, and whose they are.

use std::thread::sleep;
use std::time::Instant;

use pipe_tests::{Load, Profile, assert_within, wait_until};

use crate::scene::{
    RUN, assert_counts_short_lived, assert_culprits_add_up, ms, profile, profile_unchecked,
    schedstat, stage,
};

#[test]
fn pinned_hogs() {
    let stage = stage();
    let cgroups = ["a", "b"].map(|name| stage.child(name));
    let loads = cgroups
        .each_ref()
        .map(|cgroup| Load::spin(2).on_cpus(&[0]).parked_in(cgroup));
    let report = profile(&loads.each_ref());

    for (cgroup, load) in cgroups.iter().zip(&loads) {
        schedstat(report.row(cgroup)).assert_agrees("pinned hogs", load.schedstat());
    }
}

#[test]
fn threads_that_have_exited_still_count() {
    let stage = stage();
    let cgroup = stage.child("short-lived");
    let load = Load::short_lived(ms(1)).threads(6).parked_in(&cgroup);
    assert_counts_short_lived("exited threads", &load);
}

/// From 6.12, a thread that has had more than its share stays on the queue when it falls asleep.
/// If it is migrated then, `schedstat` counts its whole sleep as waiting.
#[test]
fn a_sleeper_that_is_migrated_has_not_waited() {
    let (stage, nap) = (stage(), ms(600));
    let cgroup = stage.child("shared");
    let hogs = [0, 1].map(|cpu| Load::spin(1).on_cpus(&[cpu]).parked_in(&cgroup));
    let sleepers = Load::duty_cycle(ms(6), nap).threads(8).parked_in(&cgroup);
    let report = profile_unchecked(&[&hogs[0], &hogs[1], &sleepers], || {
        let start = Instant::now();
        for turn in (0..).take_while(|_| start.elapsed() < RUN) {
            sleepers.pin(&[turn % 2]);
        }
    });

    let row = report.row(&cgroup);
    let kernel = hogs
        .iter()
        .chain([&sleepers])
        .map(|load| load.schedstat().wait.as_secs_f64());
    let (waited, kernel) = (row.number("wait.seconds"), kernel.sum::<f64>());
    println!("measured: migrated sleepers: {waited:.2} s, where schedstat has {kernel:.2} s");
    assert!(
        row.number("wait.max_seconds") < nap.as_secs_f64() / 2.0,
        "{row:#?}"
    );
}

#[test]
fn a_thread_that_is_still_starving_at_the_end_is_reported() {
    let stage = stage();
    let (victim, bully) = (
        stage.child("victim").with_weight(1),
        stage.child("bully").with_weight(10_000),
    );
    let starving = Load::spin(1).on_cpus(&[0]).parked_in(&victim);
    let hog = Load::spin(1).on_cpus(&[0]).started_in(&bully);
    starving.start();
    sleep(ms(500));

    let profile = Profile::start(&[]);
    sleep(RUN);
    let report = profile.finish();
    drop(hog);

    let row = report.row(&victim);
    let duration = report.json["duration_seconds"].as_f64().unwrap();
    assert_within(0.05, "starving", row.number("wait.seconds"), duration);
    assert_culprits_add_up(row);
    assert_eq!(row.text("verdict"), "neighbor");
    assert_eq!(row.culprits().next().unwrap().text("cgroup"), bully.path());
}

#[test]
fn a_thread_that_is_still_frozen_at_the_end_is_reported() {
    let stage = stage();
    let frozen = stage.child("frozen").with_quota(ms(1), ms(1000));
    let _load = Load::spin(1).on_cpus(&[0]).started_in(&frozen);
    sleep(ms(100));

    let profile = Profile::start(&[]);
    sleep(ms(1500));
    let report = profile.finish();
    frozen.remove_limit();

    let row = report.row(&frozen);
    let duration = report.json["duration_seconds"].as_f64().unwrap();
    assert_within(
        0.1,
        "frozen",
        row.number("wait.by_cause.throttled"),
        duration,
    );
    assert_eq!(row.text("verdict"), "throttled");
}

#[test]
fn any_number_of_starving_threads_is_reported() {
    let stage = stage();
    let crowd = stage.child("crowd").with_weight(1);
    let starving = Load::spin(300).on_cpus(&[0]).started_in(&crowd);
    wait_until("every thread to be runnable", || {
        starving.threads().iter().all(|it| it.state == 'R')
    });
    let hog = Load::spin(1)
        .on_cpus(&[0])
        .started_in(&stage.child("bully").with_weight(10_000));

    let profile = Profile::start(&[]);
    sleep(RUN);
    let report = profile.finish();
    drop(hog);

    let duration = report.json["duration_seconds"].as_f64().unwrap();
    assert_within(
        0.05,
        "300 starving",
        report.row(&crowd).number("wait.seconds"),
        300.0 * duration,
    );
}
