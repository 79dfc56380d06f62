//! `demo` shows its three experiments and leaves nothing behind.

use std::fs;
use std::path::PathBuf;

use pipe_tests::{Background, Hierarchy, Signal, agent, wait_for, wait_until};

fn cgroup_of(demo: &Background) -> PathBuf {
    let name = format!("pipe-demo-{}", demo.pid());
    Hierarchy::get().mount.join(name)
}

/// Returns once a service is in its cgroup.
fn under_way() -> (Background, PathBuf, PathBuf) {
    let mut demo = Background::spawn(&mut agent(&["demo", "--duration=1h"]));
    let cgroup = cgroup_of(&demo);
    let service = wait_for("a service", || {
        demo.assert_running();
        let pids = fs::read_to_string(cgroup.join("equal-b/cgroup.procs")).ok()?;
        Some(format!("/proc/{}", pids.lines().next()?))
    });
    (demo, cgroup, service.into())
}

#[test]
fn it_runs_three_experiments_and_clears_up_after_a_killed_one() {
    let (killed, leftover, _) = under_way();
    killed.signal(Signal::KILL);
    killed.wait();
    wait_until("its services to end", || {
        let pids = |name| fs::read_to_string(leftover.join(name).join("cgroup.procs"));
        ["equal-a", "equal-b"].map(|name| pids(name).unwrap_or_default()) == ["", ""]
    });

    let mut demo = Background::spawn(&mut agent(&["demo", "--duration=1s"]));
    let cgroup = cgroup_of(&demo);
    // Or on a busy machine the limited service might never get as much as its limit.
    let weights = [("cpu.shares", "102400"), ("cpu.weight", "10000")];
    let (file, weight) = weights[usize::from(Hierarchy::get().version == 2)];
    let limited = cgroup.join("limited");
    wait_until("the last experiment", || {
        demo.assert_running();
        limited.exists()
    });
    fs::write(cgroup.join(file), weight).unwrap();
    let run = demo.wait();
    assert!(run.status.success(), "{run:?}");
    assert!(!cgroup.exists() && !leftover.exists());

    let cells = |service: &str| -> Vec<_> {
        let row = run.stdout.lines().find(|line| line.starts_with(service));
        row.expect(service).split_whitespace().collect()
    };
    for service in ["equal-a", "equal-b", "full-shares", "half-shares"] {
        assert_eq!((cells(service)[1], cells(service)[7]), ("neighbor", "0"));
    }
    assert_eq!(cells("limited")[1], "throttled", "{}", run.stdout);
}

#[test]
fn ctrl_c_and_a_lost_terminal_remove_the_cgroups() {
    for signal in [Signal::INT, Signal::HUP] {
        let (demo, cgroup, service) = under_way();
        demo.signal(signal);
        let run = demo.wait();
        assert!(run.status.success(), "{run:?}");
        assert!(!cgroup.exists() && !service.exists());
    }
}
