//! The counts hold at a rate of switches that only real hardware reaches.

use std::time::Duration;

use pipe_tests::{Cgroup, Load, Schedstat, Server};

#[test]
fn waits_agree_with_schedstat_at_100_000_switches_a_second() {
    let stage = Cgroup::scratch().with_weight(10_000);
    let pair = stage.child("pair");
    let loads = [0, 1].map(|cpu| Load::ping_pong(&pair, &pair, &[cpu]));
    let loads = loads.as_flattened();
    let server = Server::start(&[]);
    Load::run_all_for(loads, Duration::from_secs(3));

    let kernel: Schedstat = loads.iter().map(Load::schedstat).sum();
    let measured = server.fresh_scrape().schedstat(&[("cgroup", &pair.path())]);
    measured.assert_agrees("fast switching", kernel);
    // By the time that the load had its two CPUs, which other processes cannot stretch.
    let rate = kernel.count as f64 / (kernel.cpu.as_secs_f64() / 2.0);
    println!("measured: {rate:.0} switches a second");
    assert!(rate >= 100_000.0, "the load was too slow to show anything");
}
