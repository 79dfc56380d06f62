//! A read that fails is not taken for an answer: the agent keeps what it knew, and heals.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use pipe_tests::{Cgroup, Hierarchy, Kubelet, Load, Plan, Scrape, Server, binary, free_port};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

const NAP: Duration = Duration::from_millis(20);
const ROOMY: f64 = 1.5;
const LIMIT: &str = "pipe_cpu_limit_cores";
const WAITS: &str = "pipe_runqueue_latency_seconds_count";
const NEED_DESCRIPTORS: [&str; 6] = [
    "cgroup_tree",
    "limit",
    "name",
    "settings",
    "kernel",
    "connection",
];

fn errors(scrape: &Scrape, kind: &str) -> f64 {
    let count = scrape.value("pipe_agent_errors_total", &[("kind", kind)]);
    count.expect("every kind is exported from the start")
}

/// `serve` with so few descriptors that it keeps no quota file open.
fn serve_with_64_files(args: &[&str]) -> Server {
    let mut command = Command::new("prlimit");
    command.arg("--nofile=64").arg(binary("pipe-agent"));
    Server::spawn(command.arg("serve").args(args))
}

/// Threads that wait for each other, and use too little to be throttled under [`ROOMY`]. On an idle
/// machine, one that only naps may never wait at all.
fn taking_turns() -> Plan {
    Load::spin(2).on_cpus(&[0])
}

#[test]
fn names_and_limits_outlast_three_seconds_without_descriptors() {
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let web = scratch.child("web").with_limit(ROOMY);
    let load = taking_turns().parked_in(&web);
    let port = free_port();
    let server = serve_with_64_files(&[&kubelet.log_root(), &format!("--stream-port={port}")]);
    // Each of its samples needs a descriptor for the task iterator.
    let _reader = ask(([127, 0, 0, 1], port).into(), "/api/v1/stream");
    load.start();
    assert_eq!(errors(&server.fresh_scrape(), "cgroup_tree"), 0.0);

    let allow = |files| {
        let agent = Pid::from_raw(server.process.pid().cast_signed());
        let (current, maximum) = (Some(files), Some(64));
        prlimit(agent, Resource::Nofile, Rlimit { current, maximum }).unwrap();
    };
    allow(8);
    let pod = kubelet.pod("late-0");
    let container = pod.container();
    container.cgroup.set_limit(0.25);
    let _late = Load::sleeper(NAP).started_in(&container.cgroup);
    let _client = TcpStream::connect(server.address).unwrap();
    thread::sleep(Duration::from_secs(3));
    allow(64);

    load.park();
    let scrape = server.fresh_scrape();
    (scrape.schedstat(&[("cgroup", &web.path())])).assert_agrees("web", load.schedstat());
    assert_eq!(scrape.of(&web, LIMIT), ROOMY);
    assert_eq!(scrape.sum(LIMIT, &pod.labels()), 0.25);
    assert!(scrape.sum(WAITS, &pod.labels()) > 0.0);
    let log = server.process.stderr();
    for kind in NEED_DESCRIPTORS {
        assert!(errors(&scrape, kind) > 0.0, "no {kind} error: {log}");
    }
    let logged = log.matches("Too many open files").count();
    assert_eq!(
        logged,
        NEED_DESCRIPTORS.len(),
        "each kind is logged once: {log}"
    );
}

#[test]
fn clients_cannot_take_the_descriptors_that_collection_needs() {
    let scratch = Cgroup::scratch();
    let web = scratch.child("web").with_limit(0.5);
    let _load = Load::sleeper(NAP).started_in(&web);
    let port = free_port();
    let server = serve_with_64_files(&[&format!("--stream-port={port}")]);
    let stream = SocketAddr::from((Ipv4Addr::LOCALHOST, port));

    let mut clients = Vec::new();
    for _ in 0..50 {
        clients.push(ask(stream, "/api/v1/stream"));
        clients.extend([server.address, stream].map(|to| TcpStream::connect(to).unwrap()));
    }
    let late = scratch.child("late").with_limit(0.25);
    let _late = Load::sleeper(NAP).started_in(&late);
    web.set_limit(0.75);

    let scrape = server.fresh_scrape();
    assert_eq!([&web, &late].map(|it| scrape.of(it, LIMIT)), [0.75, 0.25]);
    for kind in NEED_DESCRIPTORS {
        assert_eq!(errors(&scrape, kind), 0.0, "{kind}");
    }
}

fn ask(address: SocketAddr, route: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    write!(socket, "GET {route} HTTP/1.0\r\n\r\n").unwrap();
    socket
}

#[test]
fn a_renamed_cgroup_is_measured_under_its_new_name() {
    if Hierarchy::get().version == 2 {
        return println!("skipped: cgroup v2 allows no renaming");
    }
    let scratch = Cgroup::scratch();
    let before = scratch.child("before").with_limit(ROOMY);
    let load = taking_turns().parked_in(&before);
    // Its quota files then vanish, as if it had been removed.
    let server = serve_with_64_files(&[]);
    load.start();
    server.scrape_when("its first name", |scrape| scrape.of(&before, WAITS) > 0.0);

    let (dir, path) = (scratch.dir().join("after"), scratch.path() + "/after");
    fs::rename(before.dir(), &dir).unwrap();
    let renamed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        server.scrape_when("its new name", |it| {
            it.sum(LIMIT, &[("cgroup", &path)]) == ROOMY
        });
        load.park();
        server.fresh_scrape()
    }));
    fs::rename(&dir, before.dir()).unwrap();

    let scrape = renamed.unwrap();
    let under = |path: &str| scrape.schedstat(&[("cgroup", path)]);
    (under(&before.path()) + under(&path)).assert_agrees("both names", load.schedstat());
}

/// Reading the quotas of so many in turn takes 15 s.
#[test]
fn a_throttled_cgroups_new_limit_shows_in_two_samples_among_a_thousand_cgroups() {
    let scratch = Cgroup::scratch();
    let pod = scratch.child("pod");
    let web = pod.child("web").with_limit(0.1);
    let _load = Load::spin(1).started_in(&web);
    let server = Server::start(&[]);
    server.scrape_when("its series", |scrape| scrape.of(&web, LIMIT) == 0.1);
    // A cgroup is known from the first time that a thread runs in it.
    let crowd: Vec<_> = (0..1000).map(|n| scratch.child(n.to_string())).collect();
    let visitor = Load::spin(1).started_in(&crowd[0]);
    for cgroup in &crowd {
        cgroup.adopt(visitor.pid());
        thread::sleep(Duration::from_millis(1));
    }
    drop(visitor);
    let limit = || {
        server
            .fresh_scrape()
            .value(LIMIT, &[("cgroup", &web.path())])
    };
    assert_eq!(limit(), Some(0.1));

    web.remove_limit();
    assert_eq!(limit(), None);
    pod.set_limit(0.2);
    assert_eq!(limit(), Some(0.2));
}
