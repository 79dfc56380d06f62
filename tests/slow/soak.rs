//! Every strain in turn, round after round, beside steady pods whose totals must stay right.
//! `PIPE_TEST_SOAK` says for how long.

use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{env, thread};

use pipe_tests::{
    Cgroup, Footprint, Kubelet, Ledger, Load, Pod, Schedstat, Server, Signal, assert_within,
    churn_cgroups, fork_storm, free_port,
};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MAX_CGROUPS: usize = 256;

#[test]
fn memory_stays_flat_and_totals_stay_right() {
    let duration = env::var("PIPE_TEST_SOAK").unwrap_or("5m".to_owned());
    let duration = humantime::parse_duration(&duration).expect("PIPE_TEST_SOAK is no duration");
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let server = Server::start(&[
        &kubelet.log_root(),
        &format!("--max-cgroups={MAX_CGROUPS}"),
        &format!("--stream-port={}", free_port()),
        // Short enough to be full before the memory is judged.
        "--history=30s",
    ]);
    let cage = scratch.child("agent");
    cage.adopt(server.process.pid());

    let pods = ["limited", "hog", "chatty"].map(|name| kubelet.pod(name));
    let containers = pods.each_ref().map(Pod::container);
    let limited = &containers[0].cgroup;
    limited.set_limit(0.1);
    let steady = [
        Load::spin(2).started_in(limited),
        Load::spin(1).started_in(&containers[1].cgroup),
        Load::duty_cycle(MILLISECOND / 20, MILLISECOND).started_in(&containers[2].cgroup),
    ];
    let restarting = kubelet.pod("restarting");
    let mut restarted = Schedstat::default();

    let mut ledger = Ledger::default();
    let mut memory = Vec::new();
    let start = Instant::now();
    while start.elapsed() < duration || memory.len() < 4 {
        let round = scratch.child(format!("round-{}", memory.len()));
        restarted = restarted + run_once(&restarting, &server);
        let strains: [&dyn Fn(); 7] = [
            &|| _ = churn_cgroups(&round, 500),
            &|| crowd(&round, &server),
            &|| fork_storm(&round.child("storm"), 3000),
            &|| stop(&server),
            &|| throttle(&cage),
            &|| dawdle(&server),
            &|| drop(Server::start(&[]).fresh_scrape()),
        ];
        for strain in strains {
            strain();
            ledger.enter(&server.scrape());
        }
        let scrape = server.fresh_scrape();
        let used = Footprint::of(server.process.pid()).resident;
        println!(
            "{:>6.0?}: {used:.1} MiB resident, {} series",
            start.elapsed(),
            scrape.series.len()
        );
        memory.push(used);
    }

    Load::park_all(&steady);
    limited.settle();
    let scrape = server.fresh_scrape();
    ledger.enter(&scrape);
    for (pod, load) in pods.iter().zip(&steady) {
        scrape
            .schedstat(&pod.labels())
            .assert_agrees(&pod.name, load.schedstat());
    }
    scrape
        .schedstat(&restarting.labels())
        .assert_agrees("restarting", restarted);
    let throttled = scrape.sum("pipe_throttle_duration_seconds_sum", &pods[0].labels());
    assert_within(
        0.01,
        "throttled",
        throttled,
        limited.stat().throttled.as_secs_f64(),
    );

    let overflows = [("reason", "detail_cgroup_limit")];
    assert!(scrape.sum("pipe_lost_events_total", &overflows) > 0.0);
    assert!(cage.stat().throttled_periods > 0);

    // The first half fills the tables, the look-back and the series that linger.
    let peak = |rounds: &[f64]| rounds.iter().copied().fold(0.0, f64::max);
    let (first, second) = memory.split_at(memory.len().div_ceil(2));
    let (first, second) = (peak(first), peak(second));
    println!("measured: at most {first:.1} MiB in the first half, {second:.1} in the second");
    assert!(second < first + 1.0, "memory keeps growing");
    assert!(server.stop(Signal::TERM).status.success());
}

/// One run of a container that keeps restarting.
fn run_once(pod: &Pod, server: &Server) -> Schedstat {
    let container = pod.container();
    let load = Load::spin(3).parked_in(&container.cgroup);
    load.run_for(SECOND);
    server.fresh_scrape();
    load.end()
}

/// More live cgroups than the agent tells apart.
fn crowd(parent: &Cgroup, server: &Server) {
    let plan = Load::sleeper(SECOND / 4);
    let start = |n| plan.started_in(&parent.child(format!("crowd-{n}")));
    let _loads: Vec<_> = (0..MAX_CGROUPS + 20).map(start).collect();
    server.fresh_scrape();
}

fn stop(server: &Server) {
    server.process.signal(Signal::STOP);
    thread::sleep(SECOND * 5);
    server.process.signal(Signal::CONT);
}

fn throttle(cage: &Cgroup) {
    cage.set_quota(MILLISECOND, SECOND);
    thread::sleep(SECOND * 3);
    cage.remove_limit();
}

/// Hundreds of clients that never finish their request.
fn dawdle(server: &Server) {
    let connect = |_| {
        let mut client = TcpStream::connect(server.address).expect("cannot connect");
        // The agent may have hung up already, which is its right.
        let _ = client.write_all(b"GET /metrics HTTP/1.1\r\n");
        client
    };
    let _clients: Vec<_> = (0..300).map(connect).collect();
    assert_eq!(server.get("/metrics").0, 200);
}
