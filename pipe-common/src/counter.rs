//! The counters that the kernel programs add to, and that the agent empties once a second.
//!
//! Every figure is a counter of one cgroup, named by a [`Key`]: the count in one bucket of its
//! waits, its CPU time in one slice, the time that it waited for one other cgroup, and so on. That
//! makes far too many counters to give each a place on each CPU, and few are used in any second. So
//! they are stored as in a cache, in the first of three places that has room:
//!
//! 1. The cgroup's [`CounterLine`] on this CPU, which holds the 16 counters that it used last.
//! 2. This CPU's *spares*, a small hash table of counters that were pushed out of a line.
//! 3. The cgroup's [`SharedCounters`], which have a place for everything, but need atomic adds.
//!
//! One counter can have amounts in all three, on many CPUs. The agent adds them up.

use bytemuck::Zeroable;

use crate::kernel::verifier::wrapped;
use crate::word::Word;
use crate::{bucket, slice};

/// Pipe's own small number for a cgroup. The agent recycles it after the cgroup is gone.
pub type CgroupIndex = u32;

const INDEX_BITS: u32 = 14;
pub const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;

/// Shared by the cgroups that have no index of their own.
pub const OTHER: CgroupIndex = 0;

/// The holder of an idle CPU. It is one more than the highest index of a cgroup.
pub const IDLE: CgroupIndex = INDEX_MASK;

/// Which of a cgroup's counters a [`Key`] names.
pub mod column {
    use super::{INDEX_BITS, bucket, slice};

    /// Plus a bucket: how many waits were of that length.
    pub const WAITS: u32 = 0;
    /// Plus a bucket, counted from the first of [`bucket::OF_EPISODES`]: how many episodes were.
    pub const EPISODES: u32 = WAITS + bucket::COUNT as u32;
    /// Plus a slice's position: the CPU time used in it.
    pub const CPU_SLICES: u32 =
        EPISODES + (bucket::OF_EPISODES.end - bucket::OF_EPISODES.start) as u32;
    /// The time that its threads waited during episodes.
    pub const WAITED_THROTTLED: u32 = CPU_SLICES + slice::POSITIONS as u32;
    /// The time of the episodes that did not go through the ring buffer.
    pub const UNSENT_EPISODE_TIME: u32 = WAITED_THROTTLED + 1;
    pub const END: u32 = UNSENT_EPISODE_TIME + 1;

    /// Plus a quarter of a bucket's number: a [`quad`](super::quad) of `WAITS`. Only lines hold these.
    pub const WAIT_QUADS: u32 = 1 << (INDEX_BITS - 1);

    /// Plus another cgroup's index: the time that it waited while that cgroup held the CPU.
    pub const HELD_BY: u32 = 1 << INDEX_BITS;
}

/// A cgroup's index above a [`column`].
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

    /// The one entry of its cgroup's line that this counter can be in.
    #[inline(always)]
    pub fn way(self) -> usize {
        match self.column() {
            column::CPU_SLICES..column::WAITED_THROTTLED => way::CPU_TIME,
            column @ column::HELD_BY.. => way::of_holder(column - column::HELD_BY),
            column => way::of_other(column),
        }
    }
}

pub const WAYS: usize = 16;

/// Sixteen entries, in a pair of cache lines that the processor fetches together. An entry is a
/// key above an amount, or 0 while it is free.
pub type CounterLine = [Word<u64>; WAYS];

const AMOUNT_BITS: u32 = 64 - INDEX_BITS - Key::COLUMN_BITS;

/// Which entry of a line holds which counters. Each kind has its own, so that the counters which
/// one switch adds to never push each other out.
pub mod way {
    use super::CgroupIndex;

    pub const CPU_TIME: usize = 10;
    /// No key has this way. It gathers the cgroup's short waits that saw several holders.
    pub const RESERVOIR: usize = 15;

    #[inline(always)]
    pub fn of_holder(holder: CgroupIndex) -> usize {
        11 + holder as usize % 4
    }

    /// For buckets, and for the few counters that are seldom added to.
    #[inline(always)]
    pub fn of_other(column: u32) -> usize {
        usize::from(column as u16 % 10)
    }
}

