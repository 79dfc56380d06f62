//! What most tests here do: profile some loads from start to rest, and compare.

use std::thread::sleep;
use std::time::Duration;

use pipe_tests::{Cgroup, Load, Profile, Report, Row, Schedstat, assert_within};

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

/// Starts the loads after attaching, and parks them before the end, so that no wait lies across
/// either edge of the run.
pub fn profile_during(loads: &[&Load], action: impl FnOnce()) -> Report {
    let profile = Profile::start(&[]);
    loads.iter().for_each(|load| load.start());
    action();
    Load::park_all(loads.iter().copied());
    let report = profile.finish();
    report.rows().for_each(assert_adds_up);
    report
}

#[track_caller]
pub fn assert_adds_up(row: Row) {
    let close = |a: f64, b: f64| (a - b).abs() <= b * 0.001 + 1e-6;
    let causes = ["throttled", "self", "neighbor", "wakeup"].map(|name| cause(row, name));
    assert!(
        close(causes.iter().sum(), row.number("wait.seconds")),
        "{row:#?}"
    );
    let blamed = row
        .culprits()
        .map(|culprit| culprit.number("seconds"))
        .sum();
    assert!(close(blamed, cause(row, "neighbor")), "{row:#?}");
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

/// A thread reports its counters just before it exits, and may wait once more after that. So they
/// are a floor.
#[track_caller]
pub fn assert_counts_short_lived(row: Row, load: &Load) {
    assert!(load.ended_threads() > 80);
    let (measured, reported) = (schedstat(row), load.schedstat());
    println!("measured: exited threads: {measured:?} against at least {reported:?}");
    assert!(
        measured.wait >= reported.wait.mul_f64(0.99) && measured.count * 100 >= reported.count * 99
    );
    assert!(measured.wait <= reported.wait.mul_f64(1.5));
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
