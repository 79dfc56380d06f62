//! A stand-in for a busy service, which times its own requests. It is this same binary, run again.
//!
//! It starts at the first byte of its standard input and stops at the end of it, so it cannot
//! outlive the demo.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cpu_time::ThreadTime;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;

/// The CPU time that one request takes.
pub const WORK: Duration = Duration::from_millis(10);

/// The rest of a large machine is left alone.
const MAX_CPUS: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Latency {
    pub p50: Duration,
    pub p99: Duration,
}

pub fn cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None).context("cannot list the CPUs")?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    Ok(cpus.take(MAX_CPUS).collect())
}

/// The demo's side. Dropping it kills the service and removes its cgroup.
pub struct Service {
    process: Child,
    pub cgroup: Cgroup,
}

impl Service {
    pub fn parked_in(cgroup: Cgroup) -> Result<Self> {
        let process = Command::new("/proc/self/exe")
            .arg0("pipe-agent")
            .arg("demo-service")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C is for the demo, which still wants the service's figures.
            .process_group(0)
            .spawn()
            .context("cannot start a service")?;
        let service = Self { process, cgroup };
        service.cgroup.adopt(service.process.id())?;
        Ok(service)
    }

    pub fn start(&mut self) -> Result<()> {
        let input = self.process.stdin.as_mut().context("it has been stopped")?;
        input.write_all(b"\n").context("a service ended early")
    }

    pub fn stop(&mut self) -> Result<Latency> {
        self.process.stdin = None;
        let output = self.process.stdout.take().context("it has been stopped")?;
        serde_json::from_reader(output).context("a service ended without its figures")
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The service's side.
pub fn serve() -> Result<()> {
    if io::stdin().read(&mut [0])? == 0 {
        return Ok(());
    }
    let (cpus, stopped) = (cpus()?, &AtomicBool::new(false));
    let mut latencies = Vec::new();
    thread::scope(|scope| -> Result<()> {
        let spawn = |cpu| scope.spawn(move || work(cpu, stopped));
        let threads: Vec<_> = cpus.into_iter().map(spawn).collect();
        let input = io::copy(&mut io::stdin(), &mut io::sink());
        stopped.store(true, Ordering::Relaxed);
        input?;
        for thread in threads {
            latencies.extend(thread.join().expect("a worker panicked")?);
        }
        Ok(())
    })?;
    latencies.sort();
    let percentile = |percent: usize| latencies[latencies.len() * percent / 100];
    let (p50, p99) = (percentile(50), percentile(99));
    Ok(serde_json::to_writer(io::stdout(), &Latency { p50, p99 })?)
}

/// Answers at least one request.
fn work(cpu: usize, stopped: &AtomicBool) -> io::Result<Vec<Duration>> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only)?;
    let mut latencies = Vec::new();
    while latencies.is_empty() || !stopped.load(Ordering::Relaxed) {
        let (arrived, used) = (Instant::now(), ThreadTime::now());
        while used.elapsed() < WORK {
            // Reading a thread's clock enters the scheduler, so mostly watch the wall's.
            let resumed = Instant::now();
            while resumed.elapsed() < WORK / 100 {}
        }
        latencies.push(arrived.elapsed());
    }
    Ok(latencies)
}
