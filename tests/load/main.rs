//! The tests' load generator. It sets up its threads and stops itself; SIGCONT starts the load.

mod service;

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Barrier, OnceLock};
use std::time::{Duration, Instant};
use std::{hint, mem, process, thread};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use cpu_time::ThreadTime;
use humantime::Duration as Span;
use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getpid, kill_process, set_parent_process_death_signal,
    waitid,
};
use thread_priority::{RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};

#[derive(Parser)]
struct Arguments {
    /// The name of every thread
    #[arg(long, default_value = "pipe-load")]
    name: String,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    #[command(subcommand)]
    mode: Mode,
}

#[derive(Clone, Subcommand)]
enum Mode {
    /// Never sleep
    Spin,
    /// Use BUSY of CPU time, sleep, and repeat
    DutyCycle { busy: Span, asleep: Span },
    /// Nap over and over, and print the thread's schedstat after each wait
    Sleeper { nap: Span },
    /// Keep starting processes that use WORK of CPU time, and print their last schedstat
    ShortLived { work: Span },
    /// Work through bursts that arrive at random, whether or not earlier ones are done
    Bursty { work: Span, gap: Span, seed: u64 },
    /// Answer requests that arrive at random, and print how late each answer was
    Service(service::Traffic),
    /// Spin under SCHED_FIFO, then sleep for good
    RealTime { duration: Span },
    /// Send datagrams to itself, which keeps its CPU in soft interrupts for much of the time
    Loopback,
    /// Copy standard input to standard output, a byte at a time
    Relay,
    /// No load: connect to a socket at once, and end when it closes
    Hold { socket: PathBuf },
}

fn main() -> Result<()> {
    let Arguments {
        name,
        threads,
        mode,
    } = Arguments::parse();
    let mut workers = threads;
    match &mode {
        Mode::Hold { socket } => {
            UnixStream::connect(socket)?.read_to_end(&mut Vec::new())?;
            return Ok(());
        }
        Mode::RealTime { .. } => {
            let fifo = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
            set_policy(fifo, ThreadPriority::Min)?;
        }
        Mode::ShortLived { .. } => workers = 1,
        // The kernel may drop its pages while it is parked, and it would then sleep to read them.
        Mode::Spin | Mode::DutyCycle { .. } => {
            mlockall(MlockAllFlags::CURRENT).context("cannot lock the load's pages")?;
        }
        _ => {}
    }
    set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(&CString::new(name)?)?;
    rustix::thread::set_current_timer_slack(Some(1.try_into()?))?;

    static STARTED: OnceLock<Instant> = OnceLock::new();
    // A thread that is still starting when the load does would put the others to sleep on a lock.
    let ready = Arc::new(Barrier::new(workers));
    for _ in 1..workers {
        let (mode, ready) = (mode.clone(), ready.clone());
        thread::spawn(move || {
            ready.wait();
            if let Err(error) = run(&mode, threads, *STARTED.wait()) {
                eprintln!("pipe-load: {error:#}");
                process::exit(1);
            }
        });
    }
    ready.wait();
    kill_process(getpid(), Signal::STOP)?;
    run(&mode, threads, *STARTED.get_or_init(Instant::now))
}

fn run(mode: &Mode, threads: usize, started: Instant) -> Result<()> {
    match *mode {
        Mode::Spin => loop {
            // No `spin_loop`: a hypervisor takes the CPU away from a guest that pauses.
            hint::black_box(());
        },
        Mode::DutyCycle { busy, asleep } => loop {
            burn(*busy);
            thread::sleep(*asleep);
        },
        Mode::Sleeper { nap } => {
            let schedstat = File::open("/proc/thread-self/schedstat")?;
            let mut reported = String::new();
            loop {
                let counters = read(&schedstat)?;
                let waits = counters.split_once(' ').unwrap_or_default().1;
                if waits != reported {
                    report("woke", rustix::thread::gettid(), &counters)?;
                    waits.clone_into(&mut reported);
                }
                thread::sleep(*nap);
            }
        }
        Mode::ShortLived { work } => short_lived(*work, threads),
        Mode::Bursty { work, gap, seed } => {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut arrival = started;
            loop {
                arrival += gap.mul_f64(-(1.0 - random.f64()).ln());
                thread::sleep(arrival.saturating_duration_since(Instant::now()));
                burn(work.mul_f64(0.5 + random.f64()));
            }
        }
        Mode::Service(traffic) => service::serve(traffic, threads, started, burn),
        Mode::RealTime { duration } => {
            while started.elapsed() < *duration {}
            loop {
                thread::park();
            }
        }
        Mode::Loopback => {
            let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
            socket.connect(socket.local_addr()?)?;
            loop {
                socket.send(&[0])?;
                socket.recv(&mut [0])?;
            }
        }
        Mode::Relay => {
            let (input, output, mut byte) = (io::stdin(), io::stdout(), [0]);
            while rustix::io::read(&input, &mut byte)? == 1 {
                rustix::io::write(&output, &byte)?;
            }
            Ok(())
        }
        Mode::Hold { .. } => unreachable!("holding is no load"),
    }
}

/// A thread goes on waiting for a CPU while it exits, after it could last read its own counters.
/// Only a zombie shows them all, and only a process leaves one, so each thread here is a process.
fn short_lived(work: Duration, at_once: usize) -> Result<()> {
    let mut zombies = Vec::new();
    loop {
        let batch = (0..at_once).map(|_| fork_to_burn(work));
        let batch = batch.collect::<Result<Vec<_>>>()?;
        for &child in &batch {
            let keep_it = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(child), keep_it)?;
        }
        // A new zombie may still be runnable. Those of the batch before have long left their CPUs.
        for zombie in mem::replace(&mut zombies, batch) {
            let schedstat = File::open(format!("/proc/{}/schedstat", zombie.as_raw_nonzero()))?;
            report("exit", zombie, &read(&schedstat)?)?;
            waitid(WaitId::Pid(zombie), WaitIdOptions::EXITED)?;
        }
    }
}

#[expect(unsafe_code)]
fn fork_to_burn(work: Duration) -> Result<Pid> {
    // SAFETY: in this mode the process has one thread, so the child inherits no lock that is held.
    let child = unsafe { libc::fork() };
    ensure!(child >= 0, "cannot fork: {}", io::Error::last_os_error());
    Ok(Pid::from_raw(child).unwrap_or_else(|| {
        burn(work);
        process::exit(0)
    }))
}

fn burn(cpu: Duration) {
    let start = ThreadTime::now();
    while start.elapsed() < cpu {}
}

fn read(schedstat: &File) -> Result<String> {
    let mut buffer = [0; 64];
    let length = schedstat.read_at(&mut buffer, 0)?;
    Ok(str::from_utf8(&buffer[..length])?.to_owned())
}

/// Writes past `Stdout`'s lock, on which a thread could sleep.
fn report(event: &str, thread: Pid, counters: &str) -> Result<()> {
    let line = format!("{event} {} {counters}", thread.as_raw_nonzero());
    rustix::io::write(io::stdout(), line.as_bytes())?;
    Ok(())
}

fn set_policy(policy: ThreadSchedulePolicy, priority: ThreadPriority) -> Result<()> {
    let me = thread_priority::thread_native_id();
    thread_priority::set_thread_priority_and_policy(me, priority, policy)
        .with_context(|| format!("the kernel refuses the scheduling policy {policy:?}"))
}
