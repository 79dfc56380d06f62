//! Limits that were predicted from an unlimited run, then really applied.

use std::time::Duration;

use pipe_tests::{Cgroup, Load, Plan, Profile};

const RUN: Duration = Duration::from_secs(40);
const LIMITS: [f64; 3] = [0.16, 0.25, 0.42];

/// About 0.15 cores, in bursts of 15 ms.
fn load() -> Plan {
    Load::bursty(7, Duration::from_millis(15), Duration::from_millis(100)).on_cpus(&[0])
}

/// Outweighs whatever else the machine runs, which would flatten the bursts.
fn scratch() -> Cgroup {
    Cgroup::scratch().with_weight(10_000)
}

fn throttled_under(limit: f64) -> f64 {
    let cgroup = scratch().with_limit(limit);
    load().parked_in(&cgroup).run_for(RUN);
    let stat = cgroup.stat();
    stat.throttled_periods as f64 / stat.periods as f64
}

#[test]
fn predictions_and_the_advised_limit_hold_when_applied() {
    let unlimited = scratch();
    let load = load().parked_in(&unlimited);
    let profile = Profile::start(&["--what-if", &LIMITS.map(|it| it.to_string()).join(",")]);
    load.run_for(RUN);
    let report = profile.finish();
    let row = report.row(&unlimited);

    let outcomes = LIMITS.iter().enumerate().map(|(at, &limit)| {
        let predicted = row["what_if"][at]["throttled_period_ratio"].as_f64();
        let (predicted, actual) = (predicted.unwrap(), throttled_under(limit));
        println!("measured: limit {limit}: predicted {predicted:.3}, cpu.stat {actual:.3}");
        (predicted, actual)
    });
    let outcomes: Vec<_> = outcomes.collect();
    let advised = row.number("advised_limit_cores");
    let [at_advised, at_half] = [advised, advised / 2.0].map(throttled_under);
    println!("measured: advised {advised}: cpu.stat {at_advised:.3}; at half of it {at_half:.3}");

    assert!(
        outcomes[0].1 > 0.7 && outcomes[2].1 < 0.15,
        "too narrow a span"
    );
    assert!(outcomes.iter().all(|(said, was)| (said - was).abs() <= 0.1));
    assert!(at_advised < 0.03 && at_half > 0.05);
}
