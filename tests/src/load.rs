//! A `pipe-load` process in a cgroup. It is started and parked by SIGCONT and SIGSTOP, so it has
//! no control thread whose waits would mix with the load's.

pub mod service;

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{io, thread};

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::process::{contents, kill, memory_file, share, spawn};
use crate::{Cgroup, Schedstat, binary, wait_until};

/// A load that does not exist yet.
#[derive(Clone)]
pub struct Plan {
    mode: &'static str,
    arguments: Vec<String>,
    name: String,
    threads: usize,
    cpus: Vec<usize>,
}

/// Killed when dropped, or when the thread that made it ends.
pub struct Load {
    child: Child,
    reports: File,
    before_start: Schedstat,
    cgroup: Cgroup,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    pub id: u32,
    pub name: String,
    /// As in `ps`: `R` is runnable, `S` asleep and `T` parked.
    pub state: char,
    /// The CPU that it runs on, waits for or last ran on.
    pub cpu: usize,
    pub schedstat: Schedstat,
}

impl Plan {
    fn new(mode: &'static str, durations: &[Duration]) -> Self {
        Self {
            mode,
            arguments: durations
                .iter()
                .map(|d| format!("{}ns", d.as_nanos()))
                .collect(),
            name: mode.to_owned(),
            threads: 1,
            cpus: Vec::new(),
        }
    }

    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    pub fn on_cpus(self, cpus: &[usize]) -> Self {
        let cpus = cpus.to_vec();
        Self { cpus, ..self }
    }

    /// The name of all its threads. The kernel keeps 15 bytes.
    pub fn named(self, name: &str) -> Self {
        let name = name.to_owned();
        Self { name, ..self }
    }

    /// Nothing has run in the cgroup when this returns.
    pub fn parked_in(&self, cgroup: &Cgroup) -> Load {
        self.connected(cgroup, Stdio::null(), None)
    }

    pub fn started_in(&self, cgroup: &Cgroup) -> Load {
        let load = self.parked_in(cgroup);
        load.start();
        load
    }

    fn connected(&self, cgroup: &Cgroup, input: Stdio, output: Option<Stdio>) -> Load {
        let reports = memory_file();
        let mut command = Command::new(binary("pipe-load"));
        command
            .arg(format!("--name={}", self.name))
            .arg(format!("--threads={}", self.threads))
            .arg(self.mode)
            .args(&self.arguments)
            .stdin(input)
            .stdout(output.unwrap_or_else(|| share(&reports).into()));
        let mut load = Load {
            child: spawn(&mut command),
            reports,
            before_start: Schedstat::default(),
            cgroup: cgroup.clone(),
        };
        load.wait_until_parked();
        if !self.cpus.is_empty() {
            load.pin(&self.cpus);
        }
        if self.mode == "real-time" {
            cgroup.admit_real_time();
        }
        cgroup.adopt(load.pid());
        load.before_start = load.schedstat();
        load
    }
}

impl Load {
    /// Threads that never sleep.
    pub fn spin(threads: usize) -> Plan {
        Plan::new("spin", &[]).threads(threads)
    }

    /// Uses `busy` of CPU time, sleeps for `asleep`, and repeats.
    pub fn duty_cycle(busy: Duration, asleep: Duration) -> Plan {
        Plan::new("duty-cycle", &[busy, asleep])
    }

    /// Naps over and over, and reports its [`waits`](Self::waits).
    pub fn sleeper(nap: Duration) -> Plan {
        Plan::new("sleeper", &[nap])
    }

    /// An endless stream of one-thread processes that each use `work` of CPU time,
    /// [`Plan::threads`] at once.
    pub fn short_lived(work: Duration) -> Plan {
        Plan::new("short-lived", &[work])
    }

    /// Bursts that arrive at random from the first start on, whether or not earlier ones are done.
    /// Each gives every thread the same work in CPU time: from half to 1.5 times the mean.
    pub fn bursty(seed: u64, mean_work: Duration, mean_gap: Duration) -> Plan {
        let mut plan = Plan::new("bursty", &[mean_work, mean_gap]);
        plan.arguments.push(seed.to_string());
        plan
    }

    /// Spins under SCHED_FIFO for `duration` from its first start, then sleeps for good.
    pub fn real_time(duration: Duration) -> Plan {
        Plan::new("real-time", &[duration])
    }

    /// Never sleeps, and keeps its CPU in soft interrupts for much of the time.
    pub fn loopback() -> Plan {
        Plan::new("loopback", &[])
    }

    /// Two parked processes, `ping` and `pong`, that pass a byte to and fro. Start both.
    pub fn ping_pong(ping: &Cgroup, pong: &Cgroup, cpus: &[usize]) -> [Self; 2] {
        let mut pair = Self::ring(&[ping.clone(), pong.clone()], cpus).into_iter();
        [(); 2].map(|()| pair.next().expect("a ring of two"))
    }