/// The entry with `amount` added, if it is free or has this key, and the sum fits.
#[inline(always)]
pub fn added(entry: u64, key: Key, amount: u64) -> Option<u64> {
    let fresh = u64::from(key.0) << AMOUNT_BITS;
    added_to_resident(if entry == 0 { fresh } else { entry }, key, amount)
}

/// The same, except that a free entry is refused. Its key is 0, which no line holds.
#[inline(always)]
pub fn added_to_resident(entry: u64, key: Key, amount: u64) -> Option<u64> {
    let (fresh, after) = (u64::from(key.0) << AMOUNT_BITS, entry.wrapping_add(amount));
    (((entry ^ fresh) | (after ^ fresh)) >> AMOUNT_BITS == 0).then_some(after)
}

#[inline(always)]
pub fn unpack(entry: u64) -> (Key, u64) {
    let key = Key((entry >> AMOUNT_BITS) as u32);
    (key, entry & ((1 << AMOUNT_BITS) - 1))
}

/// Calls `each` for the counters in an entry that are not zero: up to four for a quad, else one.
#[inline(always)]
pub fn for_each_in(entry: u64, mut each: impl FnMut(Key, u64)) {
    let (key, amount) = unpack(entry);
    if quad::is_one(key) {
        let first = column::WAITS + (key.column() - column::WAIT_QUADS) * 4;
        for at in 0..4 {
            let count = amount >> (at * 8) & 0xff;
            if count != 0 {
                each(Key::new(key.cgroup_index(), first + at), count);
            }
        }
    } else if amount != 0 {
        each(key, amount);
    }
}

/// A quad is the counts of four neighboring buckets in one entry, a byte each. A line's ten ways
/// for buckets then cover waits whose lengths differ thirtyfold, and are seldom pushed out.
pub mod quad {
    use super::{CgroupIndex, Key, column};

    /// The key and the amount that count one wait.
    #[inline(always)]
    pub fn one(cgroup_index: CgroupIndex, bucket: u32) -> (Key, u64) {
        let key = Key::new(cgroup_index, column::WAIT_QUADS + bucket / 4);
        (key, 1 << (bucket % 4 * 8))
    }

    #[inline(always)]
    pub fn is_one(key: Key) -> bool {
        (column::WAIT_QUADS..column::HELD_BY).contains(&key.column())
    }

    /// Whether no count in an entry is near to spilling into the next.
    #[inline(always)]
    pub fn has_room(entry: u64) -> bool {
        entry & 0x8080_8080 == 0
    }
}

/// Where each CPU's counters are in the array of [`CounterLine`]s.
///
/// A CPU has two sets, and uses them in alternate generations. A set is the cgroups' lines, by the
/// low bits of their index, then a quarter as many lines of spares, and last a line of *marks*.
/// That has a bit for each of the others, set once it is in use, so the agent reads only those.
#[derive(Clone, Copy, Debug)]
pub struct PerCpuCounters {
    lines: u32,
}

impl PerCpuCounters {
    /// `lines` must be a power of two, from 4 to 512.
    #[inline(always)]
    pub fn with_lines(lines: u32) -> Self {
        Self { lines }
    }

    /// How many lines one set takes.
    #[inline(always)]
    pub fn length(self) -> u32 {
        self.marks() + 1
    }

    /// The line of marks, from the start of the set.
    #[inline(always)]
    pub fn marks(self) -> u32 {
        self.lines + self.lines / 4
    }

    /// How many lines this many CPUs take.
    #[inline(always)]
    pub fn total(self, cpus: u32) -> u32 {
        self.start(cpus, 0)
    }

    /// The position of a set's first line.
    #[inline(always)]
    pub fn start(self, cpu: u32, generation: u16) -> u32 {
        (cpu * 2 + u32::from(generation & 1)) * self.length()
    }

    /// A cgroup's line, from the start of the set.
    #[inline(always)]
    pub fn line_of(self, index: CgroupIndex) -> u32 {
        index & (self.lines - 1)
    }

    /// The line, from the start of the set, and the way of a counter's spare. The first counter to
    /// need a spare keeps it for the generation. Neighboring slices and buckets share a line, so
    /// that the hooks and the agent touch few.
    #[inline(always)]
    pub fn spare_of(self, key: Key) -> (u32, u32) {
        let hash = (key.0 / WAYS as u32).wrapping_mul(0x9e37_79b1) >> 18;
        let (line, way) = (hash / WAYS as u32, (hash + key.0) % WAYS as u32);
        (self.lines + (line & (self.lines / 4 - 1)), way)
    }
}

