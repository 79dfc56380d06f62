//! Why a thread waited.

use pipe_tests::{Load, assert_within};

use crate::scene::{assert_throttled_as, cause, ms, profile, share_of, stage};

#[test]
fn four_threads_on_one_cpu_wait_for_themselves() {
    let stage = stage();
    let crowded = stage.child("crowded");
    let report = profile(&[&Load::spin(4).on_cpus(&[0]).parked_in(&crowded)]);

    let row = report.row(&crowded);
    assert!(share_of(row, "self", &stage) >= 0.95);
    assert_eq!(row.text("verdict"), "self");
}

#[test]
fn a_busy_neighbor_is_not_throttling() {
    let stage = stage();
    let (victim, neighbor) = (stage.child("victim"), stage.child("neighbor"));
    let loads = [&victim, &neighbor].map(|cgroup| Load::spin(1).on_cpus(&[0]).parked_in(cgroup));
    let report = profile(&loads.each_ref());

    let row = report.row(&victim);
    assert!(share_of(row, "neighbor", &stage) >= 0.95);
    assert_eq!(
        (cause(row, "throttled"), row.number("throttle.seconds")),
        (0.0, 0.0)
    );
    assert_eq!(row.text("verdict"), "neighbor");
    assert!(row["limit_cores"].is_null());
    assert!(report.row(&neighbor).number("caused_wait_seconds") >= row.blame(&neighbor) * 0.999);
}

#[test]
fn a_limit_beside_a_hog_has_both_causes() {
    let stage = stage();
    let (limited, hog) = (stage.child("limited").with_limit(0.2), stage.child("hog"));
    let loads = [&limited, &hog].map(|cgroup| Load::spin(1).on_cpus(&[0]).parked_in(cgroup));
    let report = profile(&loads.each_ref());

    let (row, throttled) = (report.row(&limited), limited.stat().throttled.as_secs_f64());
    assert_within(
        0.05,
        "limit beside a hog, cause",
        cause(row, "throttled"),
        throttled,
    );
    assert!(
        row.blame(&hog) > 0.05 * row.number("wait.seconds"),
        "{row:#?}"
    );
    assert!(share_of(row, "wakeup", &stage) < 0.01);
}

#[test]
fn bursts_are_throttled_whatever_their_average() {
    let stage = stage();
    let bursty = stage.child("bursty").with_limit(0.3);
    let load = Load::duty_cycle(ms(90), ms(600))
        .on_cpus(&[0])
        .parked_in(&bursty);
    let report = profile(&[&load]);

    let row = report.row(&bursty);
    let cores = row.number("cpu_seconds") / report.json["duration_seconds"].as_f64().unwrap();
    assert!(cores < 0.15, "{row:#?}");
    assert_within(
        0.01,
        "bursts, cause",
        cause(row, "throttled"),
        row.number("throttle.seconds"),
    );
    assert_eq!(row.text("verdict"), "throttled");
}

#[test]
fn the_same_quota_on_parent_and_child_counts_once() {
    let stage = stage();
    let pod = stage.child("pod").with_limit(0.3);
    let container = pod.child("container").with_limit(0.3);
    let load = Load::spin(1).on_cpus(&[0]).parked_in(&container);
    let report = profile(&[&load]);

    let row = report.row(&container);
    match container.throttled_locally() {
        Some(kernel) => assert_throttled_as("the same quota twice", row, kernel),
        // No counter has the figure before 6.6, but a lone thread waits through all of it.
        None => assert_within(
            0.01,
            "the same quota twice",
            row.number("throttle.seconds"),
            cause(row, "throttled"),
        ),
    }
    assert!(row.number("throttle.seconds") <= load.schedstat().wait.as_secs_f64() * 1.01);
    assert_eq!(row.text("limited_by"), container.path());
    assert!(report.find(&pod.path()).is_none());
}

#[test]
fn the_causes_add_up_to_all_that_the_kernel_counted() {
    let stage = stage();
    let (mixed, hog) = (stage.child("mixed").with_limit(0.2), stage.child("hog"));
    let load = Load::spin(20).on_cpus(&[0]).parked_in(&mixed);
    let report = profile(&[&load, &Load::spin(1).on_cpus(&[0]).parked_in(&hog)]);

    let causes =
        ["throttled", "self", "neighbor", "wakeup"].map(|name| cause(report.row(&mixed), name));
    assert!(
        causes[..3].iter().all(|&seconds| seconds > 0.0),
        "{causes:?}"
    );
    assert_within(
        0.001,
        "sum of causes",
        causes.iter().sum(),
        load.schedstat().wait.as_secs_f64(),
    );
}

#[test]
fn throttling_from_before_the_run_is_not_part_of_it() {
    let stage = stage();
    let (freed, hog) = (stage.child("freed").with_limit(0.1), stage.child("hog"));
    let load = Load::spin(1).on_cpus(&[0]).parked_in(&freed);
    load.run_for(ms(1000));
    freed.remove_limit();
    load.pin(&[1]);
    load.run_for(ms(10));

    load.pin(&[0]);
    let _hogs = Load::spin(2).on_cpus(&[0]).started_in(&hog);
    let report = profile(&[&load]);
    assert_eq!(report.row(&freed).number("throttle.count"), 0.0);
}
