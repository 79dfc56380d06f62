//! The fixtures do what the other suites take for granted.

use std::panic;
use std::time::Duration;

use pipe_tests::{Cgroup, Load, Scrape, assert_within, steal_time, wait_until};

const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn a_limited_load_runs_only_between_start_and_park() {
    let web = Cgroup::scratch().child(b"we\xffb").with_limit(0.05);
    assert!(web.path().ends_with(r"/we\xffb"));
    let load = Load::spin(3).named("web").on_cpus(&[1]).parked_in(&web);
    assert_eq!(load.schedstat().count, 0);

    load.start();
    wait_until("throttling", || web.stat().throttled_periods > 2);
    load.park();
    let parked = load.schedstat();
    web.settle();
    assert_eq!(load.schedstat(), parked);
    assert!(parked.wait > parked.cpu);
    let threads = load.threads();
    assert_eq!(threads.len(), 3);
    assert!(threads.iter().all(|t| t.name == "web" && t.cpu == 1));
}

#[test]
fn every_mode_runs_and_parks() {
    let scratch = Cgroup::scratch();
    let (a, b) = (scratch.child("a"), scratch.child("b"));
    let [ping, pong] = Load::ping_pong(&a, &b, &[0]);
    let sleeper = Load::sleeper(MILLISECOND).parked_in(&a);
    let stream = Load::short_lived(MILLISECOND).threads(4).parked_in(&a);
    let cycle = Load::duty_cycle(MILLISECOND / 50, MILLISECOND).parked_in(&a);
    let bursty = Load::bursty(1, MILLISECOND, MILLISECOND * 10).parked_in(&a);
    let real_time = Load::real_time(MILLISECOND * 20).parked_in(&b);
    let loads = [&ping, &pong, &sleeper, &stream, &cycle, &bursty, &real_time];
    wait_until("every load to work", || {
        Load::run_all_for(loads, MILLISECOND * 300);
        let worked = |load: &&Load| load.schedstat().cpu > MILLISECOND;
        loads.iter().all(worked) && sleeper.waits().len() > 10 && stream.ended_threads() > 10
    });
    assert!(sleeper.waits().iter().sum::<Duration>() <= sleeper.schedstat().wait);
    assert!(stream.schedstat().cpu >= MILLISECOND * stream.ended_threads() as u32);
    let switches = |load: &Load| load.schedstat().count as f64;
    assert_within(0.5, "switches", switches(&ping), switches(&pong));
}

#[test]
fn a_service_reports_what_a_freeze_added_and_not_its_own_queue() {
    let scratch = Cgroup::scratch().with_weight(10_000);
    let steal_before = steal_time();
    let plan = Load::service(1, MILLISECOND / 2, MILLISECOND * 10);
    let load = (plan.with_spike(MILLISECOND * 400, MILLISECOND * 500)).started_in(&scratch);
    wait_until("two spikes", || load.schedstat().cpu > MILLISECOND * 900);
    load.park();
    // Half of the requests queued behind a spike, for 200 ms on average. Only the kernel's delays count.
    let lost = load.schedstat().wait + (steal_time() - steal_before);
    let delays = load.delays();
    assert!(delays.quantile(0.75).unwrap() < lost + MILLISECOND * 50);

    std::thread::sleep(MILLISECOND * 500);
    load.start();
    wait_until("the backlog", || load.delays().count() > delays.count() + 5);
    assert!(load.delays().quantile(1.0).unwrap() >= MILLISECOND * 400);
}

#[test]
fn a_panic_leaves_no_cgroup_behind() {
    let scratch = Cgroup::scratch();
    let dir = scratch.dir().to_owned();
    let outcome = panic::catch_unwind(move || {
        let _load = Load::spin(1).started_in(&scratch.child("a").child("b"));
        panic!("as a failing test would");
    });
    assert!(outcome.is_err() && !dir.exists());
}

#[test]
fn labels_are_unescaped() {
    let scrape = Scrape::parse(r#"x{a="\"} \\\n",le="+Inf"} 2.5"#.to_owned());
    assert_eq!(scrape.value("x", &[("a", "\"} \\\n")]), Some(2.5));
}
