//! Which thread spent a quota, wake-up delays, and what `serve` attaches for whom.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use pipe_tests::{
    Cgroup, Load, Profile, Report, Server, assert_within, free_port, http_get, started_in,
    wait_until,
};

use crate::kernel_objects::held_by;
use crate::recordings::{FIXTURE, report};

const RUN: Duration = Duration::from_secs(3);

#[test]
fn the_job_that_spent_the_quota_is_named_beside_the_server_that_waited() {
    let app = Cgroup::scratch().child("app").with_limit(0.3);
    let server = Load::duty_cycle(Duration::from_micros(300), Duration::from_millis(10));
    let _server = server.named("nginx").started_in(&app);
    let _job = started_in(&app, "gzip < /dev/urandom > /dev/null");
    let recording = tempfile::NamedTempFile::new().unwrap();
    let profile = Profile::start(&[&format!("--record={}", recording.path().display())]);
    sleep(RUN);
    let run = profile.finish();

    let row = run.row(&app);
    let names = Vec::from_iter(row.threads().map(|it| it.text("process")));
    assert_eq!(names, ["gzip", "nginx"]);
    assert!(
        row.text("advice").contains("; gzip spent 9"),
        "{}",
        row["advice"]
    );
    let table = report(&recording, &["--cgroup", &app.path()]).stdout;
    assert!(
        table.contains("  threads   gzip ") && table.contains(" nginx  ran "),
        "{table}"
    );
}

#[test]
fn a_file_that_predates_threads_says_so() {
    let json = Report::parse(&report(FIXTURE, &["-o=json"]).stdout);
    assert!(
        json.rows()
            .all(|it| it["wakeup_delay"].is_null() && it["threads"] == serde_json::json!([]))
    );
    assert!(
        report(FIXTURE, &[])
            .stdout
            .contains("These samples name no threads")
    );
}

#[test]
fn serve_attaches_more_only_while_somebody_asks_and_keeps_it_out_of_its_metrics() {
    let app = Cgroup::scratch().child("app");
    let work = Load::duty_cycle(Duration::from_millis(3), Duration::from_millis(3));
    let _load = work.named("secret-name").started_in(&app);
    let port = free_port();
    let server = Server::start(&[&format!("--stream-port={port}"), "--allow-stacks"]);
    let programs = || held_by(server.process.pid(), "prog_id");
    let at_rest = programs();

    let url = format!("http://127.0.0.1:{port}/api/v1/stream?duration=2s&stacks=true");
    let mut answer = ureq::get(url).config().proxy(None).build().call().unwrap();
    wait_until("more programs", || programs().len() > at_rest.len());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, answer.body_mut().read_to_vec().unwrap()).unwrap();
    wait_until("those programs to go", || programs() == at_rest);

    let run = report(&file, &["-o=json"]);
    let json = Report::parse(&run.stdout);
    let (row, threads) = (json.row(&app), json.row(&app).threads().next().unwrap());
    assert_within(
        0.03,
        "its threads",
        threads.number("cpu_seconds"),
        row.number("cpu_seconds"),
    );
    assert_eq!(run.stderr, "");
    assert!(
        report(&file, &["-o=folded"])
            .stdout
            .contains(";unthrottled;secret-name;")
    );
    let (_, metrics) = server.get("/metrics");
    assert!(
        !metrics.contains("secret-name") && !metrics.contains("pipe_wakeup_delay_seconds_count")
    );
}

#[test]
fn serve_counts_every_wake_up_with_its_flag_and_refuses_stacks_without_theirs() {
    let (app, port) = (Cgroup::scratch().child("app"), free_port());
    let sleeper = Load::sleeper(Duration::from_millis(2)).parked_in(&app);
    let server = Server::start(&[&format!("--stream-port={port}"), "--wakeups"]);
    let sleeps = || {
        let process = procfs::process::Process::new(sleeper.pid().cast_signed());
        process
            .unwrap()
            .status()
            .unwrap()
            .voluntary_ctxt_switches
            .unwrap() as f64
    };
    let before = sleeps();
    sleeper.run_for(Duration::from_secs(1));
    let counted = server
        .fresh_scrape()
        .of(&app, "pipe_wakeup_delay_seconds_count");
    assert_within(0.03, "wake-ups", counted, sleeps() - before);

    let (status, why) = http_get(&format!(
        "http://127.0.0.1:{port}/api/v1/stream?stacks=true"
    ))
    .unwrap();
    assert!(
        status == 403 && why.contains("agent.stacks.enabled=true"),
        "{why}"
    );
}

#[test]
fn docker_and_podman_containers_have_their_names_or_else_their_busiest_process() {
    let (scratch, roots) = (Cgroup::scratch(), tempfile::tempdir().unwrap());
    let [web, db, nameless] = ["a", "b", "c"].map(|it| it.repeat(64));
    let files = [
        (
            format!("containers/{web}/config.v2.json"),
            r#"{"State": {}, "Name": "/web"}"#.to_owned(),
        ),
        (
            "overlay-containers/containers.json".into(),
            format!(r#"[{{"id": "0"}}, {{"id": "{db}", "names": ["db"]}}]"#),
        ),
    ];
    for (path, text) in files {
        let path = roots.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let scopes = [
        format!("docker-{web}"),
        format!("libpod-{db}"),
        format!("docker-{nameless}"),
    ];
    let cgroups = scopes.map(|it| scratch.child(format!("{it}.scope")).with_limit(0.2));
    let _shell = Load::sleeper(Duration::from_hours(1))
        .named("sh")
        .started_in(&cgroups[2]);
    let _loads = cgroups
        .each_ref()
        .map(|it| Load::spin(1).named("server").started_in(it));

    let flags = ["docker", "podman"].map(|it| format!("--{it}-root={}", roots.path().display()));
    let profile = Profile::start(&[&flags[0], &flags[1]]);
    sleep(Duration::from_millis(1200));
    let run = profile.finish();
    let names = cgroups.each_ref().map(|it| run.row(it).text("name"));
    assert_eq!(
        names,
        ["docker:web", "podman:db", "docker:cccccccccccc (server)"]
    );
}
