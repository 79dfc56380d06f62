//! The kernel programs note a new cgroup's ancestors, for the case that it is gone before a reading.

use pipe_tests::{Load, Profile, Signal, assert_within};

use crate::scene::{ms, stage};

#[test]
fn a_cgroup_that_goes_with_three_of_its_ancestors_counts_under_the_fourth() {
    let jobs = stage().child("jobs");
    let profile = Profile::start(&[]);

    profile.process.signal(Signal::STOP);
    let job = jobs.child("a").child("b").child("c").child("d");
    let load = Load::spin(2).on_cpus(&[0]).parked_in(&job);
    load.run_for(ms(500));
    let kernel = load.end();
    drop(job);
    profile.process.signal(Signal::CONT);

    let waited = profile.finish().row(&jobs).number("wait.seconds");
    assert_within(0.01, "wait", waited, kernel.wait.as_secs_f64());
}
