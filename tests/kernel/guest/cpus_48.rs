//! A node with so many CPUs that tables sized for a small one lose totals.

use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

use pipe_tests::{Load, Profile};

use crate::scene::{RUN, assert_throttled_as, ms, schedstat, stage};

const CPUS: usize = 48;
const LOADS: usize = 6;
const THREADS: usize = 8;

/// Each load has this many CPUs at a time, and moves on by as many.
const WIDTH: usize = 2;

#[test]
fn totals_hold_with_migration_and_colliding_thread_ids() {
    assert_eq!(thread::available_parallelism().unwrap().get(), CPUS);
    keep_sleepers_off_the_queues();
    let stage = stage();
    let cgroups = Vec::from_iter((0..LOADS).map(|number| {
        match number % 2 {
            0 => stage
                .child(format!("limited-{number}"))
                .with_quota(ms(10), ms(100)),
            _ => stage.child(format!("free-{number}")),
        }
    }));
    let profile = Profile::start(&[]);

    // Ids that differ by this have the same place in the kernel programs' table.
    const COLLIDING: usize = 1 << 18;
    fs::write("/proc/sys/kernel/pid_max", "4194304").unwrap();
    let loads = Vec::from_iter((1..).zip(&cgroups).map(|(multiple, cgroup)| {
        let last_id = (multiple * COLLIDING).to_string();
        fs::write("/proc/sys/kernel/ns_last_pid", last_id).unwrap();
        // One thread of the host emulates all CPUs, so the load must leave most of them idle.
        let plan = Load::duty_cycle(ms(1), ms(300)).threads(THREADS);
        plan.parked_in(cgroup)
    }));

    loads.iter().for_each(Load::start);
    // The loads move in pairs, which between them visit every CPU.
    let turns = CPUS / WIDTH / (LOADS / 2);
    let start = Instant::now();
    for turn in (0..).take_while(|&turn| turn < turns || start.elapsed() < RUN) {
        for (number, load) in loads.iter().enumerate() {
            let first = (turn + number / 2 * turns) * WIDTH % CPUS;
            load.pin(&Vec::from_iter(first..first + WIDTH));
        }
        thread::sleep(ms(100));
    }
    Load::park_all(&loads);
    cgroups.iter().for_each(|cgroup| cgroup.settle());
    let report = profile.finish();

    for (number, (cgroup, load)) in cgroups.iter().zip(&loads).enumerate() {
        let (what, row) = (format!("load {number}"), report.row(cgroup));
        schedstat(row).assert_agrees(&what, load.schedstat());
        if number % 2 == 0 {
            assert_throttled_as(&what, row, cgroup.stat().throttled);
        }
    }
    let lost = &report.json["nodes"][0]["lost_events_by_reason"];
    let mut reasons = lost.as_object().unwrap().iter();
    assert!(
        reasons.all(|(reason, count)| !reason.starts_with("totals") || count == 0),
        "{lost}"
    );
}

/// Or else `schedstat` is no measure here: from 6.12, a sleeper may stay on its queue, and moving it
/// then counts its sleep as waiting. `waits::a_sleeper_that_is_migrated_has_not_waited` covers that.
fn keep_sleepers_off_the_queues() {
    let mount = ["-t", "debugfs", "none", "/sys/kernel/debug"];
    Command::new("mount").args(mount).status().unwrap();
    let features = "/sys/kernel/debug/sched/features";
    if fs::read_to_string(features).is_ok_and(|it| it.contains(" DELAY_DEQUEUE ")) {
        fs::write(features, "NO_DELAY_DEQUEUE").unwrap();
        println!("measured: with NO_DELAY_DEQUEUE");
    }
}
