//! Which cgroup held each CPU when. A CPU's history is a ring with an entry for each change of
//! holder; a switch between two threads of one cgroup adds none.

use super::cpu::Cpu;
use super::maps::Maps;
use super::records::{HISTORY_LENGTH, HistoryRing};
use super::verifier::{opaque, wrapped};
use crate::counter::{CgroupIndex, OTHER};

/// Most waits end within this many changes, whose entries are still in the processor's cache.
const RECENT: u64 = 32;

/// A change of holder: the low 48 bits of its time (78 hours), above the new holder.
#[derive(Clone, Copy)]
pub(super) struct Change(u64);

impl Change {
    #[inline(always)]
    fn new(holder: CgroupIndex, time: u64) -> Self {
        Self(time << 16 | u64::from(holder))
    }

    #[inline(always)]
    pub fn holder(self) -> CgroupIndex {
        CgroupIndex::from(self.0 as u16)
    }

    /// How long before `time` it happened; negative if it happened afterwards.
    #[inline(always)]
    pub fn age_at(self, time: u64) -> i64 {
        (time << 16 | 0xffff).wrapping_sub(self.0) as i64 >> 16
    }
}

/// Starts a CPU's history. It fills the whole ring, as zeros would read as changes.
#[inline(always)]
pub(super) fn begin(cpu: Cpu<impl Maps>, holder: CgroupIndex, since: u64) {
    cpu.held_since.set(since);
    cpu.maps
        .pipe_fill_history(cpu.number, Change::new(holder, since).0);
    cpu.holder.set(holder as u16);
}

#[inline(always)]
pub fn fill(maps: &impl Maps, cpu: u32, change: u64) -> Option<()> {
    for entry in maps.history(cpu)? {
        entry.set(change);
    }
    Some(())
}

#[inline(always)]
pub(super) fn change_holder(cpu: Cpu<impl Maps>, holder: CgroupIndex, since: u64) -> Option<()> {
    let ring = cpu.maps.history(cpu.number)?;
    let head = cpu.history_head.get().wrapping_add(1);
    ring[wrapped::<HISTORY_LENGTH>(head.into())].set(Change::new(holder, since).0);
    cpu.history_head.set(head);
    cpu.holder.set(holder as u16);
    cpu.held_since.set(since);
    Some(())
}

/// A CPU's history, for reading backwards from the newest change.
#[derive(Clone, Copy)]
pub(super) struct History<'m> {
    ring: &'m HistoryRing,
    head: u64,
}

impl<'m> History<'m> {
    #[inline(always)]
    pub fn of(cpu: Cpu<'m, impl Maps>) -> Option<Self> {
        let ring = cpu.maps.history(cpu.number)?;
        Some(Self {
            ring,
            head: cpu.history_head.get().into(),
        })
    }

    /// The change that is `steps` before the newest.
    #[inline(always)]
    pub fn back(self, steps: u64) -> Change {
        Change(self.ring[wrapped::<HISTORY_LENGTH>(self.head.wrapping_sub(steps))].get())
    }

    /// How many steps back the last change at or before `time` is. If the history does not reach
    /// that far, the steps to the oldest change.
    #[inline(always)]
    pub fn steps_to(self, time: u64) -> u64 {
        // A binary search without branches. The processor could not predict them, and each would
        // double the verifier's work.
        let halve = |steps: u64, half: u64| {
            let is_later = opaque(self.back(steps + half - 1).age_at(time) as u64) >> 63;
            steps + is_later * half
        };
        let mut steps = 0;
        if self.back(RECENT - 1).age_at(time) < 0 {
            steps = [512, 256, 128, 64, 32].into_iter().fold(0, halve);
        }
        [16, 8, 4, 2, 1].into_iter().fold(steps, halve)
    }
}

/// The cgroup that held the CPU at `time`.
///
/// A time that is older than the history is wrapped into it. A long wait on a busy CPU is thus
/// blamed on all who ran lately, and not on whoever happens to have the oldest entry.
#[inline(always)]
pub fn holder_at(maps: &impl Maps, cpu: u32, time: u64) -> CgroupIndex {
    let Some(cpu) = Cpu::get(maps, cpu) else {
        return OTHER;
    };
    let Some(history) = History::of(cpu) else {
        return OTHER;
    };
    let change = history.back(history.steps_to(time));
    if change.age_at(time) >= 0 {
        return change.holder();
    }
    let now = cpu.clock.get();
    let oldest = history.back(HISTORY_LENGTH as u64 - 1);
    let span = oldest.age_at(now) as u64 | 1;
    let stand_in = now.wrapping_sub(now.wrapping_sub(time) % span);
    history.back(history.steps_to(stand_in)).holder()
}
