//! A CPU goes offline and comes back under a throttled load.

use std::time::Duration;
use std::{fs, thread};

use pipe_tests::{Cgroup, Load, Profile, assert_within};

const STEP: Duration = Duration::from_millis(700);

fn set_cpu_1(online: bool) {
    let state = if online { "1" } else { "0" };
    fs::write("/sys/devices/system/cpu/cpu1/online", state).expect("cannot switch CPU 1");
}

#[test]
fn totals_hold_while_a_cpu_comes_and_goes() {
    let scratch = Cgroup::scratch();
    let (web, batch) = (scratch.child("web").with_limit(0.3), scratch.child("batch"));
    let loads = [&web, &batch].map(|cgroup| Load::spin(3).parked_in(cgroup));
    // The agent must be ready for a CPU that it has never seen.
    set_cpu_1(false);
    let profile = Profile::start(&[]);

    loads.iter().for_each(Load::start);
    for online in [true, false, true, false, true] {
        thread::sleep(STEP);
        set_cpu_1(online);
    }
    loads.iter().for_each(|load| load.pin(&[1]));
    thread::sleep(STEP);
    Load::park_all(&loads);
    web.settle();

    let report = profile.finish();
    for (cgroup, load) in [&web, &batch].into_iter().zip(&loads) {
        let (row, kernel) = (report.row(cgroup), load.schedstat());
        assert_within(
            0.02,
            "wait",
            row.number("wait.seconds"),
            kernel.wait.as_secs_f64(),
        );
        assert_within(
            0.02,
            "CPU",
            row.number("cpu_seconds"),
            kernel.cpu.as_secs_f64(),
        );
    }
    let throttled = report.row(&web).number("throttle.seconds");
    assert_within(
        0.01,
        "throttled",
        throttled,
        web.stat().throttled.as_secs_f64(),
    );
}
