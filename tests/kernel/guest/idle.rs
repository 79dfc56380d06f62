//! The idle task neither waits nor is blamed.

use pipe_tests::Load;

use crate::scene::{cause, ms, profile, stage};

#[test]
fn an_idle_cpu_is_nobody() {
    let stage = stage();
    let service = stage.child("service");
    let load = Load::duty_cycle(ms(5), ms(5))
        .on_cpus(&[1])
        .parked_in(&service);
    let report = profile(&[&load]);

    // The idle task is in the root cgroup. It would have waited for all that the service ran, and
    // used all the time that was left.
    let (root, row) = (report.find("/").unwrap(), report.row(&service));
    assert!(
        root.blame(&service) < 0.5 * row.number("cpu_seconds"),
        "{root:#?}"
    );
    assert!(root.number("cpu_seconds") < report.json["duration_seconds"].as_f64().unwrap());
    assert!(cause(row, "wakeup") > 0.0);
}
