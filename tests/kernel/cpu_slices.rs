//! CPU used in each 100 ms.

use std::thread::sleep;

use pipe_tests::{Cgroup, Load, Scrape, Server, assert_within};

use crate::scene::{RUN, ms, stage};

/// How many slices used at most this many cores, which must be a bucket's bound.
fn slices_up_to(scrape: &Scrape, cgroup: &Cgroup, cores: &str) -> f64 {
    let labels = [("cgroup", &*cgroup.path()), ("le", cores)];
    scrape
        .value("pipe_cpu_burst_cores_bucket", &labels)
        .expect("no such bucket")
}

#[test]
fn bursts_show_as_bursts_and_add_up() {
    let stage = stage();
    let bursty = stage.child("bursty");
    let load = Load::duty_cycle(ms(200), ms(800))
        .on_cpus(&[1])
        .parked_in(&bursty);
    let server = Server::start(&[]);
    load.run_for(ms(4900));
    server.fresh_scrape();
    let scrape = server.fresh_scrape();

    let used = load.schedstat().cpu.as_secs_f64();
    assert_within(
        0.01,
        "CPU used",
        scrape.of(&bursty, "pipe_cpu_usage_seconds_total"),
        used,
    );
    assert_within(
        0.01,
        "sum of slices",
        scrape.of(&bursty, "pipe_cpu_burst_cores_sum") / 10.0,
        used,
    );

    // Each burst covers two or three slices, of which at least one is full. An average is 0.2.
    let all = slices_up_to(&scrape, &bursty, "+Inf");
    let busy = all - slices_up_to(&scrape, &bursty, "0.5");
    let idle = slices_up_to(&scrape, &bursty, "0.125");
    println!("measured: of {all} slices, {busy} are busy and {idle} idle");
    assert!(busy >= used / 0.2 && idle >= 0.6 * all);
}

/// Nothing preempts a real-time thread, but a kernel may budget its time by cgroup; an ordinary
/// hog with a CPU to itself goes without a switch for nearly as long.
#[test]
fn a_run_without_a_switch_is_counted_as_it_goes() {
    let stage = stage();
    let hog = stage.child("hog");
    let load = Load::spin(1).on_cpus(&[1]).parked_in(&hog);
    let server = Server::start(&[]);
    rustix::thread::sched_setaffinity(
        rustix::process::Pid::from_raw(server.process.pid() as i32),
        &only_cpu_0(),
    )
    .unwrap();
    rustix::thread::sched_setaffinity(None, &only_cpu_0()).unwrap();
    load.start();
    sleep(RUN);

    let before = load.schedstat().cpu.as_secs_f64();
    let scrape = server.fresh_scrape();
    let after = load.schedstat().cpu.as_secs_f64();
    let counted = scrape.of(&hog, "pipe_cpu_usage_seconds_total");
    assert!(
        (before - 0.1..after * 1.01).contains(&counted),
        "{counted}, not {before} to {after}"
    );
    assert_eq!(
        slices_up_to(&scrape, &hog, "2"),
        slices_up_to(&scrape, &hog, "+Inf")
    );
}

fn only_cpu_0() -> rustix::thread::CpuSet {
    let mut set = rustix::thread::CpuSet::new();
    set.set(0);
    set
}
