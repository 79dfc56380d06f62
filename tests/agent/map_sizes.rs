//! What the maps take on a large machine, by the kernel's own accounting.

use std::process::Command;

use pipe_tests::{Footprint, Server, binary};

#[test]
fn maps_for_256_cpus_and_4000_cgroups_take_under_128_mib() {
    let possible = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&possible, "0-255\n").unwrap();
    // In a mount namespace of its own, the agent sees 256 possible CPUs.
    let pretend = r#"mount --bind "$0" /sys/devices/system/cpu/possible && exec "$@""#;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", pretend])
        .arg(possible.path());
    command
        .arg(binary("pipe-agent"))
        .args(["serve", "--max-cgroups=4000"]);

    let large = Footprint::of(Server::spawn(&mut command).process.pid()).maps;
    let here = Footprint::of(Server::start(&["--max-cgroups=4000"]).process.pid()).maps;
    println!("measured: maps take {large:.1} MiB for 256 CPUs, and {here:.1} MiB here");
    assert!(large < 128.0);
    // The cells alone: 32 bytes for each cgroup on each CPU.
    assert!(large > 31.0, "the maps were not sized for 256 CPUs");
}