/// Notes that a line of the same set is in use.
#[inline(always)]
pub fn mark(marks: &CounterLine, line: u32) {
    let word = &marks[wrapped::<WAYS>((line / 64).into())];
    word.set(word.get() | 1 << (line % 64));
}

/// Clears the marks, and calls `each` with the lines that had one.
pub fn take_marked(marks: &CounterLine, mut each: impl FnMut(usize)) {
    for (first, word) in (0..).step_by(64).zip(marks) {
        let mut bits = word.get();
        word.set(0);
        while bits != 0 {
            each(first + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
}

pub const CULPRIT_WAYS: usize = 16;

/// Two, because nothing orders an addition before the request to read it. If the agent sees the
/// request first, it finds the addition at its next reading.
pub const READINGS_PER_ADDITION: u64 = 2;

/// The counters of one cgroup that found no room on a CPU.
#[repr(C, align(64))]
#[derive(Zeroable)]
pub struct SharedCounters {
    /// An addition sets it, and the agent counts it down, so that counters at rest are not read.
    pub readings_due: Word<u64>,
    pub waited_for_itself: Word<u64>,
    pub waited_for_wakeup: Word<u64>,
    /// The columns from `CPU_SLICES` on.
    pub times: [Word<u64>; (column::END - column::CPU_SLICES) as usize],
    /// The time waited for other cgroups, by `index % CULPRIT_WAYS`. The times are exact.
    pub culprit_times: [Word<u64>; CULPRIT_WAYS],
    /// Who is named for each of those times. Where several cgroups added to it, the name is drawn
    /// in proportion to what each added, so blame stays right on average however many there are.
    pub culprits: [Word<u16>; CULPRIT_WAYS],
    /// The columns before `CPU_SLICES`.
    pub counts: [Word<u32>; column::CPU_SLICES as usize],
}

#[cfg(not(target_arch = "bpf"))]
impl SharedCounters {
    /// Empties the counters of the cgroup with this index, while the kernel may be adding to them.
    pub fn drain(&self, index: CgroupIndex, mut each: impl FnMut(Key, u64)) {
        use core::sync::atomic::Ordering::{AcqRel, Acquire};

        let due = self.readings_due.atomic();
        if due
            .fetch_update(AcqRel, Acquire, |due| due.checked_sub(1))
            .is_err()
        {
            return;
        }
        let mut add = |column, amount| {
            if amount != 0 {
                each(Key::new(index, column), amount);
            }
        };
        // Nearly all are zero, which is quicker to see for eight at a time.
        const _: () = assert!(column::CPU_SLICES.is_multiple_of(8));
        for (first, counts) in (0..).step_by(8).zip(self.counts.as_chunks::<8>().0) {
            if counts.iter().fold(0, |any, count| any | count.get()) != 0 {
                (first..)
                    .zip(counts)
                    .for_each(|(column, it)| add(column, it.take().into()));
            }
        }
        for (column, time) in (column::CPU_SLICES..).zip(&self.times) {
            add(column, time.take());
        }
        add(column::HELD_BY + index, self.waited_for_itself.take());
        add(column::HELD_BY + IDLE, self.waited_for_wakeup.take());
        for (culprit, time) in self.culprits.iter().zip(&self.culprit_times) {
            let time = time.take();
            add(column::HELD_BY + CgroupIndex::from(culprit.get()), time);
        }
    }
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
            let mut counted = Vec::new();
            for_each_in(added(0, key, one * 127).unwrap(), |key, count| {
                counted.push((key, count))
            });
            assert_eq!(counted, [(Key::new(7, column::WAITS + bucket), 127)]);
            assert!(quad::has_room(one * 127) && !quad::has_room(one * 128));
        }
        assert!(!quad::is_one(Key::new(7, column::HELD_BY)));
    }

    #[test]
    fn no_counter_takes_the_way_of_the_reservoir() {
        let mut columns = 0..=column::HELD_BY + IDLE;
        assert!(columns.all(|column| Key::new(7, column).way() < way::RESERVOIR));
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
