//! Quantiles against the exact ones of the same waits, which a thread reads from its `schedstat`.

use std::iter::repeat_n;
use std::time::Duration;

use pipe_tests::{Delays, Load, Plan, Row};

use crate::scene::{ms, profile, stage};

/// The lowest bucket ends here.
const RESOLUTION: f64 = 1e-6;

fn assert_quantiles(what: &str, row: Row, load: &Load) {
    let (exact, total) = (load.waits(), load.schedstat());
    assert!(exact.len() > 100);
    // A few waits the thread could not tell apart. Each lies between nothing and their sum.
    let unknown = total.count as usize - exact.len();
    assert!(unknown * 20 < exact.len(), "{unknown} waits are unknown");
    let their_sum = total.wait - exact.iter().sum::<Duration>();
    for (name, quantile) in [("p50", 0.5), ("p99", 0.99)] {
        let [lowest, highest] = [Duration::ZERO, their_sum].map(|each| {
            let waits = Delays::from_iter(exact.iter().copied().chain(repeat_n(each, unknown)));
            waits.quantile(quantile).unwrap().as_secs_f64()
        });
        let reported = row.number(&format!("wait.{name}_seconds"));
        println!("measured: {what}, {name}: {reported:.6} against {lowest:.6} to {highest:.6}");
        assert!((lowest * 0.9 - RESOLUTION..=highest * 1.1 + RESOLUTION).contains(&reported));
    }
}

/// A thread that never sleeps sees each of its waits by itself.
fn beside(what: &str, neighbors: &[Plan]) {
    let stage = stage();
    let watcher = stage.child("watcher");
    let load = Load::sleeper(Duration::ZERO)
        .on_cpus(&[0])
        .parked_in(&watcher);
    let place = |(index, plan): (usize, &Plan)| {
        plan.clone()
            .on_cpus(&[0])
            .parked_in(&stage.child(index.to_string()))
    };
    let others: Vec<_> = neighbors.iter().enumerate().map(place).collect();
    let report = profile(&others.iter().chain([&load]).collect::<Vec<_>>());
    assert_quantiles(what, report.row(&watcher), &load);
}

#[test]
fn of_short_waits_that_the_kernel_counts() {
    beside(
        "short waits",
        &[Load::bursty(1, Duration::from_micros(200), ms(3))],
    );
}

#[test]
fn of_long_waits_that_come_as_events() {
    beside(
        "long waits",
        &[Load::spin(1), Load::bursty(2, ms(4), ms(20))],
    );
}
