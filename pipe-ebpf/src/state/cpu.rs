//! What each CPU is running, and the CPU time that follows from it.

use core::hint::cold_path;
use core::ops::Deref;

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pipe_common::counter::{CgroupIndex, IDLE, Key, column};
use pipe_common::slice;
use pipe_common::state::{self, Loss};

use super::{array, counters, done, events};

#[map]
static CPUS: Array<state::Cpu> = array(1);

#[derive(Clone, Copy)]
pub struct Cpu {
    pub index: u32,
    pub state: &'static state::Cpu,
}

impl Deref for Cpu {
    type Target = state::Cpu;

    #[inline(always)]
    fn deref(&self) -> &state::Cpu {
        self.state
    }
}

impl Cpu {
    /// For reading, or inside [`Self::locked`].
    #[inline(always)]
    pub fn get(index: u32) -> Option<Self> {
        CPUS.get(index).map(|state| Self { index, state })
    }

    /// Runs a hook that holds this CPU's run-queue lock.
    #[inline(always)]
    pub fn locked(index: u32, hook: impl FnOnce(Self) -> Option<()>) {
        let Some(cpu) = Self::get(index) else { return };
        cpu.busy.set(1);
        let generation = cpu.generation.get();
        if generation != cpu.seen_generation.get() {
            cold_path();
            cpu.begin(generation);
        }
        hook(cpu);
        cpu.busy.set(0);
    }

    #[inline(always)]
    fn begin(self, generation: u16) {
        self.holder_at_generation.set(self.holder.get().into());
        self.clock_at_generation.set(self.clock.get());
        self.seen_generation.set(generation);
        events::renew_caps(self);
    }

    #[inline(always)]
    pub fn holder(self) -> CgroupIndex {
        self.holder.get().into()
    }

    #[inline(always)]
    pub fn lose(self, loss: Loss) {
        let count = &self.losses[loss as usize];
        count.set(count.get().wrapping_add(1));
    }

    /// Charges the holder for the time since the last switch.
    #[inline(always)]
    pub fn end_run(self, now: u64, task_clock: u64) {
        let used = task_clock.wrapping_sub(self.task_clock.get());
        let holder = self.holder();
        if now >= self.slice_end.get() {
            cold_path();
            pipe_cross_slices(self.index, now, used);
        } else if holder != IDLE {
            let position = u32::from(self.slice_position.get());
            counters::add(self, Key::new(holder, column::CPU_SLICES + position), used);
        }
        self.clock.set(now);
        self.task_clock.set(task_clock);
    }
}

/// Ends a run that began in an earlier slice.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pipe_cross_slices(cpu: u32, now: u64, used: u64) -> i32 {
    let Some(cpu) = Cpu::get(cpu) else { return 0 };
    let number = now / slice::LENGTH;
    cpu.slice_end.set((number + 1) * slice::LENGTH);
    cpu.slice_position
        .set((number % slice::POSITIONS as u64) as u8);

    let holder = cpu.holder();
    if holder != IDLE {
        let from = now.saturating_sub(used);
        for position in 0..slice::POSITIONS {
            let key = Key::new(holder, column::CPU_SLICES + position as u32);
            counters::pipe_count(cpu.index, key.0, slice::share(from, now, position));
        }
    }
    done()
}
