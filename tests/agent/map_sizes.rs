//! What the maps take on a large machine, by the kernel's own accounting.

use pipe_tests::{Footprint, Server, agent_seeing_cpus};

/// In MiB.
fn maps_with(online: u32, possible: u32) -> f64 {
    let mut command = agent_seeing_cpus(online, possible, &["serve", "--max-cgroups=4000"]);
    let maps = Footprint::of(Server::spawn(&mut command).process.pid()).maps;
    println!("measured: maps take {maps:.1} MiB with {online} of {possible} CPUs online");
    maps
}

#[test]
fn maps_for_256_cpus_and_4000_cgroups_take_under_96_mib() {
    // The queue states alone take 32 bytes for each cgroup on each CPU.
    assert!((31.0..96.0).contains(&maps_with(256, 256)));
}

#[test]
fn offline_cpus_take_next_to_nothing() {
    assert!(maps_with(2, 240) < maps_with(2, 2) + 4.0);
}
