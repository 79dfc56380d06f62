//! What most tests here do: profile some loads from start to rest, and compare.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use pipe_tests::{Cgroup, Load, Profile, Report, Row, Schedstat, assert_within, wait_until};

pub const RUN: Duration = Duration::from_secs(3);

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A parent whose children outweigh whatever else the machine is doing.
pub fn stage() -> Cgroup {
    Cgroup::scratch().with_weight(10_000)
}

/// Profiles parked loads for [`RUN`].
pub fn profile(loads: &[&Load]) -> Report {
    profile_during(loads, || sleep(RUN))
}

/// Profiles parked loads while `action` runs. In each of their cgroups, the causes must add up to
/// the waiting that the kernel counted.
pub fn profile_during(loads: &[&Load], action: impl FnOnce()) -> Report {
    let before: Vec<_> = loads.iter().map(|load| load.schedstat()).collect();
    let report = profile_unchecked(loads, action);
    let mut kernel = BTreeMap::<_, Duration>::new();
    for (load, before) in loads.iter().zip(before) {
        *kernel.entry(load.cgroup().path()).or_default() += (load.schedstat() - before).wait;
    }
    for (path, kernel) in kernel {
        assert_causes_add_up(&path, report.find(&path), kernel);
    }
    report
}

/// For where `schedstat` itself is wrong. Starts the loads after attaching, and parks them before
/// the end, so that no wait lies across either edge of the run.
pub fn profile_unchecked(loads: &[&Load], action: impl FnOnce()) -> Report {
    let profile = Profile::start(&[]);
    loads.iter().for_each(|load| load.start());
    action();
    Load::park_all(loads.iter().copied());
    let report = profile.finish();
    report.rows().for_each(assert_culprits_add_up);
    report
}

/// Within 1%, or a millisecond for a cgroup that hardly waited. One that never ran has no row.
fn assert_causes_add_up(path: &str, row: Option<Row>, kernel: Duration) {
    let causes = ["throttled", "self", "neighbor", "wakeup"];
    let causes = causes.map(|name| row.map_or(0.0, |row| cause(row, name)));
    let (sum, kernel) = (causes.iter().sum::<f64>(), kernel.as_secs_f64());
    assert!(
        (sum - kernel).abs() <= (kernel * 0.01).max(0.001),
        "the causes of {path} are {causes:?}, but its threads waited {kernel} s"
    );
}

#[track_caller]
pub fn assert_culprits_add_up(row: Row) {
    let blamed: f64 = row.culprits().map(|it| it.number("seconds")).sum();
    let waited = cause(row, "neighbor");
    assert!((blamed - waited).abs() <= waited * 0.001 + 1e-6, "{row:#?}");
}

pub fn cause(row: Row, name: &str) -> f64 {
    row.number(&format!("wait.by_cause.{name}"))
}

/// A cause's share of the waiting, leaving out what processes outside the stage caused.
pub fn share_of(row: Row, name: &str, stage: &Cgroup) -> f64 {
    let inside = format!("{}/", stage.path());
    let foreign = row
        .culprits()
        .filter(|culprit| !culprit.text("cgroup").starts_with(&inside));
    let foreign: f64 = foreign.map(|culprit| culprit.number("seconds")).sum();
    let own = cause(row, name) - if name == "neighbor" { foreign } else { 0.0 };
    let share = own / (row.number("wait.seconds") - foreign);
    println!("measured: share of {name}: {:.1}%", share * 100.0);
    share
}

pub fn schedstat(row: Row) -> Schedstat {
    Schedstat {
        cpu: Duration::from_secs_f64(row.number("cpu_seconds")),
        wait: Duration::from_secs_f64(row.number("wait.seconds")),
        count: row.number("wait.count") as u64,
    }
}

#[track_caller]
pub fn assert_throttled_as(what: &str, row: Row, kernel: Duration) {
    let what = format!("{what}, throttled");
    assert_within(
        0.01,
        &what,
        row.number("throttle.seconds"),
        kernel.as_secs_f64(),
    );
}

/// Profiles a short-lived load for [`RUN`], and on a slow machine until a hundred have ended.
#[track_caller]
pub fn assert_counts_short_lived(what: &str, load: &Load) {
    let report = profile_during(&[load], || {
        sleep(RUN);
        wait_until("a hundred threads to end", || load.ended_threads() >= 100);
    });
    let row = report.row(load.cgroup());
    schedstat(row).assert_agrees(what, load.schedstat());
    assert!(row.number("wait.max_seconds") < RUN.as_secs_f64());
}

/// Moves loads from one CPU to the other and back, in opposite phases, for [`RUN`].
pub fn shuffle(loads: &[&Load], every: Duration) {
    let start = std::time::Instant::now();
    for turn in (0..).take_while(|_| start.elapsed() < RUN) {
        for (index, load) in loads.iter().enumerate() {
            load.pin(&[(turn + index / 2) % 2]);
        }
        sleep(every);
    }
}
