//! What cannot work ends in one clear error.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use pipe_tests::{Background, agent, binary};

#[track_caller]
fn assert_fails(command: &mut Command, words: &[&str]) {
    let run = Background::spawn(command).wait();
    assert_eq!((run.status.code(), &*run.stdout), (Some(1), ""), "{run:?}");
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    assert!(run.stderr.starts_with("error: "), "{}", run.stderr);
    for word in words {
        assert!(run.stderr.contains(word), "no {word} in {}", run.stderr);
    }
}

#[test]
fn wrong_usage_names_the_flag_and_exits_with_2() {
    for (command, flag) in [
        ("profile", "--no-such-flag"),
        ("profile", "--duration=soon"),
        ("profile", "--duration=0s"),
        ("profile", "--output=yaml"),
        ("profile", "--what-if=0.5,lots"),
        ("profile", "--what-if=-1"),
        ("profile", "--what-if=NaN"),
        ("profile", "--hooks=magic"),
        ("profile", "--event-threshold=5"),
        ("serve", "--listen=19473"),
        ("serve", "--max-cgroups=0"),
        ("serve", "--max-cgroups=99999"),
        ("serve", "--ring-buffer-size=0"),
    ] {
        let run = Background::spawn(&mut agent(&[command, flag])).wait();
        assert_eq!((run.status.code(), &*run.stdout), (Some(2), ""), "{run:?}");
        let name = flag.split('=').next().unwrap();
        assert!(run.stderr.contains(name), "{run:?}");
    }
}

#[test]
fn a_taken_port() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let mut serve = agent(&["serve", "--listen", &address]);
    assert_fails(&mut serve, &[&address, "in use", "--listen"]);
}

#[test]
fn no_privileges() {
    // By descriptor, since the build may be in a folder that only its owner can enter.
    let program = File::open(binary("pipe-agent")).unwrap();
    for args in [
        &["profile"][..],
        &["serve", "--listen=127.0.0.1:0"],
        &["demo"],
    ] {
        let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        assert_fails(command.args(args).uid(65534).gid(65534), &["root"]);
    }
}

/// Each limit makes another step fail first, until one is enough.
#[test]
fn too_few_open_files() {
    let enough = (12..=64).step_by(4).find(|limit| {
        let script = format!(r#"ulimit -n {limit} && exec "$0" profile --duration=10ms"#);
        let mut profile = Command::new("sh");
        let run = Background::spawn(profile.args(["-c", &script]).arg(binary("pipe-agent"))).wait();
        let names_it = run.stderr.contains(&format!("limit of {limit} open files"));
        assert!(run.status.success() || names_it, "{limit}: {run:?}");
        run.status.success()
    });
    assert!(enough.is_some_and(|limit| limit > 12));
}

#[test]
fn missing_or_damaged_btf() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("vmlinux");
    let words = ["BTF", path.to_str().unwrap()];
    assert_fails(agent(&["profile"]).env("PIPE_BTF", &path), &words);
    fs::write(&path, "not type information").unwrap();
    assert_fails(agent(&["profile", "--btf"]).arg(&path), &words);
}

#[test]
fn no_cgroup_mount() {
    let empty = tempfile::tempdir().unwrap();
    let mut profile = agent(&["profile", "--cgroup-root"]);
    assert_fails(profile.arg(empty.path()), &["--cgroup-root"]);
}

#[test]
fn an_output_file_that_cannot_be_written_fails_before_the_measuring() {
    let mut profile = agent(&["profile", "--duration=1h", "--output-file=/no/such/dir"]);
    assert_fails(&mut profile, &["/no/such/dir"]);
}

#[test]
fn a_command_that_does_not_exist() {
    let mut profile = agent(&["profile", "--", "/no/such/program"]);
    assert_fails(&mut profile, &["cannot run /no/such/program"]);
}
