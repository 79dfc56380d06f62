//! Samples of the machine that the agent runs on.

mod asked;
mod hotplug;
mod node_cpu;
mod tracker;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use pipe_core::model::node::{HookMode, Node};
use pipe_core::model::sample::{Loss, NodeCpu, Sample};
use tokio::time::{Instant, sleep_until};

use self::asked::Asked;
use self::hotplug::Hotplug;
use self::node_cpu::NodeCpuReader;
use self::tracker::CgroupTracker;
use super::cgroup::{self, Hierarchy};
use super::detail::Wanted;
use super::failures::Failure;
use super::kernel::{self, Caveat, Probe, Sizes, Types};
use super::pods::{self, Names, Runtimes};
use super::scheduling::SchedulingReader;

const INTERVAL: Duration = Duration::from_secs(1);

/// How often the ring buffer is emptied when every wait goes through it.
const UNCAPPED_INTERVAL: Duration = Duration::from_millis(20);

/// How often free memory goes back to the kernel. Doing so at once would add a tenth to the CPU used.
const TRIM_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` takes the best mode that the kernel grants.
    pub hooks: Option<HookMode>,
    pub event_threshold: Duration,
    /// `None` sizes the ring buffer by the number of CPUs.
    pub ring_buffer_bytes: Option<u32>,
    /// From 1 to [`MAX_CGROUPS`].
    pub max_cgroups: u16,
    /// Host cgroups deeper than this count under their ancestor at this depth.
    pub cgroup_depth: Option<usize>,
    pub btf: PathBuf,
    pub cgroup_root: PathBuf,
    pub log_root: PathBuf,
    pub runtimes: Runtimes,
    pub node_name: Option<String>,
    /// From the first sample on.
    pub detail: Wanted,
}

pub const MAX_CGROUPS: u16 = 16_000;

impl Settings {
    pub fn sizes(&self) -> Result<Sizes, Error> {
        let unreadable = |(file, error)| Error::Cpus(file, error);
        let possible = aya::util::nr_cpus().map_err(unreadable)?;
        let online = aya::util::online_cpus().map_err(unreadable)?;
        Ok(Sizes {
            cpus: Sizes::room_for(&online, possible as u32),
            max_cgroups: self.max_cgroups,
            event_threshold: self.event_threshold,
            ring_buffer_bytes: self.ring_buffer_bytes,
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kernel(#[from] kernel::Error),
    #[error(transparent)]
    Cgroup(#[from] cgroup::Error),
    #[error(transparent)]
    Names(#[from] pods::Error),
    #[error("cannot count the CPUs in {0}")]
    Cpus(&'static str, #[source] io::Error),
    #[error("cannot read the node's CPU time")]
    NodeCpu(#[source] io::Error),
}

pub struct Live {
    node: Node,
    probe: Probe,
    caveats: Vec<Caveat>,
    tracker: CgroupTracker,
    node_cpu: NodeCpuReader,
    hotplug: Hotplug,
    scheduling: SchedulingReader,
    asked: Asked,
    is_uncapped: bool,
    is_profiling: bool,
    sampled_at: Instant,
    due_at: Instant,
    trimmed_at: Instant,
}

impl Live {
    /// Attaches to the kernel. The first sample starts when this returns.
    pub async fn attach(settings: &Settings) -> Result<Self, Error> {
        kernel::check_capabilities()?;
        kernel::check_lockdown()?;
        let hierarchy = Hierarchy::find(&settings.cgroup_root)?;
        if !hierarchy.is_whole() {
            let mount = &hierarchy.mount;
            tracing::warn!(
                "{mount:?} shows only some of the host's cgroups; the rest count as `other`"
            );
        }
        let names = Names::start(&settings.log_root, settings.node_name.as_deref()).await?;
        let names = names.with_runtimes(settings.runtimes.clone());
        let mut probe = Probe::attach(
            &Types::read(&settings.btf)?,
            &settings.sizes()?,
            settings.hooks,
        )?;
        let mut asked = Asked::new(settings)?;
        // Parsing BTF takes several times the memory that the agent needs afterwards.
        mimalloc::collect(true);
        probe.hooks.attach().await?;
        if probe.hooks.is_held_up() {
            tracing::warn!(
                "measuring from the tracepoints until the function hooks are attached, for which \
                 the kernel waits until every starving thread has run"
            );
        }

        let system = rustix::system::uname();
        let online = aya::util::online_cpus().map_err(|(file, error)| Error::Cpus(file, error))?;
        let host_name = || system.nodename().to_string_lossy().into_owned();
        let node = Node {
            name: settings.node_name.clone().unwrap_or_else(host_name),
            kernel: system.release().to_string_lossy().into_owned(),
            hooks: probe.hooks.mode(),
            cgroup_version: hierarchy.version as u8,
            cpus: online.len() as u32,
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
        };

        let scheduling = SchedulingReader::new(hierarchy.clone(), &settings.cgroup_root);
        let mut tracker = CgroupTracker::new(
            hierarchy,
            names,
            settings.max_cgroups,
            settings.cgroup_depth,
        );
        let mut node_cpu = NodeCpuReader::open().map_err(Error::NodeCpu)?;
        let now = Instant::from_std(probe.start(&mut tracker)?);
        asked.begin_sample(probe.clock());
        node_cpu.take().map_err(Error::NodeCpu)?;
        let mut live = Self {
            node,
            probe,
            caveats: Vec::new(),
            tracker,
            node_cpu,
            hotplug: Hotplug::new(settings.btf.clone(), settings.hooks, settings.sizes()?),
            scheduling,
            asked,
            is_uncapped: settings.event_threshold.is_zero(),
            is_profiling: false,
            sampled_at: now,
            due_at: now + INTERVAL,
            trimmed_at: now,
        };
        live.follow_scheduler();
        Ok(live)
    }

    /// Its hook mode can change from one sample to the next.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// What every report of this node's samples should say beside them.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let caveats = self.caveats.iter().map(Caveat::to_string);
        (caveats.chain(self.asked.failure())).map(|it| format!("on {}, {it}", self.node.name))
    }

    pub fn hierarchy(&self) -> &Hierarchy {
        &self.tracker.hierarchy
    }

    /// Whether samples list the waits still going on, and say what decides who runs. Both cost too
    /// much to do for nobody.
    pub fn set_profiling(&mut self, wanted: bool) {
        self.is_profiling = wanted;
    }

    /// What samples say of single threads, from the one after the next.
    pub fn want(&mut self, detail: Wanted) {
        self.asked.want(detail);
    }

    /// What was wanted when the next sample began.
    pub fn wanted(&self) -> Wanted {
        self.asked.in_force()
    }

    /// Waits for the current second to end. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Sample, Error> {
        if self.trimmed_at.elapsed() >= TRIM_INTERVAL {
            self.trimmed_at = Instant::now();
            mimalloc::collect(true);
            self.follow_scheduler();
        }
        while self.is_uncapped && Instant::now() + UNCAPPED_INTERVAL < self.due_at {
            tokio::time::sleep(UNCAPPED_INTERVAL).await;
            self.probe.read_events();
        }
        sleep_until(self.due_at).await;
        self.follow_hooks()?;
        let sample = self.sample(false);
        // Keeps to the beat, and skips those that a held-up agent missed. However long the sample
        // took, probes and scrapes get their turn before the next.
        while self.due_at < Instant::now() + INTERVAL / 2 {
            self.due_at += INTERVAL;
        }
        sample
    }

    /// The rest of the run, up to now, with the waits still going on. Detaches from the kernel.
    pub fn finish(mut self) -> Result<Sample, Error> {
        self.is_profiling = true;
        self.tracker.is_thorough = true;
        self.sample(true)
    }

    fn follow_hooks(&mut self) -> Result<(), Error> {
        self.probe.hooks.refresh()?;
        let mode = self.probe.hooks.mode();
        if std::mem::replace(&mut self.node.hooks, mode) != mode {
            tracing::info!("measuring with {} hooks from now on", mode.name());
        }
        Ok(())
    }

    fn follow_scheduler(&mut self) {
        let known = match self.probe.caveats() {
            Ok(caveats) => std::mem::replace(&mut self.caveats, caveats),
            Err(error) => return Failure::Kernel.report(error),
        };
        let new = self.caveats.iter().filter(|it| !known.contains(it));
        new.for_each(|caveat| tracing::warn!("{caveat}"));
    }

    fn sample(&mut self, is_last: bool) -> Result<Sample, Error> {
        let (now, ended_at) = (Instant::now(), SystemTime::now());
        let (node_cpu, cpu_times) = self.node_cpu.take().unwrap_or_else(|error| {
            // The counters are totals, so the next sample has this one's time too.
            Failure::NodeCpu.report(format_args!("cannot read the node's CPU time: {error}"));
            (NodeCpu::default(), Vec::new())
        });
        let counters = self.asked.end_sample(self.probe.clock());
        let hands_over = is_last || self.hotplug.has_successor();
        let reading = self
            .probe
            .read(&mut self.tracker, &cpu_times, self.is_profiling, hands_over);
        let updates = self.tracker.take_updates(&reading.activity);

        let mut losses = BTreeMap::from([(Loss::CgroupLimit, updates.refused)]);
        for (loss, count) in reading.losses {
            *losses.entry(loss).or_default() += count;
        }
        let highest_cpu = cpu_times.last().map(|time| time.cpu);
        let unmeasured = highest_cpu.filter(|&cpu| !self.probe.measures(cpu));
        *losses.entry(Loss::ThreadState).or_default() += u64::from(unmeasured.is_some());
        if !is_last {
            (self.hotplug).follow(unmeasured, &mut self.probe, &mut self.tracker);
        }
        let mut sample = Sample {
            ended_at,
            duration: now - std::mem::replace(&mut self.sampled_at, now),
            slices: reading.slices,
            described: updates.described.into_iter().collect(),
            removed: updates.removed,
            activity: reading.activity,
            worst_waits: reading.worst_waits,
            unfinished_waits: reading.unfinished_waits,
            node_cpu,
            interrupted: Some(reading.interrupted),
            scheduling: None,
            detail: None,
            merged: None,
            losses: losses
                .into_iter()
                .filter(|&(_, count)| count != 0)
                .collect(),
        };
        sample.detail =
            self.asked
                .detail(counters, &reading.episodes, &self.tracker, &sample, is_last);
        if self.is_profiling {
            let idle = cpu_times.iter().map(|time| (time.cpu, time.idle)).collect();
            let dir_of = |cgroup| self.tracker.directory(cgroup);
            sample.scheduling = Some(Box::new(self.scheduling.read(&sample, idle, dir_of)));
        } else {
            self.scheduling.skip();
        }
        Ok(sample)
    }
}
