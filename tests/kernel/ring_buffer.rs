//! Whatever happens to the events, the totals hold.

use pipe_tests::{Load, Server, assert_within};

use crate::scene::{RUN, ms, stage};

/// Returns how many events found the ring buffer full.
fn assert_totals_hold(what: &str, arguments: &[&str]) -> f64 {
    let stage = stage();
    let limited = stage.child("limited").with_quota(ms(5), ms(10));
    let load = Load::spin(4).on_cpus(&[0]).parked_in(&limited);
    let server = Server::start(arguments);
    load.run_for(RUN);
    let scrape = server.fresh_scrape();

    scrape
        .schedstat(&[("cgroup", &limited.path())])
        .assert_agrees(what, load.schedstat());
    let throttled = scrape.of(&limited, "pipe_throttle_duration_seconds_sum");
    assert_within(
        0.01,
        &format!("{what}, throttled"),
        throttled,
        limited.stat().throttled.as_secs_f64(),
    );
    let wall = scrape.of(&limited, "pipe_throttled_wall_seconds_total");
    assert_within(0.01, &format!("{what}, wall time"), wall, throttled);
    scrape.assert_totals_kept();
    scrape.sum("pipe_lost_events_total", &[("reason", "detail_ring_full")])
}

#[test]
fn a_tiny_ring_loses_only_detail() {
    assert!(assert_totals_hold("tiny ring", &["--ring-buffer-size=4096"]) > 100.0);
}

#[test]
fn every_wait_can_be_an_event() {
    assert_eq!(
        assert_totals_hold("every wait an event", &["--event-threshold=0"]),
        0.0
    );
}

#[test]
fn events_past_the_cap_are_still_counted() {
    let stage = stage();
    let pair = stage.child("pair");
    let loads = Load::ping_pong(&pair, &pair, &[0]);
    let server = Server::start(&["--event-threshold=1ns"]);
    Load::run_all_for(&loads, RUN);
    let scrape = server.fresh_scrape();

    let kernel = loads.iter().map(Load::schedstat).sum();
    scrape
        .schedstat(&[("cgroup", &pair.path())])
        .assert_agrees("past the cap", kernel);
    assert!(scrape.sum("pipe_lost_events_total", &[("reason", "detail_rate_cap")]) > 0.0);
}
