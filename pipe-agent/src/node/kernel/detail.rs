//! Loading and reading the programs that look at single threads. They leave when this is dropped.

use std::time::Duration;

use aya::Ebpf;
use aya::maps::{Map, MapData, RingBuf};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{PerfEvent, Program, ProgramError};
use pipe_common::detail::{CpuSample, Options, Status, ThreadTimes, WakeupCounts};
use pipe_core::model::detail::Wakeups;
use pipe_core::model::histogram::Histogram;
use pipe_core::model::identity::CgroupId;

use super::btf::Types;
use super::error::Error;
use super::programs::{attach_tracepoint, iterate, load_iterator, loader};
use super::shared::Shared;
use super::sizes::Sizes;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/detail.o"));

/// Not 100, which would fall into step with quotas' periods and with programs' timers.
const SAMPLES_PER_CPU: u32 = 99;
/// On a large node each CPU is sampled less often, since the agent reads every sample.
const SAMPLES_PER_NODE: u32 = 1600;

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    Nothing,
    Wakeups,
    Threads,
    Stacks,
}

pub struct DetailPrograms {
    ebpf: Ebpf,
    status: Shared<Status>,
    wakeups: Shared<WakeupCounts>,
    exits: RingBuf<MapData>,
}

pub struct SampleRing(RingBuf<MapData>);

impl DetailPrograms {
    /// Attaches all but the sampling.
    pub fn attach(types: &Types, sizes: &Sizes, wanted: Wanted) -> Result<Self, Error> {
        let has_threads = wanted >= Wanted::Threads;
        let wakings = (sizes.cpus * 512).next_power_of_two().max(8192);
        let options = Options {
            sends_exits: has_threads.into(),
            takes_stacks: (wanted == Wanted::Stacks).into(),
            waking_mask: wakings - 1,
        };
        // A second of 3,000 exits on each of up to 16 CPUs, and several seconds of samples.
        let exits = (sizes.cpus.min(16) << 18).max(1 << 20);
        let samples = sizes.cpus.min(16) << if wanted == Wanted::Stacks { 19 } else { 14 };
        let config = sizes.config(types.layout);
        let mut ebpf = loader()
            .override_global("CONFIG", bytemuck::bytes_of(&config), true)
            .override_global("OPTIONS", bytemuck::bytes_of(&options), true)
            .map_max_entries("WAKINGS", wakings)
            .map_max_entries("WAKEUP_COUNTS", sizes.queues_per_cpu())
            .map_max_entries("EXITS", if has_threads { exits } else { 1 })
            .map_max_entries("SAMPLES", if has_threads { samples } else { 1 })
            .load(OBJECT)
            .map_err(|error| Error::refused("the eBPF maps", &error))?;

        let btf = &types.for_loading()?;
        if has_threads {
            load_iterator(program(&mut ebpf, "pipe_threads"), btf)?;
        }
        attach_tracepoint(program(&mut ebpf, "pipe_woken"), "sched_switch", btf)?;
        attach_tracepoint(program(&mut ebpf, "pipe_waking"), "sched_waking", btf)?;
        Ok(Self {
            status: Shared::new(take_map(&mut ebpf, "STATUS"), 1)?,
            wakeups: Shared::new(take_map(&mut ebpf, "WAKEUP_COUNTS"), sizes.queues_per_cpu())?,
            exits: RingBuf::try_from(take_map(&mut ebpf, "EXITS")).map_err(Error::read)?,
            ebpf,
        })
    }

    /// Starts a timer on each of these CPUs. Call it once.
    pub fn sample(&mut self, cpus: &[u32]) -> Result<SampleRing, Error> {
        // An odd rate, for the same reason as 99.
        let rate = (SAMPLES_PER_NODE / cpus.len().max(1) as u32).clamp(3, SAMPLES_PER_CPU) | 1;
        let mut attach = || -> Result<(), ProgramError> {
            let program: &mut PerfEvent = program(&mut self.ebpf, "pipe_sample").try_into()?;
            program.load()?;
            cpus.iter().try_for_each(|&cpu| {
                let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
                let scope = PerfEventScope::AllProcessesOneCpu { cpu };
                let policy = SamplePolicy::Period(1_000_000_000 / u64::from(rate));
                program.attach(clock, scope, policy, false).map(drop)
            })
        };
        attach().map_err(|error| Error::refused("to sample the CPUs", &error))?;
        let ring = RingBuf::try_from(take_map(&mut self.ebpf, "SAMPLES"));
        ring.map(SampleRing).map_err(Error::read)
    }

    /// Every thread that lives. `now` is on the run queues' clock.
    pub fn threads(&mut self, now: u64) -> Result<Vec<ThreadTimes>, Error> {
        self.status[0].now.set(now);
        let output = iterate(program(&mut self.ebpf, "pipe_threads"))?;
        let records = output.chunks_exact(size_of::<ThreadTimes>());
        Ok(records.map(bytemuck::pod_read_unaligned).collect())
    }

    /// The threads that have ended since the last call.
    pub fn take_exits(&mut self) -> Vec<ThreadTimes> {
        /// More than the ring holds, so that a kernel that keeps filling it cannot keep us here.
        const MOST: usize = 1 << 16;
        let next = || Some(bytemuck::pod_read_unaligned(&self.exits.next()?));
        std::iter::from_fn(next).take(MOST).collect()
    }

    /// Since the last call, by css id.
    pub fn take_wakeups(&self) -> impl Iterator<Item = Wakeups> {
        self.wakeups.iter().filter_map(|counts| {
            let delay = Some(counts.delay.take()).filter(|&it| it != 0)?;
            let mut delays = Histogram::default();
            let buckets = counts.buckets.iter().map(|it| it.take()).enumerate();
            for (bucket, count) in buckets.filter(|&(_, count)| count != 0) {
                delays.record_kernel_bucket(bucket, count);
            }
            Some(Wakeups {
                cgroup: CgroupId(counts.cgroup_id.get()),
                delay: Duration::from_nanos(delay),
                delays,
            })
        })
    }

    /// How many exits, and how many samples, found their ring full since the last call.
    pub fn take_losses(&self) -> (u64, u64) {
        let status = &self.status[0];
        (status.lost_exits.take(), status.lost_samples.take())
    }
}

impl SampleRing {
    /// A sample with its frames.
    pub fn next(&mut self) -> Option<(CpuSample, Vec<u64>)> {
        let record = self.0.next()?;
        let (sample, frames) = record.split_at(size_of::<CpuSample>());
        let frames = frames.chunks_exact(size_of::<u64>());
        let frames = frames.map(bytemuck::pod_read_unaligned::<u64>).collect();
        Some((bytemuck::pod_read_unaligned(sample), frames))
    }
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut Program {
    (ebpf.program_mut(name)).expect("the embedded object has each program")
}

fn take_map(ebpf: &mut Ebpf, name: &str) -> Map {
    (ebpf.take_map(name)).expect("the embedded object has each map")
}
