//! Loads that make and destroy cgroups and processes as fast as a node ever does.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use crate::{Background, Cgroup, Load, Plan, Schedstat};

const LOADS: usize = 16;
const LIFETIME: Duration = Duration::from_millis(50);

/// Makes `count` children of `parent`. Each lives for about 50 ms with a busy thread in it, and
/// every other one has a quota that leaves it throttled when it is removed. Returns those threads'
/// summed counters; they run nowhere but below `parent`.
pub fn churn_cgroups(parent: &Cgroup, count: usize) -> Schedstat {
    let limit_some = |serial: usize, cgroup: &Cgroup| {
        if serial.is_multiple_of(2) {
            cgroup.set_limit(0.01);
        }
    };
    rotate(
        parent,
        &vec![Load::spin(1); LOADS],
        LIFETIME,
        count,
        limit_some,
    )
}

/// The same for `rate` jobs a second that each wake a few times in their `lifetime`.
pub fn job_stream(parent: &Cgroup, rate: usize, lifetime: Duration, count: usize) -> Schedstat {
    let job = Load::duty_cycle(Duration::from_micros(20), lifetime / 3);
    let at_once = (rate as f64 * lifetime.as_secs_f64()) as usize;
    rotate(parent, &vec![job; at_once], lifetime, count, |_, _| {})
}

/// Moves the loads in turn into a new cgroup, and removes the one that each leaves.
fn rotate(
    parent: &Cgroup,
    plans: &[Plan],
    lifetime: Duration,
    count: usize,
    prepare: impl Fn(usize, &Cgroup),
) -> Schedstat {
    let home = parent.child("home");
    let loads: Vec<_> = plans.iter().map(|plan| plan.parked_in(&home)).collect();
    let mut current: Vec<_> = loads.iter().map(|_| home.clone()).collect();
    loads.iter().for_each(Load::start);
    let start = Instant::now();
    for serial in 0..count {
        let cgroup = parent.child(format!("brief-{serial}"));
        prepare(serial, &cgroup);
        cgroup.adopt(loads[serial % loads.len()].pid());
        current[serial % loads.len()] = cgroup;
        let due = start + lifetime.mul_f64(serial as f64 / loads.len() as f64);
        thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    Load::park_all(&loads);
    loads.into_iter().map(Load::end).sum()
}

/// Forks `count` processes in the cgroup, a hundred at a time, each of which exits at once.
pub fn fork_storm(cgroup: &Cgroup, count: usize) {
    let script = r#"
        echo $$ > "$1/cgroup.procs" || exit
        forks=0
        while [ $forks -lt "$2" ]; do
            : &
            forks=$((forks + 1))
            [ $((forks % 100)) -ne 0 ] || wait
        done
        wait
    "#;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script, "storm"])
        .arg(cgroup.dir())
        .arg(count.to_string());
    let run = Background::spawn(&mut shell).wait();
    assert!(
        run.status.success(),
        "the fork storm failed: {}",
        run.stderr
    );
}
