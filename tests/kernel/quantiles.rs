//! Quantiles against the exact ones of the same waits, which a thread reads from its `schedstat`.

use std::time::Duration;

use pipe_tests::{Load, Row};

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
    for (name, quantile) in [("p50", 0.5), ("p99", 0.99)] {
        let rank = (quantile * total as f64).ceil() as usize - 1;
        let lowest = exact[rank.saturating_sub(unknown)].as_secs_f64();
        let highest = exact
            .get(rank)
            .unwrap_or(&load.schedstat().wait)
            .as_secs_f64();
        let reported = row.number(&format!("wait.{name}_seconds"));
        println!("measured: {what}, {name}: {reported:.6} against {lowest:.6} to {highest:.6}");
        assert!((lowest * 0.9 - RESOLUTION..=highest * 1.1 + RESOLUTION).contains(&reported));
    }
}

#[test]
fn of_waits_that_the_kernel_counts() {
    let stage = stage();
    let sleeper = stage.child("sleeper");
    let load = Load::sleeper(Duration::from_micros(500))
        .on_cpus(&[0])
        .parked_in(&sleeper);
    assert_quantiles("short waits", profile(&[&load]).row(&sleeper), &load);
}

#[test]
fn of_waits_on_both_sides_of_the_event_threshold() {
    let stage = stage();
    let (sleeper, hogs) = (stage.child("sleeper").with_weight(3), stage.child("hogs"));
    let load = Load::sleeper(ms(1)).on_cpus(&[0]).parked_in(&sleeper);
    let hog = Load::duty_cycle(ms(3), ms(1))
        .threads(2)
        .on_cpus(&[0])
        .parked_in(&hogs);
    assert_quantiles("mixed waits", profile(&[&load, &hog]).row(&sleeper), &load);
}
