//! Totals and memory through strain that lasts.

use std::thread;
use std::time::{Duration, Instant};

use pipe_tests::{
    Cgroup, Footprint, Kubelet, Ledger, Load, Server, Signal, assert_within, churn_cgroups,
};

const MILLISECOND: Duration = Duration::from_millis(1);
const WAIT: &str = "pipe_runqueue_latency_seconds_sum";

#[test]
fn twenty_thousand_cgroups_come_and_go() {
    let scratch = Cgroup::scratch();
    let churned = scratch.child("churned");
    let ours = |path: &str| path.starts_with(&churned.path());
    let server = Server::start(&[]);
    let mut ledger = Ledger::default();
    ledger.enter(&server.fresh_scrape());
    let before = Footprint::of(server.process.pid());

    let kernel = thread::scope(|scope| {
        let churn = scope.spawn(|| churn_cgroups(&churned, 20_000));
        while !churn.is_finished() {
            ledger.enter(&server.scrape());
            thread::sleep(Duration::from_secs(5));
        }
        churn.join().expect("the churn failed")
    });
    let peak = Footprint::of(server.process.pid());
    ledger.enter(&server.fresh_scrape());
    let scrape = server.scrape_when("the last of them to leave", |scrape| {
        ledger.enter(scrape);
        !scrape
            .series
            .iter()
            .any(|series| ours(series.label("cgroup")))
    });

    let counted = ledger.total(WAIT, |labels| {
        labels
            .get("cgroup")
            .is_some_and(|path| ours(path) || path == "other")
    });
    assert_within(0.01, "their waits", counted, kernel.wait.as_secs_f64());
    assert!(scrape.sum("pipe_node_wait_seconds_total", &[]) >= counted);
    let overflowed = scrape.sum(
        "pipe_lost_events_total",
        &[("reason", "detail_cgroup_limit")],
    );
    assert_eq!(overflowed, 0.0);
    scrape.assert_totals_kept();

    let later = scratch.child("later").with_limit(0.2);
    let load = Load::spin(2).parked_in(&later);
    load.run_for(Duration::from_secs(2));
    later.settle();
    let scrape = server.fresh_scrape();
    scrape
        .schedstat(&[("cgroup", &later.path())])
        .assert_agrees("later", load.schedstat());
    let throttled = scrape.of(&later, "pipe_throttle_duration_seconds_sum");
    assert_within(
        0.01,
        "later, throttled",
        throttled,
        later.stat().throttled.as_secs_f64(),
    );

    let after = Footprint::of(server.process.pid());
    println!("measured: MiB before {before:.1?}, at the end {peak:.1?}, afterwards {after:.1?}");
    assert!(after.resident < before.resident + 5.0);
}

#[test]
fn an_agent_stopped_for_thirty_seconds_still_has_the_right_totals() {
    let scratch = Cgroup::scratch();
    let (web, chatty) = (
        scratch.child("web").with_limit(0.2),
        scratch.child("chatty"),
    );
    let loads = [
        Load::spin(2).parked_in(&web),
        Load::duty_cycle(MILLISECOND / 50, MILLISECOND / 5).parked_in(&chatty),
    ];
    // Every wait is an event, so that the ring buffer overflows meanwhile.
    let server = Server::start(&["--event-threshold=0"]);

    server.process.signal(Signal::STOP);
    Load::run_all_for(&loads, Duration::from_secs(30));
    web.settle();
    server.process.signal(Signal::CONT);

    let scrape = server.fresh_scrape();
    for (cgroup, load) in [&web, &chatty].into_iter().zip(&loads) {
        let (counted, kernel) = (
            scrape.schedstat(&[("cgroup", &cgroup.path())]),
            load.schedstat(),
        );
        counted.assert_agrees(&cgroup.path(), kernel);
    }
    let (cpu, kernel) = (
        scrape.of(&web, "pipe_cpu_usage_seconds_total"),
        loads[0].schedstat(),
    );
    assert_within(0.01, "CPU", cpu, kernel.cpu.as_secs_f64());
    let throttled = scrape.of(&web, "pipe_throttle_duration_seconds_sum");
    assert_within(
        0.01,
        "throttled",
        throttled,
        web.stat().throttled.as_secs_f64(),
    );
    assert!(scrape.sum("pipe_lost_events_total", &[("reason", "detail_ring_full")]) > 0.0);
    scrape.assert_totals_kept();
    assert_eq!(server.get("/healthz").0, 200);
}

#[test]
fn a_finished_container_stays_to_be_scraped_and_then_leaves() {
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let server = Server::start(&[&kubelet.log_root()]);
    let pod = kubelet.pod("job-0");
    let container = pod.container();
    let load = Load::spin(3).on_cpus(&[0]).parked_in(&container.cgroup);
    load.run_for(Duration::from_secs(2));
    let kernel = load.end();
    drop(container);
    let finished = Instant::now();

    // Prometheus's default interval.
    thread::sleep(Duration::from_secs(60));
    server
        .scrape()
        .schedstat(&pod.labels())
        .assert_agrees("a minute later", kernel);
    server.scrape_when("its series to leave", |scrape| {
        scrape
            .series
            .iter()
            .all(|series| series.label("pod") != pod.name)
    });
    println!("measured: it stayed for {:.0?}", finished.elapsed());
}
