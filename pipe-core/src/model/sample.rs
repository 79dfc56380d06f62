//! One second of one node: the engine's only input, whether live, replayed or remote.

use std::time::{Duration, SystemTime};

use super::detail::Detail;
use super::histogram::Histogram;
use super::identity::{CgroupId, Description};
use super::range::Interval;
use super::scheduling::Scheduling;

/// The interval over which CPU use is measured to show bursts.
pub const SLICE: Duration = Duration::from_millis(100);

/// What happened since the previous sample. The last of a run is shorter than a second, and one
/// taken after the agent was held up is longer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    pub ended_at: SystemTime,
    /// By the monotonic clock.
    pub duration: Duration,
    /// How many [`SLICE`]s ended in this sample; the last of a run includes the one cut short.
    /// 0 if the agent was held up for longer than the kernel keeps them.
    pub slices: u16,
    /// Cgroups that are new or whose name or limit changed. Every id is described no later than
    /// in the sample that first uses it.
    pub described: Vec<(CgroupId, Description)>,
    /// Cgroups that no later sample mentions. This one still may.
    pub removed: Vec<CgroupId>,
    /// The cgroups that ran or waited, in rising order of id.
    pub activity: Vec<Activity>,
    /// A few of the longest waits that ended in this sample, longest first. `activity` counts them.
    pub worst_waits: Vec<LongWait>,
    /// Waits still going on at `ended_at`, where the source was asked for them. Not a delta: a later
    /// sample counts each in full, so only those of a window's last sample are added to its totals.
    pub unfinished_waits: Vec<LongWait>,
    pub node_cpu: NodeCpu,
    /// No zero counts.
    pub losses: Vec<(Loss, u64)>,
    /// For how long interrupts or the hypervisor had a CPU while each cgroup held it, in rising order
    /// of id and with no zeros. `None` in a recording that predates the figure.
    pub interrupted: Option<Vec<(CgroupId, Duration)>>,
    /// Where the source was asked for it.
    pub scheduling: Option<Box<Scheduling>>,
    /// Likewise.
    pub detail: Option<Box<Detail>>,
    /// Set where a look-back summed several samples into this one. It then has no slices.
    pub merged: Option<Box<Merged>>,
}

impl Sample {
    pub fn interval(&self) -> Interval {
        let end = self.ended_at;
        let start = end.checked_sub(self.duration).unwrap_or(end);
        Interval { start, end }
    }

    /// Zero also where the sample does not tell.
    pub fn interrupted_of(&self, cgroup: CgroupId) -> Duration {
        let all = self.interrupted.as_deref().unwrap_or_default();
        let at = all.binary_search_by_key(&cgroup, |&(id, _)| id);
        at.map_or(Duration::ZERO, |at| all[at].1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Merged {
    /// The waiting that each cgroup caused and that its victims list under `other`, for lack of
    /// room. In rising order of id.
    pub unlisted: Vec<(CgroupId, Duration)>,
}

/// What one cgroup did in one sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activity {
    pub cgroup: CgroupId,
    pub cpu: Duration,
    /// Microseconds of CPU in each of the sample's slices, oldest first. Empty if all are zero.
    pub cpu_slices: Vec<u32>,
    pub waits: Histogram,
    /// The time that those waits took.
    pub waited: WaitedFor,
    pub episodes: Histogram,
    /// The time that those episodes took, summed over CPUs.
    pub throttled: Duration,
    /// Wall-clock time with one of them on at least one CPU. Episodes count when they end, so this
    /// can exceed the sample's duration.
    pub throttled_wall: Duration,
}

impl Activity {
    pub fn none(cgroup: CgroupId) -> Self {
        Self {
            cgroup,
            cpu: Duration::ZERO,
            cpu_slices: Vec::new(),
            waits: Histogram::default(),
            waited: WaitedFor::default(),
            episodes: Histogram::default(),
            throttled: Duration::ZERO,
            throttled_wall: Duration::ZERO,
        }
    }
}

/// Waiting time, split by what stood in the way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitedFor {
    /// Inside a throttle episode.
    pub throttle: Duration,
    /// The CPU was idle.
    pub wakeup: Duration,
    /// A cgroup held the CPU, perhaps the waiter's own. In rising order of id, each once.
    pub holders: Vec<(CgroupId, Duration)>,
}

impl WaitedFor {
    pub fn total(&self) -> Duration {
        self.throttle + self.wakeup + self.holders.iter().map(|&(_, held)| held).sum::<Duration>()
    }
}

/// One wait, shown by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LongWait {
    pub cgroup: CgroupId,
    pub thread_id: u32,
    pub thread_name: String,
    pub cpu: u16,
    /// How long before the sample's end the wait ended.
    pub ended_ago: Duration,
    pub duration: Duration,
    /// Covers the time on `cpu`; what is missing from `duration` was spent on other CPUs' queues.
    pub waited: WaitedFor,
}

/// The node's CPU time, summed over CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeCpu {
    pub busy: Duration,
    pub idle: Duration,
    pub steal: Duration,
}

/// Why something was not recorded in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// A wait or episode found the ring buffer full, and is known only by its bucket.
    RingFull,
    /// A wait or episode was past the cap per CPU per second, and is known only by its bucket.
    RateCap,
    /// The agent was held up, and CPU time could not be placed in its slice.
    CpuSlices,
    /// A cgroup was past `--max-cgroups`, and is summed in `other`.
    CgroupLimit,
    /// The kernel lost the moment at which a sleeper woke, and its wait is counted as instant.
    WakeTime,
    /// A thread moved between CPUs while it waited, and the time before the move is not known.
    ThreadState,
}

impl Loss {
    pub const ALL: [Self; 6] = [
        Self::RingFull,
        Self::RateCap,
        Self::CpuSlices,
        Self::CgroupLimit,
        Self::WakeTime,
        Self::ThreadState,
    ];

    /// The `reason` label. Its first word says whether totals or only detail were lost.
    pub fn reason(self) -> &'static str {
        match self {
            Self::RingFull => "detail_ring_full",
            Self::RateCap => "detail_rate_cap",
            Self::CpuSlices => "detail_cpu_slices",
            Self::CgroupLimit => "detail_cgroup_limit",
            Self::WakeTime => "detail_wake_time",
            Self::ThreadState => "totals_thread_state",
        }
    }
}
