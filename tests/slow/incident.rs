//! Runs the commands of docs/incident.md, in their order, on a Redis of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use pipe_tests::{Background, Cgroup, Finished, Server, binary, wait_until};

const PAGE: &str = include_str!("../../docs/incident.md");

/// The text of each block of code in this language.
fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let blocks = PAGE.split("```").skip(1).step_by(2);
    blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The range that a report suggests: `--from A --to B`.
fn suggested_range(report: &str) -> &str {
    let (_, rest) = report.split_once("and its advice, add ").expect(report);
    rest.lines().next().unwrap()
}

/// The command of a report's first action.
fn advised_command(report: &str) -> &str {
    let mut lines = report.lines().map(str::trim);
    lines.find(|line| line.starts_with("echo ")).expect(report)
}

#[test]
fn the_walk_leads_from_the_look_back_to_a_checked_fix() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("stream.sock");
    let programs = binary("pipe-agent").with_file_name("");
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let shell = |line: &str| {
        let mut command = Command::new("bash");
        command
            .args(["-eo", "pipefail", "-c", line])
            .current_dir(&dir);
        Background::spawn(
            command
                .env("PATH", &path)
                .env("PIPE_STREAM_SOCKET", &socket),
        )
    };
    let run = |line: &str| {
        let run: Finished = shell(line).wait();
        assert!(run.status.success(), "{line}: {run:?}");
        run.stdout
    };

    let script = dir.path().join("traffic.sh");
    fs::write(
        &script,
        blocks("sh").find(|it| it.starts_with("#!")).unwrap(),
    )
    .unwrap();
    fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
    let cgroup = Cgroup::scratch().child("redis").with_limit(0.25);
    let set_up = |program| {
        blocks("sh")
            .flat_map(str::lines)
            .find(|it| it.contains(program))
            .unwrap()
    };
    let redis = shell(&format!(
        "exec {}",
        set_up("redis-server").trim_end_matches('&')
    ));
    cgroup.adopt(redis.pid());
    wait_until("Redis", || dir.path().join("redis.sock").exists());
    run(set_up("rpush"));

    let _agent = Server::start(&[&format!("--stream-socket={}", socket.display())]);
    sleep(Duration::from_secs(10));
    run("./traffic.sh");
    sleep(Duration::from_secs(10));

    // What the page copies from one report into a later command is copied from this run's.
    let console = String::from_iter(blocks("console"));
    let mut copied = vec![(
        "--cgroup /redis".to_owned(),
        format!("--cgroup {}", cgroup.path()),
    )];
    let mut outputs = Vec::new();
    for line in console.lines().filter_map(|line| line.strip_prefix("$ ")) {
        let line = (copied.iter()).fold(line.to_owned(), |line, (old, new)| line.replace(old, new));
        let output = run(&line);
        println!("$ {line}\n{output}");
        if outputs.is_empty() {
            let [old, new] = [&*console, &output].map(suggested_range);
            let of_baseline = |range: &str| range.replace("--", "--baseline-");
            copied.push((of_baseline(old), of_baseline(new)));
            copied.push((old.to_owned(), new.to_owned()));
            let [old, new] = [&*console, &output].map(advised_command);
            copied.push((old.to_owned(), new.to_owned()));
        }
        outputs.push(output);
    }

    let all = outputs.concat();
    for words in [
        "froze it for up to",
        "a CPU limit",
        "Better: ",
        "PERIODS THROTTLED",
    ] {
        assert!(console.contains(words) && all.contains(words), "{words}");
    }
    assert!(cgroup.limit() > Some(0.25));
    assert!(
        fs::read_to_string(dir.path().join("incident.html"))
            .unwrap()
            .contains("Incidents")
    );
}

/// They need a cluster, so this checks that they get as far as asking for one.
#[test]
fn the_plugin_takes_the_flags_of_the_walk() {
    let dir = tempfile::tempdir().unwrap();
    fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/version-1.pipe"),
        dir.path().join("incident.pipe"),
    )
    .unwrap();
    let lines = blocks("sh").flat_map(str::lines);
    let lines = Vec::from_iter(lines.filter_map(|line| line.strip_prefix("kubectl pipe ")));
    assert!(!lines.is_empty());
    for line in lines {
        // The walk's own times are not in this file.
        let line = line
            .replace("05:05:32", "03:00:10")
            .replace("05:05:39", "03:00:17");
        let mut plugin = Command::new(binary("kubectl-pipe"));
        plugin.args(line.split(' ')).arg("--kubeconfig=absent.yaml");
        let run = Background::spawn(plugin.current_dir(&dir)).wait();
        assert!(
            run.status.code() == Some(1) && run.stderr.contains("absent.yaml"),
            "{line}: {run:?}"
        );
    }
}
