//! A cgroup mount that shows less than the whole host.

use std::process::Command;
use std::time::Duration;

use pipe_tests::{Cgroup, Load, Profile, binary};

#[test]
fn one_that_shows_only_the_agents_own_cgroup_is_an_error() {
    let own = Cgroup::scratch().child("agent");
    let inside = r#"echo $$ > "$1/cgroup.procs" && exec "$0" profile --cgroup-root "$1""#;
    let mut command = Command::new("sh");
    let output = command
        .args(["-c", inside])
        .arg(binary("pipe-agent"))
        .arg(own.dir())
        .output()
        .unwrap();

    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), error.lines().count()),
        (Some(1), 1),
        "{error}"
    );
    assert!(
        error.contains("only the agent's own cgroup") && error.contains("--cgroup-root"),
        "{error}"
    );
}

/// As on a node that is itself a container.
#[test]
fn one_that_shows_a_subtree_sums_the_rest_in_other() {
    let scratch = Cgroup::scratch();
    let (node, outside) = (scratch.child("node"), scratch.child("outside"));
    let loads =
        [&node.child("inside"), &outside].map(|it| Load::spin(1).on_cpus(&[0]).parked_in(it));
    let profile = Profile::start(&["--cgroup-root", node.dir().to_str().unwrap()]);
    Load::run_all_for(&loads, Duration::from_secs(2));
    let report = profile.finish();

    let paths: Vec<_> = report.rows().map(|row| row.text("cgroup")).collect();
    assert!(paths.len() == 2 && paths.contains(&"/inside"), "{paths:?}");
    let other = report.find("other").unwrap().number("cpu_seconds");
    assert!(other >= loads[1].schedstat().cpu.as_secs_f64() * 0.99);
}
