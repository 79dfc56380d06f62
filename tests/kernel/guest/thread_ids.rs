//! Thread ids that are used again, or that share an entry in the kernel's table.

use std::fs;

use pipe_tests::{Load, Schedstat};

use crate::scene::{assert_counts_short_lived, ms, profile_during, schedstat, shuffle, stage};

#[test]
fn never_mix_up_two_threads() {
    let stage = stage();
    fs::write("/proc/sys/kernel/pid_max", "4194304").unwrap();
    let colliding = stage.child("colliding");
    let loads = [1, 2, 3, 4].map(|multiple| {
        fs::write("/proc/sys/kernel/ns_last_pid", (multiple << 18).to_string()).unwrap();
        Load::spin(2).parked_in(&colliding)
    });
    let report = profile_during(&loads.each_ref(), || shuffle(&loads.each_ref(), ms(20)));
    let kernel: Schedstat = loads.iter().map(Load::schedstat).sum();
    schedstat(report.row(&colliding)).assert_agrees("colliding ids", kernel);

    // After the first round, ids start again from 300.
    fs::write("/proc/sys/kernel/pid_max", "340").unwrap();
    let reusing = stage.child("reusing");
    let load = Load::short_lived(ms(2)).threads(6).parked_in(&reusing);
    assert_counts_short_lived("reused ids", &load);
}
