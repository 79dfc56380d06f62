//! Every figure is a counter of one cgroup, named by a [`Key`].
//!
//! A CPU adds to a private [`Table`], so the common path shares no cache line. A counter that finds
//! no room there goes to its cgroup's [`Row`], with an atomic add.

use crate::word::Word;
use crate::{bucket, slice};

/// A cgroup's small number, which indexes rows. The agent recycles it after the cgroup is gone.
pub type Slot = u32;

const SLOT_BITS: u32 = 14;
pub const SLOT_MASK: u32 = (1 << SLOT_BITS) - 1;

/// Shared by the cgroups that have no slot of their own.
pub const OTHER: Slot = 0;

/// Holds an idle CPU. Also one more than the highest slot.
pub const IDLE: Slot = SLOT_MASK;

/// Which of a cgroup's counters. The first three are the starts of ranges.
pub mod column {
    use super::{SLOT_BITS, bucket, slice};

    pub const WAITS: u32 = 0;
    pub const EPISODES: u32 = WAITS + bucket::COUNT as u32;
    pub const CPU_SLICES: u32 = EPISODES + bucket::COUNT as u32;
    pub const WAITED_THROTTLED: u32 = CPU_SLICES + slice::POSITIONS as u32;
    /// The time of the episodes that did not go through the ring buffer.
    pub const UNSENT_EPISODE_TIME: u32 = WAITED_THROTTLED + 1;
    pub const END: u32 = UNSENT_EPISODE_TIME + 1;

    /// Plus a slot: time waited while that slot held the CPU.
    pub const HELD_BY: u32 = 1 << SLOT_BITS;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u32);

impl Key {
    const COLUMN_BITS: u32 = SLOT_BITS + 1;

    #[inline(always)]
    pub fn new(slot: Slot, column: u32) -> Self {
        Self((slot << Self::COLUMN_BITS) | column)
    }

    #[inline(always)]
    pub fn slot(self) -> Slot {
        self.0 >> Self::COLUMN_BITS
    }

    #[inline(always)]
    pub fn column(self) -> u32 {
        self.0 & ((1 << Self::COLUMN_BITS) - 1)
    }
}

/// An entry of a CPU's table is a key above an amount, or 0.
const AMOUNT_BITS: u32 = 64 - SLOT_BITS - Key::COLUMN_BITS;
pub const LINES: usize = 512;
const SPARE_BITS: u32 = 11;
pub const SPARES: usize = 1 << SPARE_BITS;

/// One CPU's counters for one sample.
#[repr(C, align(64))]
pub struct Table {
    /// By slot: the counters that a cgroup used last, so that a switch finds all three that it
    /// needs in one cache line.
    pub lines: [[Word<u64>; 8]; LINES],
    /// By hash: the counters pushed out of their line. The first to come keeps its entry.
    pub spares: [Word<u64>; SPARES],
}

impl Key {
    /// Its place in its slot's line.
    #[inline(always)]
    pub fn way(self) -> usize {
        let column = self.column() as usize;
        match self.column() {
            ..column::CPU_SLICES => column % 4,
            column::CPU_SLICES..column::WAITED_THROTTLED => 4,
            column::WAITED_THROTTLED..column::HELD_BY => 5,
            column::HELD_BY.. => 6 + column % 2,
        }
    }

    #[inline(always)]
    pub fn spare(self) -> usize {
        (self.0.wrapping_mul(0x9e37_79b1) >> (32 - SPARE_BITS)) as usize
    }
}

/// The entry with the amount added, if it is free or this key's, and does not overflow.
#[inline(always)]
pub fn added(entry: u64, key: Key, amount: u64) -> Option<u64> {
    let fresh = u64::from(key.0) << AMOUNT_BITS;
    let before = if entry == 0 { fresh } else { entry };
    let after = before.wrapping_add(amount);
    (((before ^ fresh) | (after ^ fresh)) >> AMOUNT_BITS == 0).then_some(after)
}

#[inline(always)]
pub fn unpack(entry: u64) -> (Key, u64) {
    let key = Key((entry >> AMOUNT_BITS) as u32);
    (key, entry & ((1 << AMOUNT_BITS) - 1))
}

pub const CULPRIT_WAYS: usize = 32;

/// The counters of one cgroup that found no room in a CPU's table.
#[repr(C, align(64))]
pub struct Row {
    pub waited_for_itself: Word<u64>,
    pub waited_for_wakeup: Word<u64>,
    /// The columns from `CPU_SLICES` on.
    pub times: [Word<u64>; (column::END - column::CPU_SLICES) as usize],
    /// Neighbors share a way by `slot % CULPRIT_WAYS`. Its time is exact, and its name is drawn in
    /// proportion to the time that each added, so blame stays unbiased however many there are.
    pub culprit_times: [Word<u64>; CULPRIT_WAYS],
    pub culprits: [Word<u16>; CULPRIT_WAYS],
    /// The columns before `CPU_SLICES`.
    pub counts: [Word<u32>; column::CPU_SLICES as usize],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_takes_only_its_own_key() {
        let (mine, next) = (
            Key::new(7, column::HELD_BY + 3),
            Key::new(7, column::HELD_BY + 4),
        );
        let entry = added(added(0, mine, 5).unwrap(), mine, 6).unwrap();

        assert_eq!(unpack(entry), (mine, 11));
        assert_eq!(added(entry, next, 1), None);
        assert_eq!(added(entry, next, 1 << AMOUNT_BITS), None);
    }

    #[test]
    fn an_overflow_is_refused() {
        for key in [Key::new(OTHER, 0), Key::new(IDLE, column::HELD_BY + IDLE)] {
            let full = added(0, key, (1 << AMOUNT_BITS) - 1).unwrap();
            assert_eq!(added(full, key, 1), None);
            assert_eq!(added(0, key, 1 << AMOUNT_BITS), None);
        }
    }
}
