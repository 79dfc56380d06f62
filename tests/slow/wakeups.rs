//! A sleeper on an idle CPU, against `runqlat`.

use std::process::Command;
use std::time::Duration;

use pipe_tests::{Background, Cgroup, Load, Profile, Signal, descriptors, wait_until};

#[test]
fn wait_and_wake_up_delay_together_are_no_less_than_runqlat_measures() {
    let app = Cgroup::scratch().child("app");
    let sleeper = Load::duty_cycle(Duration::ZERO, Duration::from_millis(2));
    let sleeper = sleeper.on_cpus(&[1]).parked_in(&app);
    // The programs of one tracepoint run in the order of their attaching, so its clock stops first.
    let runqlat =
        Background::spawn(Command::new("runqlat").arg(format!("--pid={}", sleeper.pid())));
    wait_until("runqlat's three hooks", || {
        descriptors(runqlat.pid(), "link_id:", "prog_id:").len() >= 3
    });
    let profile = Profile::start(&[]);
    sleeper.run_for(Duration::from_secs(5));
    let report = profile.finish();
    runqlat.signal(Signal::INT);

    // Its lines are `8 -> 15 : 1024 |****|`, in microseconds.
    let histogram = runqlat.wait().stdout;
    let buckets = histogram.lines().filter_map(|line| {
        let numbers: Vec<f64> = line.split_whitespace().flat_map(str::parse).collect();
        <[f64; 3]>::try_from(numbers).ok()
    });
    let (mut least, mut most, mut count) = (0.0, 0.0, 0.0);
    for [from, to, waits] in buckets {
        (least, most, count) = (
            least + from * waits,
            most + (to + 1.0) * waits,
            count + waits,
        );
    }
    let row = report.row(&app);
    let [wait, delay] = ["wait.seconds", "wakeup_delay.seconds"].map(|it| row.number(it) * 1e6);
    println!(
        "measured: of {count} wake-ups, in µs each: wait {:.1}, wake-up delay {:.1}, runqlat {:.1} to {:.1}",
        wait / count,
        delay / count,
        least / count,
        most / count
    );
    assert!(count > 1000.0 && wait + delay >= least, "{histogram}");
}
