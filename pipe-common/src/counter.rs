//! Every figure is a counter of one cgroup, named by a [`Key`].
//!
//! A CPU adds to a private [`PerCpuCounters`], so the common path shares no cache line. A counter that finds
//! no room there goes to its cgroup's [`SharedCounters`], with an atomic add.

use crate::word::Word;
use crate::{bucket, slice};

/// A cgroup's small number, which indexes shared counters. The agent recycles it after the cgroup is gone.
pub type CgroupIndex = u32;

const INDEX_BITS: u32 = 14;
pub const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;

/// Shared by the cgroups that have no index of their own.
pub const OTHER: CgroupIndex = 0;

/// Holds an idle CPU. Also one more than the highest index.
pub const IDLE: CgroupIndex = INDEX_MASK;

/// Which of a cgroup's counters. The first three are the starts of ranges.
pub mod column {
    use super::{INDEX_BITS, bucket, slice};

    pub const WAITS: u32 = 0;
    pub const EPISODES: u32 = WAITS + bucket::COUNT as u32;
    pub const CPU_SLICES: u32 =
        EPISODES + (bucket::OF_EPISODES.end - bucket::OF_EPISODES.start) as u32;
    pub const WAITED_THROTTLED: u32 = CPU_SLICES + slice::POSITIONS as u32;
    /// The time of the episodes that did not go through the ring buffer.
    pub const UNSENT_EPISODE_TIME: u32 = WAITED_THROTTLED + 1;
    pub const END: u32 = UNSENT_EPISODE_TIME + 1;

    /// Plus a quarter of a bucket's number: a [`quad`](super::quad) of `WAITS`. Only lines hold these.
    pub const WAIT_QUADS: u32 = 1 << (INDEX_BITS - 1);

    /// Plus an index: time waited while that index held the CPU.
    pub const HELD_BY: u32 = 1 << INDEX_BITS;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u32);

impl Key {
    const COLUMN_BITS: u32 = INDEX_BITS + 1;

    #[inline(always)]
    pub fn new(cgroup_index: CgroupIndex, column: u32) -> Self {
        Self((cgroup_index << Self::COLUMN_BITS) | column)
    }

    #[inline(always)]
    pub fn cgroup_index(self) -> CgroupIndex {
        self.0 >> Self::COLUMN_BITS
    }

    #[inline(always)]
    pub fn column(self) -> u32 {
        self.0 & ((1 << Self::COLUMN_BITS) - 1)
    }
}

/// An entry of a CPU's table is a key above an amount, or 0.
const AMOUNT_BITS: u32 = 64 - INDEX_BITS - Key::COLUMN_BITS;
pub const LINES: usize = 512;
pub const WAYS: usize = 16;
/// No key has this way. It gathers a cgroup's short waits that saw several holders.
pub const RESERVOIR_WAY: usize = 15;
const SPARE_BITS: u32 = 11;
pub const SPARES: usize = 1 << SPARE_BITS;

/// One CPU's counters for one sample.
#[repr(C, align(128))]
pub struct PerCpuCounters {
    /// By index: the counters that a cgroup used last, in a pair of cache lines that the processor
    /// fetches together.
    pub lines: [[Word<u64>; WAYS]; LINES],
    /// By hash: the counters pushed out of their line. The first to come keeps its entry.
    pub spares: [Word<u64>; SPARES],
}

impl Key {
    /// Its place in its index's line: ten are for buckets, one for CPU time and four for holders.
    #[inline(always)]
    pub fn way(self) -> usize {
        let column = self.column();
        let way = match column {
            column::CPU_SLICES..column::WAITED_THROTTLED => 10,
            column::HELD_BY.. => 11 + column % 4,
            _ => column % 10,
        };
        way as usize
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

/// The counts of four neighboring buckets in one amount, a byte each. A line's ten ways then hold
/// waits whose lengths differ thirtyfold, and are seldom pushed out.
pub mod quad {
    use super::{CgroupIndex, Key, column};

    /// The key and the amount that count one wait.
    #[inline(always)]
    pub fn one(cgroup_index: CgroupIndex, bucket: u32) -> (Key, u64) {
        let key = Key::new(cgroup_index, column::WAIT_QUADS + bucket / 4);
        (key, 1 << (bucket % 4 * 8))
    }

    /// Whether no count in an entry is near to spilling into the next.
    #[inline(always)]
    pub fn has_room(entry: u64) -> bool {
        entry & 0x8080_8080 == 0
    }

    /// The counters that an amount stands for, if it is a quad.
    #[inline(always)]
    pub fn spread(key: Key, amount: u64) -> Option<[(Key, u64); 4]> {
        let column = key.column();
        let first = column::WAITS + column.wrapping_sub(column::WAIT_QUADS).wrapping_mul(4);
        let count = |at: u32| {
            (
                Key::new(key.cgroup_index(), first + at),
                amount >> (at * 8) & 0xff,
            )
        };
        (column::WAIT_QUADS..column::HELD_BY)
            .contains(&column)
            .then(|| [count(0), count(1), count(2), count(3)])
    }
}

pub const CULPRIT_WAYS: usize = 16;

/// Two, because the agent may see the request before the addition.
pub const READINGS_PER_ADDITION: u64 = 2;

/// The counters of one cgroup that found no room in a CPU's table.
#[repr(C, align(64))]
pub struct SharedCounters {
    /// An addition sets it, and the agent counts it down, so that shared counters at rest are not read.
    pub readings_due: Word<u64>,
    pub waited_for_itself: Word<u64>,
    pub waited_for_wakeup: Word<u64>,
    /// The columns from `CPU_SLICES` on.
    pub times: [Word<u64>; (column::END - column::CPU_SLICES) as usize],
    /// Neighbors share a way by `index % CULPRIT_WAYS`. Its time is exact, and its name is drawn in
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
    fn a_quad_gives_back_each_bucket_until_it_has_no_room() {
        for bucket in 0..bucket::COUNT as u32 {
            let (key, one) = quad::one(7, bucket);
            let mut counts = quad::spread(key, one * 127).unwrap().into_iter();
            let counted = counts.find(|&(_, count)| count != 0);
            assert_eq!(counted, Some((Key::new(7, column::WAITS + bucket), 127)));
            assert!(quad::has_room(one * 127) && !quad::has_room(one * 128));
        }
        assert_eq!(quad::spread(Key::new(7, column::HELD_BY), 1), None);
    }

    #[test]
    fn no_counter_takes_the_way_of_the_pool() {
        assert!(
            (0..=column::HELD_BY + IDLE).all(|column| Key::new(7, column).way() < RESERVOIR_WAY)
        );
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
