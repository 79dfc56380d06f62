//! Totals where each run is very short, against the kernel's counters.

use std::thread::sleep;
use std::time::Duration;

use pipe_tests::{Cgroup, Load, Schedstat, Server};

#[test]
fn seventy_thousand_threads_that_each_live_a_moment() {
    let cgroup = Cgroup::scratch().child("brief");
    let load = Load::short_lived(Duration::from_micros(20));
    let load = load.threads(50).parked_in(&cgroup);
    let server = Server::start(&[]);

    load.start();
    while load.ended_threads() < 70_000 {
        sleep(Duration::from_secs(1));
    }
    load.park();

    let scrape = server.fresh_scrape();
    let counted = scrape.schedstat(&[("cgroup", &cgroup.path())]);
    counted.assert_agrees("70,000 threads", load.schedstat());
}

#[test]
fn thousands_of_cgroups_that_each_run_for_microseconds() {
    let scratch = Cgroup::scratch();
    let plan = Load::duty_cycle(Duration::from_micros(30), Duration::from_millis(100));
    let parked = |index: usize| plan.parked_in(&scratch.child(index.to_string()));
    let loads: Vec<_> = (0..2500).map(parked).collect();
    let server = Server::start(&[]);
    Load::run_all_for(&loads, Duration::from_secs(10));

    let scrape = server.fresh_scrape();
    let counted = |load: &Load| scrape.schedstat(&[("cgroup", &load.cgroup().path())]);
    let (counted, kernel): (Vec<_>, Vec<_>) =
        loads.iter().map(|it| (counted(it), it.schedstat())).unzip();
    let errors = counted
        .iter()
        .zip(&kernel)
        .map(|(counted, kernel)| counted.cpu.div_duration_f64(kernel.cpu) - 1.0);
    let mut errors: Vec<_> = errors.map(f64::abs).collect();
    errors.sort_by(f64::total_cmp);
    let (worst, off) = (
        errors[2499] * 100.0,
        errors.iter().filter(|&&it| it > 0.01).count(),
    );
    println!(
        "measured: the CPU time of {off} cgroups is over 1% off, and the worst by {worst:.2}%"
    );

    let [counted, kernel] = [counted, kernel].map(|all| all.into_iter().sum::<Schedstat>());
    counted.assert_agrees("2,500 cgroups", kernel);
    counted.assert_cpu_agrees("2,500 cgroups", kernel);
    assert_eq!(off, 0);
}
