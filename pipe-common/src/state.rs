//! The kernel's state, as far as the agent maps it into its own memory.

use bytemuck::Zeroable;

use crate::counter::CgroupIndex;
use crate::word::Word;

/// One CPU. The hooks touch it only under that CPU's run-queue lock, so they need no atomics. An
/// ordinary switch needs only the first cache line.
#[repr(C, align(128))]
#[derive(Zeroable)]
pub struct Cpu {
    /// The agent advances this to start a sample. Its lowest bit chooses the set of counters.
    pub generation: Word<u16>,
    /// The generation that the hooks are counting in.
    pub seen_generation: Word<u16>,
    /// The index of the cgroup that is running.
    pub holder: Word<u16>,
    /// The position of the 100 ms slice that the last switch was in.
    pub slice_position: Word<u8>,
    /// 1 inside a hook, which may still be adding to the previous generation's counters.
    pub busy: Word<u8>,
    /// Counts the changes of holder, and so points at the newest entry of the CPU's history.
    pub history_head: Word<u32>,
    /// Where the counters of `seen_generation` start.
    pub first_line: Word<u32>,
    /// The time of the last switch, or 0 before the first.
    pub clock: Word<u64>,
    /// The same moment on the clock that leaves out interrupts and steal, as CPU usage does.
    pub task_clock: Word<u64>,
    pub slice_end: Word<u64>,
    /// When `holder` got the CPU.
    pub held_since: Word<u64>,
    /// The address of the running thread's queue, to notice a change of cgroup.
    pub queue: Word<u64>,
    /// When Pipe's run began, set by the agent. Nothing before this counts.
    pub origin: Word<u64>,

    /// `holder` and `clock` as they were when `seen_generation` began.
    pub holder_at_generation: Word<u64>,
    pub clock_at_generation: Word<u64>,
    /// The longest wait that was sent in this generation.
    pub longest_sent: Word<u64>,
    /// Waits of this generation that reached the event threshold, and how many of them may be sent.
    pub long_waits: Word<u32>,
    pub waits_allowed: Word<u32>,
    pub episodes_sent: Word<u32>,
    /// Counts episodes, and so is the number of the newest in the CPU's log.
    pub episode_head: Word<u32>,
    /// By [`Loss`]. Never reset.
    pub losses: [Word<u32>; 4],
}

/// What the kernel programs had to give up. docs/metrics.md has the meaning of each.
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
    /// The iterator's answer: not 0 if core scheduling is in use.
    pub core_enabled: Word<u32>,
}

/// A css id is the CPU controller's own small number for a cgroup, which it gives to another once
/// that is gone. Cgroups with this css id or a higher one are summed in `other`.
pub const CSS_IDS: u32 = 1 << 15;

/// The cgroup that has a css id now, and its index.
#[repr(C)]
#[derive(Zeroable)]
pub struct CssRecord {
    /// An [`Assignment`], or 0. The kernel writes it after `cgroup_id`.
    pub assignment: Word<u64>,
    pub cgroup_id: Word<u64>,
}

/// A cgroup's serial number, which tells it from earlier ones with its css id, and the index that
/// it was assigned. They are one word, so that nobody sees one without the other.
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

/// The cgroup that has an index. The entry at `OTHER` is different: its `cgroup_id` counts the
/// cgroups that found no index free.
#[repr(C)]
#[derive(Zeroable)]
pub struct IndexOwner {
    /// 0 while the index is free. The kernel writes it after the other fields and the assignment.
    pub cgroup_id: Word<u64>,
    pub css_id: Word<u64>,
    /// The cgroup ids of its parent and those above, with zeros past the root. They place a cgroup
    /// that is removed before the agent has seen its directory.
    pub ancestors: [Word<u64>; 4],
}
