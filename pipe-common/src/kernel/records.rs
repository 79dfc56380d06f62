//! The values of the maps that only the kernel programs use. All start as zeros.

use core::mem::offset_of;

use bytemuck::Zeroable;

use crate::counter::CgroupIndex;
use crate::event::{HOLDERS, Share, Wait};
use crate::word::Word;

/// What Pipe knows of one cgroup's queue on one CPU.
#[repr(C)]
#[derive(Zeroable)]
pub struct QueueState {
    /// The serial number of the cgroup that this is about.
    pub serial: Word<u32>,
    /// When `cgroup_index` was looked up. It holds for one generation, as the agent may change it.
    pub generation: Word<u16>,
    pub cgroup_index: Word<u16>,
    /// How much of the queue's throttled time has been dealt with.
    pub throttled_time: Word<u64>,
    /// During an episode, when it began. Otherwise, a time by which the last episode had ended.
    pub since: Word<u64>,
    /// The number of its last finished episode in the CPU's log, or 0.
    pub newest_episode: Word<u32>,
    /// One of the constants below.
    pub phase: Word<u32>,
}

impl QueueState {
    /// The queue is not throttled, as far as Pipe knows.
    pub const UNTHROTTLED: u32 = 0;
    /// An episode is going on.
    pub const THROTTLED: u32 = 1;
    /// The queue has not been looked at yet, so its throttled time may be older than Pipe's run.
    pub const UNSEEN: u32 = 2;
    /// A function hook has counted the episode by which the queue's throttled time will next grow.
    pub const COUNTED: u32 = 4;
}

pub const HISTORY_LENGTH: usize = 1024;

/// One CPU's latest changes of holder, as a ring.
pub type HistoryRing = [Word<u64>; HISTORY_LENGTH];

pub const EPISODE_LOG_LENGTH: usize = 512;

/// One CPU's latest episodes, as a ring. Episodes are numbered from 1.
pub type EpisodeLog = [LoggedEpisode; EPISODE_LOG_LENGTH];

#[repr(C)]
#[derive(Zeroable)]
pub struct LoggedEpisode {
    pub start: Word<u64>,
    pub end: Word<u64>,
    /// Shows whether the entry has been overwritten since its number was noted.
    pub number: Word<u32>,
    /// The number of the same queue's episode before this one, or 0.
    pub previous: Word<u32>,
}

/// What Pipe remembers of one thread. [`threads`](super::threads) has the format.
#[repr(C)]
#[derive(Zeroable)]
pub struct ThreadRecord {
    pub id_and_delay: Word<u64>,
    pub carried: Word<u64>,
}

/// A [`Wait`] that is being worked out. Global functions can share nothing but maps, so it cannot
/// be on the stack. It consists of `Word`s because callers and callees all hold references to it.
#[repr(C)]
#[derive(Zeroable)]
pub struct Scratch {
    pub end: Word<u64>,
    pub duration: Word<u64>,
    pub throttled: Word<u64>,
    pub thread_id: Word<u32>,
    pub cgroup_index: Word<CgroupIndex>,
    pub thread_name: [Word<u64>; 2],
    pub cpu: Word<u32>,
    pub holder_count: Word<u32>,
    pub holders: [Word<Share>; HOLDERS],
}

/// The kernel sends a `Scratch`, and the agent reads those bytes as a `Wait`.
macro_rules! assert_same_layout {
    ($($field:ident),+) => {
        const _: () = {
            assert!(size_of::<Scratch>() == size_of::<Wait>());
            $(assert!(offset_of!(Scratch, $field) == offset_of!(Wait, $field));)+
        };
    };
}
assert_same_layout!(
    end,
    duration,
    throttled,
    thread_id,
    cgroup_index,
    thread_name,
    cpu,
    holder_count,
    holders
);
