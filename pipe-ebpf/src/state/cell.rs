//! From a task group to its slot, with no hash look-up: each CPU has a cell for each group, at the
//! group's own small index, that caches the slot and follows the group's throttling there.

use core::hint::cold_path;

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, Stack};
use pipe_common::counter::{OTHER, Slot};
use pipe_common::state::{Claim, DIRECTORY_ENTRIES, Listing, Tenant};
use pipe_common::word::Word;

use super::array;
use super::cpu::Cpu;
use crate::kernel::{Access, Group, config};

#[map]
static CELLS: Array<Cell> = array(1);

#[map]
static DIRECTORY: Array<Listing> = array(DIRECTORY_ENTRIES);

#[map]
static CLAIMS: Array<Claim> = array(1);

#[map]
static FREE_SLOTS: Stack<Slot> = Stack::with_max_entries(1, 0);

/// One group on one CPU.
#[repr(C)]
pub struct Cell {
    serial: Word<u32>,
    /// The slot is looked up again in each generation, because the agent may have changed it.
    generation: Word<u16>,
    slot: Word<u16>,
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

impl Cell {
    #[inline(always)]
    fn at<A: Access>(cpu: Cpu, group: Group<A>) -> Option<&'static Self> {
        let per_cpu = config!(cells_per_cpu);
        CELLS.get(cpu.index * per_cpu + (group.index() & (per_cpu - 1)))
    }

    /// The cell of a group that has a thread on this CPU.
    #[inline(always)]
    pub fn of<A: Access>(cpu: Cpu, group: Group<A>) -> Option<&'static Self> {
        let cell = Self::at(cpu, group)?;
        let (serial, generation) = (group.serial(), cpu.seen_generation.get());
        if cell.serial.get() != serial {
            cell.flags.set(UNSEEN);
            cell.throttled_time.set(0);
            cell.since.set(0);
            cell.newest_episode.set(0);
            cell.serial.set(serial);
        } else if cell.generation.get() == generation {
            return Some(cell);
        }
        cold_path();
        let slot = pipe_slot_of(group.index(), serial, group.cgroup_id());
        cell.slot.set(slot as u16);
        cell.generation.set(generation);
        Some(cell)
    }

    /// What is known of a group on this CPU, for a reader without the lock to work on.
    #[inline(always)]
    pub fn copy_of(cpu: Cpu, group: Group) -> Option<Self> {
        let cell = Self::at(cpu, group)?;
        let known = u32::from(cell.serial.get() == group.serial());
        let slot = pipe_slot_of(group.index(), group.serial(), group.cgroup_id());
        Some(Self {
            serial: Word::new(0),
            generation: Word::new(0),
            slot: Word::new(slot as u16),
            throttled_time: Word::new(0),
            since: Word::new(cell.since.get() * u64::from(known)),
            newest_episode: Word::new(cell.newest_episode.get() * known),
            flags: Word::new(cell.flags.get() * known),
        })
    }

    #[inline(always)]
    pub fn slot(&self) -> Slot {
        self.slot.get().into()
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
/// the agent then adds up both slots.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_slot_of(index: u32, serial: u32, cgroup_id: u64) -> Slot {
    let Some(listing) = DIRECTORY.get(index) else {
        aya_log_ebpf::debug!((), "cgroup {} is past the directory's end", cgroup_id);
        return OTHER;
    };
    let tenant = Tenant(listing.tenant.get());
    if tenant.is(serial) {
        return tenant.slot();
    }

    let slot = FREE_SLOTS.pop().ok().flatten().unwrap_or(OTHER);
    listing.cgroup_id.set(cgroup_id);
    listing.tenant.set(Tenant::new(serial, slot).0);
    if let Some(claim) = CLAIMS.get(slot) {
        if slot == OTHER {
            claim.cgroup_id.add(1);
        } else {
            claim.listing.set(index.into());
            claim.cgroup_id.set(cgroup_id);
        }
    }
    slot
}
