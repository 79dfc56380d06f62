//! Waiting for a condition, and comparing with a tolerance.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for an emulated guest on a busy host.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until there is an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// `tolerance` is a fraction of `expected`, which must not be 0. Prints both on a `measured:` line,
/// which `cargo xtask vm` shows in its summary.
#[track_caller]
pub fn assert_within(tolerance: f64, what: &str, actual: f64, expected: f64) {
    let error = actual / expected - 1.0;
    let comparison = format!(
        "{what}: {actual:.4} against {expected:.4} ({:+.2}%)",
        error * 100.0
    );
    println!("measured: {comparison}");
    assert!(
        error.abs() <= tolerance,
        "{comparison}, which is not within {}%",
        tolerance * 100.0
    );
}
