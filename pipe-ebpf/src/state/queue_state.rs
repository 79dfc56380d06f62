//! From a task group to its index, with no hash look-up: each CPU has a queue state for each group, at the
//! group's own small index, that caches the index and follows the group's throttling there.

use core::hint::cold_path;

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, Stack};
use pipe_common::counter::{CgroupIndex, OTHER};
use pipe_common::state::{Assignment, CSS_IDS, CssRecord, IndexOwner};
use pipe_common::word::Word;

use super::array;
use super::cpu::Cpu;
use crate::kernel::{Access, Group, config};

#[map]
static QUEUE_STATES: Array<QueueState> = array(1);

#[map]
static CSS_RECORDS: Array<CssRecord> = array(CSS_IDS);

#[map]
static INDEX_OWNERS: Array<IndexOwner> = array(1);

#[map]
static FREE_INDEXES: Stack<CgroupIndex> = Stack::with_max_entries(1, 0);

/// One group on one CPU.
#[repr(C)]
pub struct QueueState {
    serial: Word<u32>,
    /// The index is looked up again in each generation, because the agent may have changed it.
    generation: Word<u16>,
    cgroup_index: Word<u16>,
    /// The queue's throttled time, as far as it is accounted for.
    pub throttled_time: Word<u64>,
    /// With [`OPEN`], when the current episode began. Otherwise, no episode ends after this.
    pub since: Word<u64>,
    /// In the CPU's log; 0 for none.
    pub newest_episode: Word<u32>,
    pub flags: Word<u32>,
}

/// An episode is going on.
pub const OPEN: u32 = 1;
/// The queue has not been looked at yet, so its throttled time may be older than Pipe's run.
pub const UNSEEN: u32 = 2;
/// A function hook reported the episode by which the queue's throttled time has grown.
pub const REPORTED: u32 = 4;

impl QueueState {
    #[inline(always)]
    fn at<A: Access>(cpu: Cpu, group: Group<A>) -> Option<&'static Self> {
        let per_cpu = config!(queues_per_cpu);
        QUEUE_STATES.get(cpu.index * per_cpu + (group.css_id() & (per_cpu - 1)))
    }

    /// The queue state of a group that has a thread on this CPU.
    #[inline(always)]
    pub fn of<A: Access>(cpu: Cpu, group: Group<A>) -> Option<&'static Self> {
        let state = Self::at(cpu, group)?;
        let (serial, generation) = (group.serial(), cpu.seen_generation.get());
        if state.serial.get() != serial {
            state.flags.set(UNSEEN);
            state.throttled_time.set(0);
            state.since.set(0);
            state.newest_episode.set(0);
            state.serial.set(serial);
        } else if state.generation.get() == generation {
            return Some(state);
        }
        cold_path();
        let cgroup_index = pipe_cgroup_index(group.css_id(), serial, group.cgroup_id());
        state.cgroup_index.set(cgroup_index as u16);
        state.generation.set(generation);
        Some(state)
    }

    /// What is known of a group on this CPU, for a reader without the lock to work on.
    #[inline(always)]
    pub fn copy_of(cpu: Cpu, group: Group) -> Option<Self> {
        let state = Self::at(cpu, group)?;
        let known = u32::from(state.serial.get() == group.serial());
        let cgroup_index = pipe_cgroup_index(group.css_id(), group.serial(), group.cgroup_id());
        Some(Self {
            serial: Word::new(0),
            generation: Word::new(0),
            cgroup_index: Word::new(cgroup_index as u16),
            throttled_time: Word::new(0),
            since: Word::new(state.since.get() * u64::from(known)),
            newest_episode: Word::new(state.newest_episode.get() * known),
            flags: Word::new(state.flags.get() * known),
        })
    }

    #[inline(always)]
    pub fn cgroup_index(&self) -> CgroupIndex {
        self.cgroup_index.get().into()
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.flags.get() & OPEN != 0
    }

    #[inline(always)]
    pub fn was_throttled_after(&self, time: u64) -> bool {
        self.since.get() > time || self.is_open()
    }
}

/// Looks a group up in the directory, and lists it if it is new. Two CPUs may both list one group;
/// the agent then adds up both indexes.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_cgroup_index(css_id: u32, serial: u32, cgroup_id: u64) -> CgroupIndex {
    let Some(record) = CSS_RECORDS.get(css_id) else {
        aya_log_ebpf::debug!((), "cgroup {} is past the directory's end", cgroup_id);
        return OTHER;
    };
    let assignment = Assignment(record.assignment.get());
    if assignment.is(serial) {
        return assignment.cgroup_index();
    }

    let cgroup_index = FREE_INDEXES.pop().ok().flatten().unwrap_or(OTHER);
    record.cgroup_id.set(cgroup_id);
    record
        .assignment
        .set(Assignment::new(serial, cgroup_index).0);
    if let Some(owner) = INDEX_OWNERS.get(cgroup_index) {
        if cgroup_index == OTHER {
            owner.cgroup_id.add(1);
        } else {
            owner.css_id.set(css_id.into());
            owner.cgroup_id.set(cgroup_id);
        }
    }
    cgroup_index
}
