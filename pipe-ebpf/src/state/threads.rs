//! What each thread has waited since it last ran.
//!
//! A migration moves the wait so far into the thread's `run_delay` and restarts its clock. So Pipe
//! remembers `run_delay` in an array indexed by thread id. Of two threads that share an entry, the
//! one that ran less recently is kept in a hash map.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use pipe_common::word::Word;

use super::array;
use crate::kernel::{Task, config};

#[map]
static THREADS: Array<ThreadRecord> = array(1);

#[map]
static DISPLACED: LruHashMap<u32, [u64; 2]> = LruHashMap::with_max_entries(4096, 0);

/// Thread ids have 22 bits. The other 42 hold 73 minutes, and only differences are used.
const DELAY_BITS: u32 = 42;
const DELAY_MASK: u64 = (1 << DELAY_BITS) - 1;

/// It was migrated in its sleep, so the kernel's clock for its wait started too early.
const ASLEEP: u64 = 1 << 63;
/// It has not run yet, so this entry is not left over from an earlier thread with its id.
const NEWBORN: u64 = 1 << 62;

/// How far the clocks of two CPUs may disagree.
const CLOCK_SKEW: u64 = 1_000_000;

#[repr(C)]
struct ThreadRecord {
    /// The thread's id above its `run_delay`: one word, so no CPU sees half of another's write.
    mark: Word<u64>,
    /// What it has waited on other CPUs, and flags.
    carried: Word<u64>,
}

#[derive(Clone, Copy)]
pub struct Thread {
    id: u32,
    record: &'static ThreadRecord,
}

/// The part of the current wait that the thread's own clock does not show.
#[derive(Default)]
pub struct Earlier {
    /// In `run_delay`, but not yet blamed on anyone.
    pub unsettled: u64,
    /// Already blamed, on other CPUs.
    pub settled: u64,
    pub migrated_asleep: bool,
    pub unknown: bool,
}

impl Thread {
    #[inline(always)]
    pub fn with_id(id: u32) -> Option<Self> {
        // Threads of one process have neighboring ids, and must not share a cache line.
        let line_bits = config!(thread_line_bits);
        let line = id & ((1 << line_bits) - 1);
        let record = THREADS.get(line << 2 | (id >> line_bits) & 3)?;
        Some(Self { id, record })
    }

    #[inline(always)]
    fn mark(self, run_delay: u64) -> u64 {
        u64::from(self.id) << DELAY_BITS | run_delay & DELAY_MASK
    }

    #[inline(always)]
    fn resident(self) -> u32 {
        (self.record.mark.get() >> DELAY_BITS) as u32
    }

    /// Whether nothing has happened to it since it last ran.
    #[inline(always)]
    pub fn is_unchanged(self, run_delay: u64) -> bool {
        (self.record.mark.get() ^ self.mark(run_delay)) | self.record.carried.get() == 0
    }

    #[inline(always)]
    pub fn was_migrated_asleep(self) -> bool {
        self.resident() == self.id && self.record.carried.get() & ASLEEP != 0
    }

    /// Takes over the entry. One of the methods that write it must follow.
    #[inline(always)]
    pub fn recall(self, task: Task, now: u64) -> Earlier {
        self.recall_within(task, now.saturating_sub(task.last_ran_at()))
    }

    /// For a thread that is running already, so that its wait ended when it last got the CPU.
    #[inline(always)]
    pub fn recall_late(self, task: Task) -> Earlier {
        self.recall_within(task, DELAY_MASK / 2)
    }

    /// An entry by which it would have waited for longer than `most` is another thread's.
    #[inline(always)]
    fn recall_within(self, task: Task, most: u64) -> Earlier {
        let mut known = Some([self.record.mark.get(), self.record.carried.get()]);
        let resident = self.resident();
        if resident != self.id {
            if let Some(state) = known.filter(|_| resident != 0) {
                _ = DISPLACED.insert(resident, state, 0);
            }
            // SAFETY: the value is copied at once, and a preallocated map never frees its memory.
            known = unsafe { DISPLACED.get(self.id) }.copied();
            if known.is_some() {
                _ = DISPLACED.remove(self.id);
            }
        }
        if task.never_ran() && known.is_none_or(|[_, carried]| carried & NEWBORN == 0) {
            known = Some([0, 0]);
        }

        let unknown = Earlier {
            unknown: true,
            ..Earlier::default()
        };
        let Some([mark, carried]) = known else {
            return unknown;
        };
        let unsettled = task.run_delay().wrapping_sub(mark) & DELAY_MASK;
        if unsettled > most + CLOCK_SKEW {
            return unknown;
        }
        Earlier {
            unsettled,
            settled: carried & !(ASLEEP | NEWBORN),
            migrated_asleep: carried & ASLEEP != 0,
            unknown: false,
        }
    }

    /// It gets the CPU, and `run_delay` is what the kernel is about to make of it.
    #[inline(always)]
    pub fn runs(self, run_delay: u64) {
        self.record.mark.set(self.mark(run_delay));
        self.record.carried.set(0);
    }

    #[inline(always)]
    pub fn migrates(self, task: Task, settled: u64) {
        let asleep = if task.sleeps_on_queue() { ASLEEP } else { 0 };
        let newborn = if task.never_ran() { NEWBORN } else { 0 };
        self.record.mark.set(self.mark(task.run_delay()));
        self.record.carried.set(settled | asleep | newborn);
    }

    /// It was there before Pipe, and is seen for the first time.
    #[inline(always)]
    pub fn exists(self, run_delay: u64) {
        match self.resident() {
            0 => self.runs(run_delay),
            id if id == self.id => {}
            _ => _ = DISPLACED.insert(self.id, [self.mark(run_delay), 0], 0),
        }
    }

    /// Frees the entry, so that the dead do not push the living out of the hash map.
    #[inline(always)]
    pub fn exits(self) {
        if self.resident() == self.id {
            self.record.mark.set(0);
        }
    }
}
