//! What a thread has waited since it last ran, on CPUs that it has since left.
//!
//! When the kernel moves a waiting thread, it adds the wait so far to the thread's `run_delay` and
//! restarts its clock. That part can then be found only as the growth of `run_delay`, so Pipe
//! remembers each thread's last value.
//!
//! Records are in an array, by the low bits of the thread id. A thread whose place another has is
//! *displaced*, and has its record in a hash map. It takes over the place only once the other has
//! been dormant for a second or more. Two busy threads therefore never write the same record, and
//! a record needs no lock but its thread's run-queue lock, which also orders its stores when the
//! thread moves to another CPU. If two threads do take one place in the same instant, one of them
//! loses its record, which costs the migrated part of one wait and is counted as a loss.

use core::hint::cold_path;

use super::maps::Maps;
use super::records::ThreadRecord;
use super::scheduler::Task;
use crate::word::Word;

// `id_and_delay` is the thread id (22 bits) above the low 42 bits of `run_delay`. Those hold 73
// minutes, and only differences are used.
const DELAY_BITS: u32 = 42;
const DELAY_MASK: u64 = (1 << DELAY_BITS) - 1;

// `carried` is three flags, then the part of the current wait that was blamed on other CPUs, and
// last the time of the record's last use, in ticks of about a second.
const TICK_BITS: u32 = 16;
/// It was migrated in its sleep, so the kernel's clock for its wait started too early.
const MIGRATED_ASLEEP: u64 = 1 << 63;
/// It has not run yet, so this record is not left over from an earlier thread with its id.
const NEWBORN: u64 = 1 << 62;
/// The record was just made, and has no `run_delay` yet.
const BLANK: u64 = 1 << 61;

/// How far the clocks of two CPUs may disagree.
const CLOCK_SKEW: u64 = 1_000_000;

/// A thread's record. [`Self::record_run`] or [`Self::record_migration`] brings it up to date.
#[derive(Clone, Copy)]
pub(super) struct Thread<'m> {
    id: u32,
    record: &'m ThreadRecord,
}

/// The part of a thread's current wait that its own clock, `queued_at`, does not show.
#[derive(Default)]
pub(super) struct EarlierWait {
    /// How much `run_delay` has grown since the record was written. Nobody has been blamed for it.
    pub unblamed: u64,
    /// What was already blamed, on other CPUs.
    pub blamed: u64,
    pub migrated_asleep: bool,
    /// The record was lost, so both times are given as 0.
    pub is_unknown: bool,
}

impl EarlierWait {
    /// `unblamed`, unless the kernel counted the thread's sleep in it.
    #[inline(always)]
    pub fn real_unblamed(&self) -> u64 {
        if self.migrated_asleep {
            0
        } else {
            self.unblamed
        }
    }
}

impl<'m> Thread<'m> {
    /// Finds a thread's record, or makes a blank one.
    #[inline(always)]
    pub fn find(maps: &'m impl Maps, id: u32, now: u64) -> Option<Self> {
        let mut record = place_in_array(maps, id)?;
        if owner(record.id_and_delay.get()) != id {
            cold_path();
            maps.pipe_place_thread(id, now);
            if owner(record.id_and_delay.get()) != id {
                record = maps.displaced_thread(id)?;
            }
        }
        Some(Self { id, record })
    }

    /// Whether nothing has happened to the thread since it last ran, which is the common case.
    #[inline(always)]
    pub fn is_unchanged(self, run_delay: u64) -> bool {
        let changes = self.record.id_and_delay.get() ^ pack(self.id, run_delay);
        changes | self.record.carried.get() >> TICK_BITS == 0
    }

    /// For a thread that is waiting, or is about to run.
    #[inline(always)]
    pub fn earlier_wait(self, task: impl Task, now: u64) -> EarlierWait {
        let most = now.saturating_sub(task.last_ran_at());
        self.earlier_wait_within(task, task.runs() == 0, most)
    }

    /// For a thread that is running already: the wait that ended when it got the CPU.
    #[inline(always)]
    pub fn last_wait(self, task: impl Task) -> EarlierWait {
        self.earlier_wait_within(task, task.runs() == 1, DELAY_MASK / 2)
    }

    /// A record by which it would have waited for longer than `most` is an earlier thread's.
    #[inline(always)]
    fn earlier_wait_within(self, task: impl Task, is_first: bool, most: u64) -> EarlierWait {
        let (mut delay, mut carried) = (self.record.id_and_delay.get(), self.record.carried.get());
        if is_first && carried & NEWBORN == 0 {
            (delay, carried) = (0, 0);
        }
        let unblamed = task.run_delay().wrapping_sub(delay) & DELAY_MASK;
        if carried & BLANK != 0 || unblamed > most + CLOCK_SKEW {
            return EarlierWait {
                is_unknown: true,
                ..EarlierWait::default()
            };
        }
        EarlierWait {
            unblamed,
            blamed: carried >> TICK_BITS & DELAY_MASK,
            migrated_asleep: carried & MIGRATED_ASLEEP != 0,
            is_unknown: false,
        }
    }

