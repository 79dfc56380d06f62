//! Who caused a wait.

use std::thread::sleep;
use std::time::{Duration, Instant};

use pipe_tests::{Kubelet, Load, Profile};

use crate::scene::{RUN, ms, profile, profile_during, stage};

#[track_caller]
fn assert_shares(what: &str, blame: &[f64], truth: &[f64], points: f64) {
    let percent = |all: &[f64]| {
        let sum: f64 = all.iter().sum();
        all.iter()
            .map(|part| 100.0 * part / sum)
            .collect::<Vec<_>>()
    };
    let (blame, truth) = (percent(blame), percent(truth));
    println!("measured: {what}: blamed {blame:.1?}% against {truth:.1?}%");
    assert!(
        blame
            .iter()
            .zip(&truth)
            .all(|(a, b)| (a - b).abs() <= points)
    );
}

#[test]
fn blame_follows_the_time_held() {
    let stage = stage();
    let victim = stage.child("victim");
    let neighbors = [
        stage.child("triple").with_weight(300),
        stage.child("equal"),
        stage.child("brief"),
    ];
    let elsewhere = stage.child("elsewhere").with_weight(1000);
    let brief = Load::duty_cycle(Duration::from_micros(20), Duration::from_micros(100));
    let loads = [
        Load::spin(1).on_cpus(&[0]).parked_in(&neighbors[0]),
        Load::spin(1).on_cpus(&[0]).parked_in(&neighbors[1]),
        brief.on_cpus(&[0]).parked_in(&neighbors[2]),
        Load::spin(1).on_cpus(&[0]).parked_in(&victim),
        Load::spin(1).on_cpus(&[1]).parked_in(&elsewhere),
    ];
    let report = profile_during(&loads.each_ref(), || sleep(2 * RUN));

    let row = report.row(&victim);
    let used = [0, 1, 2].map(|index| loads[index].schedstat().cpu.as_secs_f64());
    assert_shares(
        "three neighbors",
        &neighbors.each_ref().map(|it| row.blame(it)),
        &used,
        5.0,
    );
    assert!(row.blame(&elsewhere) < 0.01 * row.number("wait.by_cause.neighbor"));
}

/// Waits that are not events are pooled, and blamed on one random instant of the pool.
#[test]
fn blame_for_short_waits_is_right_on_average() {
    let stage = stage();
    let victim = stage.child("victim").with_weight(1);
    let neighbors = ["long", "short"].map(|name| stage.child(name));
    let pair = Load::ping_pong(&victim, &victim, &[0]);
    let micros = Duration::from_micros;
    let loads = [
        Load::duty_cycle(micros(300), micros(1700))
            .on_cpus(&[0])
            .parked_in(&neighbors[0]),
        Load::duty_cycle(micros(50), micros(500))
            .on_cpus(&[0])
            .parked_in(&neighbors[1]),
    ];
    let profile = Profile::start(&["--event-threshold=1h"]);
    Load::run_all_for(pair.iter().chain(&loads), 2 * RUN);
    let report = profile.finish();

    let blame = neighbors.each_ref().map(|it| report.row(&victim).blame(it));
    let used = loads
        .each_ref()
        .map(|load| load.schedstat().cpu.as_secs_f64());
    assert_shares("short waits", &blame, &used, 5.0);
}

#[test]
fn a_moved_victim_blames_each_cpu_for_its_time_there() {
    let stage = stage();
    let victim = stage.child("victim").with_weight(1);
    let hogs = ["on-0", "on-1"].map(|name| stage.child(name).with_weight(10_000));
    let loads = [0, 1].map(|cpu| Load::spin(1).on_cpus(&[cpu]).parked_in(&hogs[cpu]));
    let moved = Load::spin(1).on_cpus(&[0]).parked_in(&victim);

    // A move adds the wait so far to `schedstat`, which so tells where it passed. So does a
    // run, but the victim hardly gets one, however late this thread reads the counter.
    let (mut waited_on, mut before) = ([0.0; 2], Duration::ZERO);
    let report = profile_during(&[&loads[0], &loads[1], &moved], || {
        let start = Instant::now();
        while start.elapsed() < RUN {
            for (cpu, stay) in [(0, ms(60)), (1, ms(10))] {
                sleep(stay);
                moved.pin(&[1 - cpu]);
                let total = moved.schedstat().wait;
                waited_on[cpu] += (total - before).as_secs_f64();
                before = total;
            }
        }
    });
    waited_on[0] += (moved.schedstat().wait - before).as_secs_f64();

    let blame = hogs.each_ref().map(|hog| report.row(&victim).blame(hog));
    // Other processes may have had more of one CPU than of the other.
    let truth = [0, 1].map(|cpu| waited_on[cpu] * loads[cpu].schedstat().cpu.as_secs_f64());
    assert_shares("a moved victim", &blame, &truth, 10.0);
}

#[test]
fn a_host_service_that_outweighs_a_pod_is_the_culprit() {
    let stage = stage();
    let kubelet = Kubelet::under(&stage);
    let pod = kubelet.pod("cart-0");
    let container = pod.container();
    let service = stage
        .child("system.slice")
        .with_weight(400)
        .child("backup.service");
    let loads = [&container.cgroup, &service].map(|it| Load::spin(1).on_cpus(&[0]).parked_in(it));
    let profile = Profile::start(&[&kubelet.log_root()]);
    Load::run_all_for(&loads, RUN);
    let report = profile.finish();

    let row = report.row(&container.cgroup);
    assert_eq!(
        (row.text("pod"), row.text("verdict")),
        ("cart-0", "neighbor")
    );
    assert_eq!(
        row.culprits().next().unwrap().text("cgroup"),
        service.path()
    );
}

#[test]
fn more_neighbors_than_the_kernel_keeps_apart_are_all_blamed() {
    let stage = stage();
    let cgroups: Vec<_> = (0..48)
        .map(|index| stage.child(index.to_string()))
        .collect();
    let loads: Vec<_> = cgroups
        .iter()
        .map(|it| Load::spin(1).on_cpus(&[0]).parked_in(it))
        .collect();
    let report = profile(&loads.iter().collect::<Vec<_>>());

    let caused = |half: &[_]| {
        half.iter()
            .map(|it| report.row(it).number("caused_wait_seconds"))
            .sum()
    };
    let used = |half: &[Load]| {
        half.iter()
            .map(|load| load.schedstat().cpu.as_secs_f64())
            .sum()
    };
    let (blame, truth) = (
        [caused(&cgroups[..16]), caused(&cgroups[16..])],
        [used(&loads[..16]), used(&loads[16..])],
    );
    assert_shares("48 neighbors", &blame, &truth, 5.0);
}
