//! A culprit that the fair scheduler has no say over. Guests lack `chrt`, so this runs on the host.

use std::process::Command;
use std::thread::sleep;

use pipe_tests::{Load, Profile, wait_until};

use super::*;
use crate::stage::ms;

/// moby#31411. It ignores weights and quotas.
#[test]
fn a_real_time_culprit_is_moved_or_loses_its_policy() {
    let stage = Stage::new("real-time", RUN);
    let (web, audio) = (stage.root.child("web"), stage.root.child("audio"));
    for cgroup in [&stage.root, &audio] {
        let budget = cgroup.dir().join("cpu.rt_runtime_us");
        // Only some kernels have it. A removed cgroup gives its budget back a little later.
        wait_until("a real-time budget", || {
            !budget.exists() || std::fs::write(&budget, "800000").is_ok()
        });
    }
    let victim = Load::spin(1).on_cpus(&[1]).started_in(&web);
    let culprit = Load::duty_cycle(ms(6), ms(4))
        .on_cpus(&[1])
        .started_in(&audio);
    let pid = culprit.pid().to_string();
    succeed(Command::new("chrt").args(["-f", "-p", "1", &pid]));
    let wait_ratio = || {
        let start = victim.schedstat();
        sleep(RUN);
        (victim.schedstat() - start).wait_ratio()
    };
    let profile = Profile::start(&[]);
    let was = wait_ratio();
    let report = profile.finish();

    let row = report.row(&web);
    assert_says(row, "real-time");
    let action = first_action(row);
    assert!(
        ["policy", "move", "cpus"].contains(&&*action.kind),
        "{action:#?}"
    );
    for kind in ["limit", "weight", "idle"] {
        assert_no_action_of_kind(row, kind);
    }
    // Only a command that names one of this test's processes is run.
    let pids = [pid, victim.pid().to_string()];
    let is_ours = |line: &&str| {
        line.split(' ')
            .any(|word| pids.iter().any(|pid| pid == word))
    };
    let command = action.command.as_deref().filter(is_ours);
    succeed(Command::new("sh").args(["-c", command.unwrap_or_else(|| panic!("{action:#?}"))]));
    action.take(&stage.root).unwrap();
    assert_gained_as_promised(&action, was, wait_ratio());
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}
