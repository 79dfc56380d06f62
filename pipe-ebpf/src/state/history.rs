//! Who held each CPU since when: a ring with one entry for each change of holder.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pipe_common::counter::{CgroupIndex, OTHER};
use pipe_common::word::Word;

use super::cpu::Cpu;
use super::{array, opaque, wrapped};

const ENTRIES: usize = 1024;

/// Most waits end within this many changes, whose entries are still in the processor's cache.
const RECENT: u64 = 32;

#[map]
static HISTORIES: Array<[Word<u64>; ENTRIES]> = array(1);

/// The low 48 bits of a time, above an index.
#[derive(Clone, Copy)]
pub struct Change(u64);

impl Change {
    #[inline(always)]
    pub fn holder(self) -> CgroupIndex {
        CgroupIndex::from(self.0 as u16)
    }

    /// Negative if it happened after `time`.
    #[inline(always)]
    pub fn age_at(self, time: u64) -> i64 {
        (time << 16 | 0xffff).wrapping_sub(self.0) as i64 >> 16
    }
}

#[derive(Clone, Copy)]
pub struct History {
    entries: &'static [Word<u64>; ENTRIES],
    head: u64,
}

impl History {
    #[inline(always)]
    pub fn of(cpu: Cpu) -> Option<Self> {
        let head = cpu.history_head.get();
        HISTORIES
            .get(cpu.index)
            .map(|entries| Self { entries, head })
    }

    /// Starts the history of a CPU. Entries that were never written must not look like changes.
    #[inline(always)]
    pub fn begin(cpu: Cpu, holder: CgroupIndex, since: u64) {
        cpu.held_since.set(since);
        pipe_fill_history(cpu.index, since << 16 | u64::from(holder));
        cpu.holder.set(holder as u16);
    }

    #[inline(always)]
    pub fn change_holder(cpu: Cpu, holder: CgroupIndex, since: u64) -> Option<()> {
        let head = cpu.history_head.get() + 1;
        let entry = &HISTORIES.get(cpu.index)?[wrapped::<ENTRIES>(head)];
        entry.set(since << 16 | u64::from(holder));
        cpu.history_head.set(head);
        cpu.holder.set(holder as u16);
        cpu.held_since.set(since);
        Some(())
    }

    /// The change `steps` before the newest.
    #[inline(always)]
    pub fn back(self, steps: u64) -> Change {
        Change(self.entries[wrapped::<ENTRIES>(self.head.wrapping_sub(steps))].get())
    }

    #[inline(always)]
    pub fn oldest(self) -> Change {
        self.back(ENTRIES as u64 - 1)
    }

    /// How many steps back the change is that was in force at `time`; at most to the oldest.
    #[inline(always)]
    pub fn steps_to(self, time: u64) -> u64 {
        // Without branches: they could not be predicted, and each would double the verifier's work.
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

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_fill_history(cpu: u32, change: u64) -> i32 {
    if let Some(entries) = HISTORIES.get(cpu) {
        entries.iter().for_each(|entry| entry.set(change));
    }
    super::done()
}

/// Who held the CPU at `time`. An instant older than the history stands for one within it, so that
/// a long wait on a busy CPU is blamed on all who ran lately, not on the oldest entry.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn pipe_holder_at(cpu: u32, time: u64) -> CgroupIndex {
    let Some(cpu) = Cpu::get(cpu) else {
        return OTHER;
    };
    let Some(history) = History::of(cpu) else {
        return OTHER;
    };
    let steps = history.steps_to(time);
    let change = history.back(steps);
    if change.age_at(time) >= 0 {
        return change.holder();
    }
    let now = cpu.clock.get();
    let span = history.oldest().age_at(now) as u64 | 1;
    let stand_in = now.wrapping_sub(now.wrapping_sub(time) % span);
    history.back(history.steps_to(stand_in)).holder()
}
