//! Two CPUs that are the halves of one core.

use pipe_tests::{Load, Profile, Report, agent};
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::{CoreSchedulingScope, create_core_scheduling_cookie};

use crate::scene::{RUN, cause, schedstat, stage};

const WARNING: &str = "core scheduling is in use";

#[test]
fn core_scheduling_is_named_and_the_totals_hold() {
    let stage = stage();
    let cgroups = ["a", "b"].map(|name| stage.child(name));
    let loads = [0, 1].map(|cpu| Load::spin(1).on_cpus(&[cpu]).parked_in(&cgroups[cpu]));
    // With a cookie, this load may not share the core with the other.
    let pid = Pid::from_raw(loads[0].pid().cast_signed()).unwrap();
    match create_core_scheduling_cookie(pid, CoreSchedulingScope::ThreadGroup) {
        Err(Errno::INVAL) => return println!("measured: this kernel has no core scheduling"),
        outcome => outcome.unwrap(),
    }

    let profile = Profile::start(&[]);
    assert!(profile.process.stderr().contains(WARNING));
    Load::run_all_for(&loads, RUN);
    let run = profile.end();
    assert!(run.stderr.lines().last().unwrap().contains(WARNING));
    let report = Report::parse(&run.stdout);
    for load in &loads {
        let row = report.row(load.cgroup());
        schedstat(row).assert_agrees("core scheduling", load.schedstat());
        let share = cause(row, "wakeup") / row.number("wait.seconds");
        println!("measured: share of wakeup: {:.1}%", share * 100.0);
    }

    let doctor = agent(&["doctor"]).output().unwrap();
    assert!(String::from_utf8_lossy(&doctor.stdout).contains(WARNING));
}
