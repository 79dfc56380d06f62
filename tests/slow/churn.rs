//! What a node full of short jobs costs Prometheus.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use pipe_tests::{Cgroup, Footprint, Ledger, Load, Scrape, Server, assert_within, job_stream};

const RATE: usize = 100;
const LENGTH: Duration = Duration::from_secs(600);
const WAIT: &str = "pipe_runqueue_latency_seconds_sum";

#[test]
fn ten_minutes_of_100_two_second_cgroups_a_second_add_under_30_000_series() {
    let scratch = Cgroup::scratch();
    let (jobs, service) = (scratch.child("jobs"), scratch.child("service"));
    let server = Server::start(&[]);
    let bystander = Load::sleeper(Duration::from_millis(50)).parked_in(&service);
    bystander.start();

    let (mut ledger, mut every_series) = (Ledger::with_churn(), HashSet::new());
    let mut look = |scrape: &Scrape| {
        ledger.enter(scrape);
        let series = scrape.series.iter();
        every_series.extend(series.map(|it| (it.name.clone(), it.labels.clone())));
        every_series.len()
    };
    let before = look(&server.fresh_scrape());
    let (start, count) = (Instant::now(), RATE * LENGTH.as_secs() as usize);
    let kernel = thread::scope(|scope| {
        let stream = scope.spawn(|| job_stream(&jobs, RATE, Duration::from_secs(2), count));
        // Prometheus would see fewer, at its longer interval.
        while !stream.is_finished() {
            look(&server.scrape());
            thread::sleep(Duration::from_secs(1));
        }
        stream.join().expect("the jobs failed")
    });
    let took = start.elapsed();
    bystander.park();
    // Only then is no cgroup of the node held back: churn is remembered for a minute, and one that
    // begins at the end of that waits for 30 s more.
    for _ in 0..100 {
        look(&server.scrape());
        thread::sleep(Duration::from_secs(1));
    }
    let scrape = server.fresh_scrape();
    let added = look(&scrape) - before;

    let agent = (
        server.process.schedstat().cpu,
        Footprint::of(server.process.pid()),
    );
    println!(
        "measured: {count} cgroups in {took:.0?} added {added} series; the agent: {agent:.1?}"
    );
    assert!(added < 30_000);
    let is_ours = |path: &String| path.starts_with(&jobs.path());
    let ours = |name| ledger.total(name, |labels| labels.get("cgroup").is_some_and(is_ours));
    assert_within(0.01, "their waits", ours(WAIT), kernel.wait.as_secs_f64());
    let count = ours("pipe_runqueue_latency_seconds_count");
    assert_within(0.01, "their count", count, kernel.count as f64);
    let on_node = scrape.sum("pipe_node_wait_seconds_total", &[]);
    assert_within(
        0.001,
        "all series' waits",
        ledger.total(WAIT, |_| true),
        on_node,
    );
    (scrape.schedstat(&[("cgroup", &service.path())]))
        .assert_agrees("bystander", bystander.schedstat());
    scrape.assert_totals_kept();
}
