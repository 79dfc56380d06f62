//! The records that go through the ring buffer. Their sizes tell them apart.

use bytemuck::{Pod, Zeroable};

use crate::counter::CgroupIndex;

pub const HOLDERS: usize = 16;

/// A long wait. Its time is in the counters too; its bucket is not.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Wait {
    pub end: u64,
    /// With what the thread waited on other CPUs before, which `throttled` and `holders` leave out.
    pub duration: u64,
    pub throttled: u64,
    pub thread_id: u32,
    pub cgroup_index: CgroupIndex,
    pub thread_name: [u8; 16],
    pub cpu: u32,
    pub holder_count: u32,
    pub holders: [Share; HOLDERS],
}

/// A cgroup, and how long it held the CPU during a wait.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Share(u64);

impl Share {
    #[inline(always)]
    pub fn new(holder: CgroupIndex, time: u64) -> Self {
        Self((time << 16) | u64::from(holder))
    }

    #[inline(always)]
    pub fn holder(self) -> CgroupIndex {
        CgroupIndex::from(self.0 as u16)
    }

    #[inline(always)]
    pub fn time(self) -> u64 {
        self.0 >> 16
    }
}

/// A throttle episode. Neither its time nor its bucket is in the counters.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Episode {
    pub start: u64,
    pub end: u64,
    pub cgroup_index: CgroupIndex,
    pub cpu: u32,
}
