//! Quantiles against the exact ones of the same waits, which a thread reads from its `schedstat`.

use std::time::Duration;

use pipe_tests::{Load, Plan, Row};

use crate::scene::{ms, profile, stage};

/// The lowest bucket ends here.
const RESOLUTION: f64 = 1e-6;

fn assert_quantiles(what: &str, row: Row, load: &Load) {
    let mut exact = load.waits();
    exact.sort();
    assert!(exact.len() > 100);
    // The few waits that the thread could not tell apart may lie anywhere in the order.
    let total = load.schedstat().count as usize;
    let unknown = total - exact.len();
    assert!(
        unknown * 100 < total,
        "{unknown} of {total} waits are unknown"
    );
    for (name, quantile) in [("p50", 0.5), ("p99", 0.99)] {
        let rank = (quantile * total as f64).ceil() as usize - 1;
        let lowest = exact[rank.saturating_sub(unknown)].as_secs_f64();
        let highest = exact[rank.min(exact.len() - 1)].as_secs_f64();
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
