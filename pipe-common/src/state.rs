//! The kernel's state, as far as the agent maps it into its own memory.

use crate::counter::{CgroupIndex, PerCpuCounters};
use crate::word::Word;

/// One CPU. The hooks touch it only under that CPU's run-queue lock, so they need no atomics.
/// The first cache line is all that an ordinary switch needs, beside the table.
#[repr(C, align(64))]
pub struct Cpu {
    /// The agent advances this to start a sample. Its lowest bit chooses the table.
    pub generation: Word<u16>,
    pub seen_generation: Word<u16>,
    /// The index that runs now.
    pub holder: Word<u16>,
    pub slice_position: Word<u8>,
    /// 1 inside a hook, which may still be adding to the previous generation's table.
    pub busy: Word<u8>,
    /// Counts the changes of holder; the newest entry of the CPU's history.
    pub history_head: Word<u64>,
    /// The last switch, or 0 before the first.
    pub clock: Word<u64>,
    /// The same moment on the clock that leaves out interrupts and steal, as CPU usage does.
    pub task_clock: Word<u64>,
    pub slice_end: Word<u64>,
    pub held_since: Word<u64>,
    /// The address of the running thread's queue, to notice a change of cgroup.
    pub queue: Word<u64>,
    /// Set by the agent: nothing before this counts.
    pub origin: Word<u64>,

    /// `holder` and `clock` as they were when `seen_generation` began.
    pub holder_at_generation: Word<u64>,
    pub clock_at_generation: Word<u64>,
    /// Waits of this generation that reached the event threshold, and how many of them may be sent.
    pub long_waits: Word<u32>,
    pub waits_allowed: Word<u32>,
    pub episodes_sent: Word<u32>,
    pub longest_sent: Word<u64>,
    /// Counts episodes; the newest entry of the CPU's log of them.
    pub episode_head: Word<u32>,
    /// By [`Loss`]. Never reset.
    pub losses: [Word<u32>; 4],

    pub counters: [PerCpuCounters; 2],
}

#[derive(Clone, Copy)]
pub enum Loss {
    RingFull,
    RateCap,
    WakeTime,
    ThreadState,
}

/// What the agent asks of the task iterator.
#[repr(C)]
pub struct TaskIterRequest {
    /// 0 to set baselines; otherwise, list the waits still going on at this time.
    pub now: Word<u64>,
}

/// Cgroups with a higher number than this, among those that the CPU controller has at one time,
/// are summed in `other`.
pub const CSS_IDS: u32 = 1 << 15;

/// A cgroup's index, at the index that the CPU controller gave the cgroup and will give again.
#[repr(C)]
pub struct CssRecord {
    pub assignment: Word<u64>,
    pub cgroup_id: Word<u64>,
}

/// A cgroup's serial number, which tells it from others at the same index, and its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assignment(pub u64);

impl Assignment {
    const ASSIGNED: u64 = 1 << 16;

    #[inline(always)]
    pub fn new(serial: u32, cgroup_index: CgroupIndex) -> Self {
        Self((u64::from(serial) << 32) | Self::ASSIGNED | u64::from(cgroup_index))
    }

    #[inline(always)]
    pub fn cgroup_index(self) -> CgroupIndex {
        CgroupIndex::from(self.0 as u16)
    }

    #[inline(always)]
    pub fn with_index(self, cgroup_index: CgroupIndex) -> Self {
        Self::new((self.0 >> 32) as u32, cgroup_index)
    }

    #[inline(always)]
    pub fn is(self, serial: u32) -> bool {
        self.0 >> 16 == Self::new(serial, 0).0 >> 16
    }
}

/// Who took an index. The one at `OTHER` only counts, in `cgroup_id`, those that found none free.
#[repr(C)]
pub struct IndexOwner {
    /// 0 while the index is free. Written last.
    pub cgroup_id: Word<u64>,
    pub css_id: Word<u64>,
}
