//! Which thread, and which code: what a sample has only where somebody asked for it.

use std::sync::Arc;
use std::time::Duration;

use super::histogram::Histogram;
use super::identity::CgroupId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    /// A cgroup may be listed more than once.
    pub wakeups: Vec<Wakeups>,
    /// The groups that ran or waited. `None` where threads were not asked for.
    pub threads: Option<Vec<ThreadGroup>>,
    /// `None` where stacks were not asked for. Those of a period that has not ended, or whose
    /// symbols took long to find, come with a later sample.
    pub stacks: Option<Vec<Stack>>,
    /// Threads whose last moments are missing from `threads`, as they ended too fast to be listed.
    pub lost_exits: u64,
    /// CPU samples that were taken and not read.
    pub lost_samples: u64,
}

/// The delays from the calls that woke a cgroup's threads until they ran, less their waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wakeups {
    pub cgroup: CgroupId,
    pub delays: Histogram,
    /// Their sum.
    pub delay: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadName {
    pub process: Arc<str>,
    /// Less a trailing number, so that the threads of a pool are one group.
    pub thread: Arc<str>,
}

impl ThreadName {
    /// Stands for the groups that found no room. No name from the kernel is this long.
    pub fn rest() -> Self {
        let name: Arc<str> = "(all other threads)".into();
        Self {
            process: name.clone(),
            thread: name,
        }
    }
}

/// What the threads of one name did in one cgroup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadGroup {
    pub cgroup: CgroupId,
    pub name: ThreadName,
    /// Those that still live, and have run or waited since the agent began to look.
    pub living: u32,
    pub ended: u32,
    /// Those that went to sleep, among the ones that were there when the agent began to look.
    pub slept: u32,
    /// How often any of them went to sleep.
    pub sleeps: u32,
    pub cpu: Duration,
    /// With the part of a wait that is still going on.
    pub waited: Duration,
    /// The part of `cpu` that fell into periods whose quota ran out, estimated by sampling. `None`
    /// where the kernel refused that.
    pub throttled_period_cpu: Option<Duration>,
}

impl ThreadGroup {
    /// Adds other threads of the same time.
    pub fn absorb(&mut self, other: &Self) {
        self.living = self.living.saturating_add(other.living);
        self.ended = self.ended.saturating_add(other.ended);
        self.slept = self.slept.saturating_add(other.slept);
        self.sleeps = self.sleeps.saturating_add(other.sleeps);
        self.cpu += other.cpu;
        self.waited += other.waited;
        let both = self.throttled_period_cpu.zip(other.throttled_period_cpu);
        self.throttled_period_cpu = both.map(|(ours, theirs)| ours + theirs);
    }
}

/// Names of functions, outermost first.
pub type Frames = Arc<[Arc<str>]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    pub cgroup: CgroupId,
    pub name: ThreadName,
    /// It was sampled in a period in which the quota over its cgroup ran out.
    pub is_throttled: bool,
    pub frames: Frames,
    pub samples: u32,
}

/// The frames that are no function's name. Code without symbols is its file's name in brackets.
pub mod frame {
    /// Code without frame pointers hides its callers.
    pub const MISSING: &str = "[missing frames]";
    pub const TOO_DEEP: &str = "[stack too deep]";
    /// Code in memory that is no file, and that no perf map names.
    pub const JIT: &str = "[generated code]";
    /// The kernel's code in every process, which tells the time.
    pub const VDSO: &str = "[vdso]";
    /// The process ended too soon, or its symbols were given up on.
    pub const UNREADABLE: &str = "[unreadable process]";
    /// Stands for stacks that found no room.
    pub const REST: &str = "[all other stacks]";
    /// Ends the name of each of the kernel's functions, as other profilers have it.
    pub const IN_KERNEL: &str = "_[k]";
    pub const KERNEL_UNNAMED: &str = "[kernel]";

    pub fn is_unnamed(frame: &str) -> bool {
        frame.starts_with('[') && frame.ends_with(']') && !frame.ends_with(IN_KERNEL)
    }
}
