//! A kernel in lockdown.

use pipe_tests::agent;

#[test]
fn is_one_message_with_its_remedy() {
    std::fs::write("/sys/kernel/security/lockdown", "confidentiality").unwrap();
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
