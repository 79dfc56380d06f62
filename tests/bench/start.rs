//! How long `serve` takes to start and to stop, and the most memory that it holds on the way.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use pipe_tests::{Background, Cgroup, Footprint, Load, Signal, agent, free_port, http_get};
use procfs::process::Process;

use crate::targets::Targets;

pub fn run(targets: &mut Targets) -> Result<()> {
    measure("on a calm node", targets)?;

    let stage = Cgroup::scratch();
    let (crowd, bully) = (stage.child("crowd"), stage.child("bully"));
    let _crowd = Load::spin(100)
        .on_cpus(&[0])
        .started_in(&crowd.with_weight(1));
    let _bully = Load::spin(1)
        .on_cpus(&[0])
        .started_in(&bully.with_weight(10_000));
    measure("beside 100 starving threads", targets)
}

fn measure(place: &str, targets: &mut Targets) -> Result<()> {
    let address = format!("127.0.0.1:{}", free_port());
    let started = Instant::now();
    let mut server = Background::spawn(&mut agent(&["serve", "--listen", &address]));
    let (mut ready, mut with_holder) = (false, 0f64);
    std::thread::scope(|scope| {
        let url = format!("http://{address}/readyz");
        let waiter = scope.spawn(move || {
            pipe_tests::wait_until("the agent", || matches!(http_get(&url), Ok((200, _))));
        });
        while !ready {
            server.assert_running();
            with_holder = with_holder.max(resident_with_children(server.pid()));
            ready = waiter.is_finished();
        }
    });
    let ready_after = started.elapsed();

    // The kernel keeps the agent's own peak. The holder of the function hooks may be gone by now,
    // so the sum of the two was sampled.
    let status = Process::new(server.pid().cast_signed())?.status()?;
    let alone = status.vmhwm.context("the kernel keeps no peak")? as f64 / 1024.0;
    let maps = Footprint::of(server.pid()).maps;
    let peak = alone.max(with_holder) + maps;

    let stopping = Instant::now();
    server.signal(Signal::TERM);
    ensure!(server.wait().status.success(), "the agent failed");
    let gone_after = stopping.elapsed();
    println!("\nserve {place}");
    println!("  ready    after {ready_after:.2?}, and gone {gone_after:.0?} after SIGTERM");
    println!(
        "  peak     {peak:.1} MiB: {maps:.1} in kernel maps, and resident the greater of \
         {alone:.1} alone and {with_holder:.1} with the hooks' process"
    );
    let of = |figure| format!("{figure} {place}");
    targets.at_most(&of("the start"), ready_after.as_secs_f64(), 10.0, " s");
    targets.at_most(&of("the stop"), gone_after.as_secs_f64(), 5.0, " s");
    targets.at_most(&of("the peak of memory at start-up"), peak, 64.0, " MiB");
    Ok(())
}

/// In MiB, while there is a child, and else 0. Children share the parent's program, so only their
/// own pages are added.
fn resident_with_children(pid: u32) -> f64 {
    let status = |pid: i32| Process::new(pid).and_then(|it| it.status()).ok();
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
    let children = children.unwrap_or_default();
    let children = children.split_whitespace().flat_map(str::parse);
    // Until a child has its own name, it may still show its parent's memory.
    let holders = children
        .filter_map(status)
        .filter(|it| it.name == "pipe-hooks");
    let own = holders.filter_map(|it| it.rssanon);
    let sum = own.reduce(|a, b| a + b);
    let all = sum.and_then(|sum| Some(sum + status(pid.cast_signed())?.vmrss?));
    all.unwrap_or(0) as f64 / 1024.0
}
