//! Waiting against the threads' `schedstat`.

use pipe_tests::{Load, assert_within};

use crate::scene::{ms, profile, profile_during, schedstat, shuffle, stage};

#[test]
fn hogs_that_migrate() {
    let stage = stage();
    let cgroups = ["a", "b", "c", "d"].map(|name| stage.child(name));
    let loads = cgroups
        .each_ref()
        .map(|cgroup| Load::spin(2).parked_in(cgroup));
    let report = profile_during(&loads.each_ref(), || shuffle(&loads.each_ref(), ms(20)));

    let measured = cgroups.iter().map(|cgroup| schedstat(report.row(cgroup)));
    let kernel = loads.iter().map(Load::schedstat).sum();
    measured
        .sum::<pipe_tests::Schedstat>()
        .assert_agrees("migrating hogs", kernel);
}

#[test]
fn two_threads_that_wake_each_other() {
    let stage = stage();
    let cgroups = ["ping", "pong"].map(|name| stage.child(name));
    let loads = Load::ping_pong(&cgroups[0], &cgroups[1], &[0]);
    let report = profile(&loads.each_ref());

    for (cgroup, load) in cgroups.iter().zip(&loads) {
        let (measured, kernel) = (schedstat(report.row(cgroup)), load.schedstat());
        measured.assert_agrees("waking each other", kernel);
        assert_within(
            0.01,
            "waking each other, CPU",
            measured.cpu.as_secs_f64(),
            kernel.cpu.as_secs_f64(),
        );
    }
}
