//! Finding a cgroup's index, and the state of its queue on one CPU, with no hash look-up.
//!
//! Each CPU has an array of [`QueueState`]s, by the css id that the kernel gave the cgroup. The
//! state caches the cgroup's index, so the maps that CPUs share are read once in each generation.

use core::hint::cold_path;

use super::cpu::Cpu;
use super::maps::Maps;
use super::records::QueueState;
use super::scheduler::Group;
use crate::counter::{CgroupIndex, OTHER};
use crate::state::Assignment;
use crate::word::Word;

impl QueueState {
    #[inline(always)]
    fn at<'m>(cpu: Cpu<'m, impl Maps>, group: impl Group) -> Option<&'m Self> {
        let per_cpu = cpu.maps.queues_per_cpu();
        cpu.maps
            .queue_state(cpu.number * per_cpu + (group.css_id() & (per_cpu - 1)))
    }

    /// The state of a cgroup's queue on this CPU. It starts afresh if it was another cgroup's.
    #[inline(always)]
    pub(super) fn of<'m>(cpu: Cpu<'m, impl Maps>, group: impl Group) -> Option<&'m Self> {
        let state = Self::at(cpu, group)?;
        let (serial, generation) = (group.serial(), cpu.seen_generation.get());
        if state.serial.get() != serial {
            cold_path();
            state.phase.set(Self::UNSEEN);
            state.throttled_time.set(0);
            state.since.set(0);
            state.newest_episode.set(0);
            state.serial.set(serial);
        } else if state.generation.get() == generation {
            return Some(state);
        }
        cold_path();
        let index = cpu.maps.pipe_cgroup_index(
            group.css_id(),
            serial,
            group.cgroup_id(),
            group.parent_address(),
        );
        state.cgroup_index.set(index as u16);
        state.generation.set(generation);
        Some(state)
    }

    /// A private copy for the task iterator, which holds no lock and so must not change the state.
    #[inline(always)]
    pub(super) fn copy_of(cpu: Cpu<impl Maps>, group: impl Group) -> Option<Self> {
        let state = Self::at(cpu, group)?;
        // Another cgroup's state copies as zeros.
        let is_its_own = u32::from(state.serial.get() == group.serial());
        let index = cpu.maps.pipe_cgroup_index(
            group.css_id(),
            group.serial(),
            group.cgroup_id(),
            group.parent_address(),
        );
        Some(Self {
            serial: Word::new(0),
            generation: Word::new(0),
            cgroup_index: Word::new(index as u16),
            throttled_time: Word::new(0),
            since: Word::new(state.since.get() * u64::from(is_its_own)),
            newest_episode: Word::new(state.newest_episode.get() * is_its_own),
            phase: Word::new(state.phase.get() * is_its_own),
        })
    }

    #[inline(always)]
    pub(super) fn cgroup_index(&self) -> CgroupIndex {
        self.cgroup_index.get().into()
    }

    #[inline(always)]
    pub(super) fn is_throttled(&self) -> bool {
        self.phase.get() == Self::THROTTLED
    }

    #[inline(always)]
    pub(super) fn was_throttled_after(&self, time: u64) -> bool {
        self.since.get() > time || self.is_throttled()
    }
}

/// Looks up a cgroup's index, and assigns it a free one if it is new. Two CPUs may each assign one
/// to the same cgroup; the agent then adds up both.
#[inline(always)]
pub fn cgroup_index(
    maps: &impl Maps,
    css_id: u32,
    serial: u32,
    cgroup_id: u64,
    mut parent: u64,
) -> CgroupIndex {
    let Some(record) = maps.css_record(css_id) else {
        return OTHER;
    };
    let assignment = Assignment(record.assignment.get());
    if assignment.is(serial) {
        return assignment.cgroup_index();
    }

    let index = maps.take_free_index().unwrap_or(OTHER);
    let Some(owner) = maps.index_owner(index) else {
        return OTHER;
    };
    for ancestor in &owner.ancestors {
        let group = maps.group_at(parent);
        ancestor.set(if parent == 0 { 0 } else { group.cgroup_id() });
        parent = group.parent_address();
    }
    // The agent reads these in the opposite order, with acquire loads. So an owner that it sees has
    // its css id, ancestors and assignment, and an assignment that it sees has its cgroup id.
    record.cgroup_id.set(cgroup_id);
    owner.css_id.set(css_id.into());
    maps.barrier();
    record.assignment.set(Assignment::new(serial, index).0);
    maps.barrier();
    if index == OTHER {
        owner.cgroup_id.add(1);
    } else {
        owner.cgroup_id.set(cgroup_id);
    }
    index
}
