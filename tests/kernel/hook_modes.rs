//! `--hooks auto` takes the best mode that the kernel grants; one asked for by name must be granted.

use std::fs;
use std::process::Output;

use pipe_tests::{Report, Server, agent};
use serde_json::Value;

fn run(arguments: &[&str]) -> Output {
    agent(arguments).env_remove("PIPE_HOOKS").output().unwrap()
}

fn profile(arguments: &[&str]) -> Output {
    run(&[&["profile", "--duration=100ms", "--output=json"], arguments].concat())
}

fn mode(output: &Output) -> String {
    assert!(output.status.success(), "{output:?}");
    let report = Report::parse(str::from_utf8(&output.stdout).unwrap());
    report.json["nodes"][0]["hooks"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// On a slow machine, `auto` starts with the tracepoints, and the better hooks come later.
fn assert_auto_takes(expected: &str, arguments: &[&str]) {
    let server = Server::spawn(agent(&["serve"]).args(arguments).env_remove("PIPE_HOOKS"));
    server.scrape_when(expected, |scrape| {
        scrape
            .value("pipe_agent_info", &[("hooks", expected)])
            .is_some()
    });
}

#[test]
fn auto_doctor_and_each_mode_by_name_agree() {
    let doctor = run(&["doctor", "-o", "json"]);
    assert!(doctor.status.success(), "{doctor:?}");
    let doctor: Value = serde_json::from_slice(&doctor.stdout).unwrap();

    let mut granted = Vec::new();
    for name in ["fentry", "kprobe", "tracepoint"] {
        let check = doctor["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name)
            .unwrap();
        let output = profile(&["--hooks", name]);
        if check["status"] == "ok" {
            granted.push(mode(&output));
            assert_eq!(granted.last().unwrap(), name);
        } else {
            let error = String::from_utf8(output.stderr).unwrap();
            assert_eq!(
                (output.status.code(), error.lines().count()),
                (Some(1), 1),
                "{error}"
            );
            assert!(error.contains(&format!("refused {name} hooks")), "{error}");
            assert!(check["remedy"].is_string());
        }
    }
    assert_auto_takes(&granted[0], &[]);
    assert_eq!(doctor["hooks"], granted[0]);
}

#[test]
fn the_next_mode_takes_over_from_a_renamed_function() {
    let mut btf = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let name = b"\0tg_unthrottle_up\0";
    let at = btf
        .windows(name.len())
        .position(|window| window == name)
        .unwrap();
    btf[at + 1] = b'x';
    let renamed = tempfile::NamedTempFile::new().unwrap();
    fs::write(&renamed, btf).unwrap();

    let has_kprobes = profile(&["--hooks=kprobe"]).status.success();
    let next = if has_kprobes { "kprobe" } else { "tracepoint" };
    assert_auto_takes(next, &["--btf", renamed.path().to_str().unwrap()]);
}