    /// The thread gets the CPU. `run_delay` must include the wait that this ends.
    #[inline(always)]
    pub fn record_run(self, run_delay: u64, now: u64) {
        self.record.id_and_delay.set(pack(self.id, run_delay));
        self.record.carried.set(tick(now).into());
    }

    /// The thread moves to another CPU, and so far `blamed` of its wait has been blamed.
    #[inline(always)]
    pub fn record_migration(self, task: impl Task, blamed: u64, now: u64) {
        let asleep = if task.sleeps_on_queue() {
            MIGRATED_ASLEEP
        } else {
            0
        };
        let newborn = if task.runs() == 0 { NEWBORN } else { 0 };
        let blamed = (blamed & DELAY_MASK) << TICK_BITS;
        self.record
            .id_and_delay
            .set(pack(self.id, task.run_delay()));
        self.record
            .carried
            .set(asleep | newborn | blamed | u64::from(tick(now)));
    }

    /// For a thread that was there before Pipe. It does nothing if a hook has seen it already.
    #[inline(always)]
    pub fn record_baseline(self, run_delay: u64, now: u64) {
        if self.record.carried.get() & BLANK != 0 {
            self.record_run(run_delay, now);
        }
    }
}

/// Only reads, so it needs no lock.
#[inline(always)]
pub(super) fn was_migrated_asleep(maps: &impl Maps, id: u32) -> bool {
    place_in_array(maps, id)
        .filter(|record| owner(record.id_and_delay.get()) == id)
        .or_else(|| maps.displaced_thread(id))
        .is_some_and(|record| record.carried.get() & MIGRATED_ASLEEP != 0)
}

/// Frees a dead thread's record, so that the dead do not push the living out of the hash map.
#[inline(always)]
pub(super) fn forget(maps: &impl Maps, id: u32) -> Option<()> {
    let record = place_in_array(maps, id)?;
    if owner(record.id_and_delay.get()) == id {
        record.id_and_delay.set(0);
    } else {
        maps.remove_displaced_thread(id);
    }
    Some(())
}

/// Makes sure that a thread which does not have its place in the array has a record: in that place
/// if it is free or its owner is dormant, and otherwise in the hash map.
#[inline(always)]
pub fn place(maps: &impl Maps, id: u32, now: u64) -> Option<()> {
    let in_array = place_in_array(maps, id)?;
    let displaced = maps.displaced_thread(id);
    let own = displaced.map_or_else(
        || record_of(pack(id, 0), BLANK | u64::from(tick(now))),
        copy,
    );

    let previous = copy(in_array);
    let previous_id = owner(previous.id_and_delay.get());
    // Signed, because this CPU's clock may be a little behind the one that wrote the record.
    let unused_ticks = tick(now).wrapping_sub(previous.carried.get() as u16) as i16;
    let is_in_use = previous_id != 0 && unused_ticks.unsigned_abs() < 2;
    if is_in_use && (displaced.is_some() || maps.insert_displaced_thread(id, &own)) {
        return Some(());
    }

    let carried = own.carried.get() >> TICK_BITS << TICK_BITS;
    in_array.carried.set(carried | u64::from(tick(now)));
    in_array.id_and_delay.set(own.id_and_delay.get());
    if displaced.is_some() {
        maps.remove_displaced_thread(id);
    }
    if previous_id != 0 {
        maps.insert_displaced_thread(previous_id, &previous);
    }
    Some(())
}

#[inline(always)]
fn place_in_array(maps: &impl Maps, id: u32) -> Option<&ThreadRecord> {
    // A cache line holds four records. Threads of one process have neighboring ids and run at the
    // same time, so the id's low bits choose the line, and higher bits the place in it.
    let line_bits = maps.thread_line_bits();
    let line = id & ((1 << line_bits) - 1);
    maps.thread_record(line << 2 | (id >> line_bits) & 3)
}

#[inline(always)]
fn pack(id: u32, run_delay: u64) -> u64 {
    u64::from(id) << DELAY_BITS | run_delay & DELAY_MASK
}

#[inline(always)]
fn owner(id_and_delay: u64) -> u32 {
    (id_and_delay >> DELAY_BITS) as u32
}

#[inline(always)]
fn tick(now: u64) -> u16 {
    (now >> 30) as u16
}

#[inline(always)]
fn record_of(id_and_delay: u64, carried: u64) -> ThreadRecord {
    ThreadRecord {
        id_and_delay: Word::new(id_and_delay),
        carried: Word::new(carried),
    }
}

#[inline(always)]
fn copy(record: &ThreadRecord) -> ThreadRecord {
    record_of(record.id_and_delay.get(), record.carried.get())
}
