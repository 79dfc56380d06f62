//! What the programs that look at single threads hand to the agent.

use bytemuck::{Pod, Zeroable};

use crate::word::Word;

/// What the loader asks of the programs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Options {
    /// Whether a thread that ends sends its [`ThreadTimes`].
    pub sends_exits: u32,
    /// Whether a [`CpuSample`] has frames.
    pub takes_stacks: u32,
    /// How many [`Waking`]s there are, less one. That number is a power of two.
    pub waking_mask: u32,
}

#[repr(C)]
#[derive(Zeroable)]
pub struct Status {
    /// The agent writes the time here before it runs the iterator.
    pub now: Word<u64>,
    /// Records for which a ring buffer had no room.
    pub lost_exits: Word<u64>,
    pub lost_samples: Word<u64>,
}

/// As the kernel keeps them: up to 15 bytes, and zeros after those.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Names {
    pub process: [u8; 16],
    pub thread: [u8; 16],
}

/// One thread's counters, since it started.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThreadTimes {
    pub cgroup_id: u64,
    /// Tells it from an earlier thread that had its id.
    pub started_at: u64,
    pub ran: u64,
    /// With a wait that is still going on.
    pub waited: u64,
    pub sleeps: u64,
    pub id: u64,
    pub names: Names,
}

/// The most frames of the kernel, and of a program, that a sample has.
pub const KERNEL_FRAMES: usize = 64;
pub const USER_FRAMES: usize = 127;

/// What ran on a CPU at one instant. Its frames follow it, innermost first and the kernel's first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CpuSample {
    pub cgroup_id: u64,
    pub taken_at: u64,
    /// Changes when the process executes another program, and is 0 for a thread of the kernel.
    pub address_space: u64,
    /// The word on top of the program's stack. In a function that has no frame, it leads to the caller.
    pub top_of_stack: u64,
    pub process_id: u32,
    pub kernel_frames: u32,
    pub names: Names,
}

/// A thread that has been woken and has not run yet.
#[repr(C)]
pub struct Waking {
    pub id: Word<u32>,
    /// How many times it had got a CPU, so that a later turn is not taken for this wake-up's.
    pub runs: Word<u32>,
    /// On the monotonic clock.
    pub at: Word<u64>,
    pub run_delay: Word<u64>,
}

/// Wake-up delays get the [buckets](crate::bucket) up to 34 ms. The last also holds longer ones.
pub const WAKEUP_BUCKETS: usize = 123;

/// The wake-ups of the cgroup that has one css id, since the agent last took them.
#[repr(C)]
#[derive(Zeroable)]
pub struct WakeupCounts {
    pub cgroup_id: Word<u64>,
    pub delay: Word<u64>,
    /// Tells the cgroup from an earlier one that had its css id.
    pub serial: Word<u32>,
    pub buckets: [Word<u32>; WAKEUP_BUCKETS],
}
