//! What decides who runs: cgroups' settings, their threads' policy and CPUs, and which CPUs were free.
//!
//! Reading all this for every cgroup would cost more than the rest of the agent. So it is read only
//! while somebody is profiling, and only for the cgroups that ran or waited most.

use std::collections::BTreeSet;
use std::time::Duration;

use super::identity::CgroupId;

/// CPU numbers.
pub type Cpus = BTreeSet<u16>;

/// As read at the end of one sample.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scheduling {
    /// The busiest cgroups and all their ancestors, without the root, in order of path.
    pub groups: Vec<Group>,
    /// The threads of the busiest cgroups, in rising order of id.
    pub threads: Vec<(CgroupId, Threads)>,
    /// For how long each online CPU was idle in this sample, in rising order of CPU.
    pub idle: Vec<(u16, Duration)>,
}

/// A cgroup as the CPU controller sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Spelled as in a [`Description`](super::identity::Description).
    pub path: String,
    pub settings: Settings,
    pub has_children: bool,
    /// `nr_periods` of `cpu.stat`. It counts from the cgroup's creation, not from the last sample.
    pub periods: u64,
    /// `nr_throttled`, likewise: the periods in which this cgroup's own quota ran out.
    pub throttled_periods: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub quota: Option<Duration>,
    pub period: Duration,
    /// `None` where the kernel has no such setting.
    pub burst: Option<Duration>,
    /// `cpu.shares` on cgroup v1, and `cpu.weight` on v2.
    pub weight: u32,
    /// `cpu.idle`; `None` where the kernel has no such setting.
    pub idle: Option<bool>,
}

impl Settings {
    pub fn limit_cores(&self) -> Option<f64> {
        Some(self.quota?.div_duration_f64(self.period))
    }
}

/// The threads of one cgroup that ran or waited since the previous sample. Each thread's figures
/// are the growth of its counters, so a cgroup has none in the first sample that finds it busy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Threads {
    /// Those that were runnable for at least a tenth as long as the busiest. The counts are 0 if
    /// threads that came and went within the sample did most of the work.
    pub active: u32,
    /// Those that always had work: runnable for nine tenths of the time, or without once sleeping.
    pub saturated: u32,
    /// How often the active ones went to sleep.
    pub sleeps: u64,
    /// The same, since they started. A service that is behind with its work has slept before, and
    /// a computation has not.
    pub sleeps_ever: u64,
    /// Whether most of the cgroup's CPU time went to real-time or deadline threads.
    pub is_real_time: bool,
    /// The CPUs on which any active thread may run.
    pub allowed: Cpus,
    /// The busiest thread's cpuset, where that is narrower than the machine.
    pub cpuset: Option<Cpuset>,
    /// The process of the busiest thread.
    pub process_id: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpuset {
    /// Of the highest cgroup that has these CPUs. On cgroup v1, it is in the cpuset hierarchy.
    pub path: String,
    /// Of the cgroup that the thread is in: `path`, or one below it.
    pub inner_path: String,
    pub cpus: Cpus,
    /// The most that it could be given.
    pub parent_cpus: Cpus,
}
