//! A kernel in lockdown.

use std::process::Command;

use pipe_tests::agent;

#[track_caller]
fn assert_names_lockdown() {
    let output = agent(&["profile"]).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), error.lines().count()),
        (Some(1), 1),
        "{error}"
    );
    assert!(
        error.contains("locked down") && error.contains("lockdown=integrity"),
        "{error}"
    );
}

#[test]
fn is_one_message_with_its_remedy() {
    let lock_down = |mode| std::fs::write("/sys/kernel/security/lockdown", mode).unwrap();
    lock_down("integrity");
    let allowed = agent(&["profile", "--duration=100ms"]).output().unwrap();
    assert!(allowed.status.success(), "{allowed:?}");

    lock_down("confidentiality");
    assert_names_lockdown();

    // As in a pod.
    let unmounted = Command::new("umount").arg("/sys/kernel/security").status();
    assert!(unmounted.unwrap().success());
    assert_names_lockdown();
}
