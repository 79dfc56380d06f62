//! A thread that never waits, and yet loses its CPU.

use std::net::UdpSocket;
use std::time::Instant;

use pipe_tests::Load;
use pipe_tests::cluster::Network;
use procfs::{CurrentSI, KernelStats};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::*;

/// Nobody has this address. Its packets cross the veth pair and are dropped.
const SINK: &str = "192.0.2.2";
const RECEIVER: &str = "02:00:00:00:00:02";

/// A network of its own, in which RPS has CPU 1 receive whatever is sent to [`SINK`].
fn steered_network() -> anyhow::Result<Network> {
    let network = Network::new()?;
    network.ip(&format!(
        "link add out type veth peer name in address {RECEIVER}"
    ))?;
    network.ip("address add 192.0.2.1/24 dev out")?;
    network.ip("link set out up")?;
    network.ip("link set in up")?;
    network.ip(&format!("neighbor add {SINK} lladdr {RECEIVER} dev out"))?;
    // Sysfs shows the devices of the network in which it was mounted.
    let steer = "mount -t sysfs sysfs /sys && echo 2 > /sys/class/net/in/queues/rx-0/rps_cpus";
    let status = network
        .command("unshare")
        .args(["--mount", "sh", "-c", steer])
        .status()?;
    anyhow::ensure!(status.success(), "cannot turn RPS on");
    Ok(network)
}

fn flood_from_cpu_0(network: &Network) -> anyhow::Result<()> {
    network.enter(|| {
        let mut cpus = CpuSet::new();
        cpus.set(0);
        sched_setaffinity(None, &cpus)?;
        let (socket, start) = (UdpSocket::bind("192.0.2.1:0")?, Instant::now());
        socket.connect((SINK, 9))?;
        while start.elapsed() < RUN {
            socket.send(&[0])?;
        }
        Ok(())
    })
}

fn seconds_of_interrupts_on_cpu_1() -> f64 {
    let cpu = &KernelStats::current().unwrap().cpu_time[1];
    let parts = [
        cpu.irq_duration(),
        cpu.softirq_duration(),
        cpu.steal_duration(),
    ];
    parts.into_iter().flatten().sum::<Duration>().as_secs_f64()
}

/// coreos/bugs#2135.
#[test]
fn packets_that_are_steered_to_its_cpu_are_the_verdict() {
    let network = steered_network().unwrap();
    let mut stage = Stage::new("rps", RUN);
    let web = stage.root.child("web");
    stage.add(&web, Load::spin(1).on_cpus(&[1]));
    let start = seconds_of_interrupts_on_cpu_1();
    let run = stage.profile_during(&[], |_| flood_from_cpu_0(&network).unwrap());
    let kernel = seconds_of_interrupts_on_cpu_1() - start;
    println!("measured: interrupts took {kernel:.2} s of {RUN:?}");
    assert!(kernel > 0.15 * RUN.as_secs_f64(), "the flood was too weak");

    let row = run.report.row(&web);
    assert_verdict(row, "interrupts");
    // /proc/stat is sampled at each tick, and includes the turns of ksoftirqd.
    pipe_tests::assert_within(
        0.25,
        "interrupted",
        row.number("interrupted_seconds"),
        kernel,
    );
}
