//! More CPUs come online than the maps have room for, so the agent must load its programs again.

use std::fs;
use std::thread::sleep;

use pipe_tests::{Load, Server, wait_until};

use crate::scene::{RUN, stage};

fn set_online(cpu: usize, state: &str) {
    let file = format!("/sys/devices/system/cpu/cpu{cpu}/online");
    fs::write(file, state).expect("cannot switch a CPU");
}

#[test]
fn a_cpu_beyond_the_maps_is_measured_after_they_have_grown() {
    (1..8).for_each(|cpu| set_online(cpu, "0"));
    let stage = stage();
    let (early, late) = (stage.child("early"), stage.child("late"));
    let before = Load::spin(2).parked_in(&early);
    let server = Server::start(&[]);
    before.run_for(RUN);

    set_online(7, "1");
    wait_until("the maps to grow", || {
        server.process.stderr().contains("more CPUs came online")
    });
    let after = Load::spin(2).on_cpus(&[7]).parked_in(&late);
    before.start();
    after.start();
    sleep(RUN);
    Load::park_all([&before, &after]);

    let scrape = server.fresh_scrape();
    for load in [before, after] {
        let path = load.cgroup().path();
        (scrape.schedstat(&[("cgroup", &path)])).assert_agrees(&path, load.schedstat());
    }
}