    /// A parked process in each cgroup, `ping` and `pong` by turns, that pass a byte round.
    pub fn ring(cgroups: &[Cgroup], cpus: &[usize]) -> Vec<Self> {
        let pipes = cgroups
            .iter()
            .map(|_| io::pipe().expect("cannot create a pipe"));
        let (inputs, mut outputs): (Vec<_>, Vec<_>) = pipes.unzip();
        io::Write::write_all(&mut outputs[0], b".").expect("cannot serve the byte");
        outputs.rotate_left(1);
        let names = ["ping", "pong"].into_iter().cycle();
        let members = cgroups
            .iter()
            .zip(names)
            .zip(inputs.into_iter().zip(outputs));
        let relay = |((cgroup, name), (input, output))| {
            let plan = Plan::new("relay", &[]).named(name).on_cpus(cpus);
            plan.connected(cgroup, Stdio::from(input), Some(Stdio::from(output)))
        };
        members.map(relay).collect()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The cgroup that it started in.
    pub fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    pub fn start(&self) {
        self.signal(Signal::CONT);
    }

    /// Returns once every thread is off its CPU, so that its counters stand still.
    pub fn park(&self) {
        Self::park_all([self]);
    }

    /// Parks several loads at the same moment.
    pub fn park_all<'a>(loads: impl IntoIterator<Item = &'a Self> + Clone) {
        for load in loads.clone() {
            load.signal(Signal::STOP);
        }
        loads.into_iter().for_each(Self::wait_until_parked);
    }

    pub fn run_for(&self, duration: Duration) {
        Self::run_all_for([self], duration);
    }

    pub fn run_all_for<'a>(loads: impl IntoIterator<Item = &'a Self> + Clone, duration: Duration) {
        loads.clone().into_iter().for_each(Self::start);
        thread::sleep(duration);
        Self::park_all(loads);
    }

    /// Parks it and returns its counters. A thread must run once more to die, so it dies in another
    /// cgroup, which leaves those counters the whole truth about its own.
    pub fn end(self) -> Schedstat {
        self.park();
        let (counters, elsewhere) = (self.schedstat(), Cgroup::scratch());
        elsewhere.adopt(self.pid());
        drop(self);
        counters
    }

    pub fn pin(&self, cpus: &[usize]) {
        pin(self.pid(), cpus);
    }

    pub fn threads(&self) -> Vec<Thread> {
        threads_of(self.pid())
    }

    /// Summed over its threads, those that have ended included, since it entered its cgroup. Exact
    /// only while it is parked.
    pub fn schedstat(&self) -> Schedstat {
        let live = self.threads_and_children();
        let mut ended = self.reported("exit");
        // A zombie is reported and then reaped, so the latest may still be there.
        ended.pop_if(|(id, _)| live.iter().any(|thread| thread.id == *id));
        let ended = ended.iter().map(|&(_, schedstat)| schedstat);
        ended
            .chain(live.iter().map(|t| t.schedstat))
            .sum::<Schedstat>()
            - self.before_start
    }

    /// A one-thread sleeper's waits, in order, to the nanosecond. Where it waited twice between two
    /// looks at its counters, both are left out; [`schedstat`](Self::schedstat) counts them.
    pub fn waits(&self) -> Vec<Duration> {
        let looks = self.reported("woke");
        let steps = looks.windows(2).map(|pair| pair[1].1 - pair[0].1);
        steps
            .filter(|step| step.count == 1)
            .map(|step| step.wait)
            .collect()
    }

    /// How many short-lived threads have ended.
    pub fn ended_threads(&self) -> usize {
        self.reported("exit").len()
    }

    fn threads_and_children(&self) -> Vec<Thread> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid()));
        let children = children.expect("cannot list the load's children");
        let children = children.split_whitespace().flat_map(str::parse);
        let children = children.flat_map(|pid| try_threads_of(pid).unwrap_or_default());
        self.threads().into_iter().chain(children).collect()
    }

    fn reported(&self, event: &str) -> Vec<(u32, Schedstat)> {
        let parse = |line: &str| {
            let (id, schedstat) = line.strip_prefix(event)?.trim_start().split_once(' ')?;
            Some((id.parse().ok()?, Schedstat::parse(schedstat)?))
        };
        contents(&self.reports).lines().filter_map(parse).collect()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("cannot signal the load");
    }

    fn wait_until_parked(&self) {
        // A thread shows as stopped just before it leaves its CPU, so look twice.
        let mut before = Vec::new();
        wait_until("the load to park", || {
            let now = self.threads_and_children();
            let ended = now.first().is_none_or(|main| main.state == 'Z');
            assert!(!ended, "pipe-load ended; its error is above");
            let parked = now == before && now.iter().all(|thread| "TZ".contains(thread.state));
            before = now;
            parked
        });
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        kill(&mut self.child);
    }
}

pub(crate) fn threads_of(pid: u32) -> Vec<Thread> {
    try_threads_of(pid).unwrap_or_else(|error| panic!("cannot list the threads of {pid}: {error}"))
}

fn try_threads_of(pid: u32) -> procfs::ProcResult<Vec<Thread>> {
    let describe = |task: procfs::process::Task| {
        let stat = task.stat().ok()?;
        let schedstat = fs::read_to_string(format!("/proc/{pid}/task/{}/schedstat", task.tid));
        Some(Thread {
            id: task.tid.cast_unsigned(),
            name: stat.comm,
            state: stat.state,
            cpu: stat.processor?.try_into().ok()?,
            schedstat: Schedstat::parse(&schedstat.ok()?)?,
        })
    };
    let tasks = procfs::process::Process::new(pid.cast_signed())?.tasks()?;
    Ok(tasks.flatten().filter_map(describe).collect())
}

/// Moves every thread of a process, also while it runs or waits.
pub fn pin(pid: u32, cpus: &[usize]) {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    for thread in threads_of(pid) {
        match sched_setaffinity(Pid::from_raw(thread.id.cast_signed()), &set) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => {}
            Err(error) => panic!("cannot pin a thread to CPUs {cpus:?}: {error}"),
        }
    }
}
