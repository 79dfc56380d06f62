//! One CPU's state, and how a hook and the agent hand it to each other.
//!
//! Once a second the agent advances the CPU's generation, and then empties the counters of the
//! previous one. [`Cpu::locked`] is the kernel's half of that, and the agent's `cpus.rs` the other.

use core::hint::cold_path;
use core::ops::Deref;

use super::maps::Maps;
use crate::counter::{CgroupIndex, PerCpuCounters};
use crate::state::{self, Loss};

/// A CPU that passed its cap on events in the last generation gets the cap divided by this. It
/// shows only some of its long waits anyway, and has no time to spare.
const OVERLOADED_DIVISOR: u32 = 8;

/// A CPU's state, with the maps that hold everything else.
pub struct Cpu<'m, M> {
    pub maps: &'m M,
    pub number: u32,
    state: &'m state::Cpu,
}

impl<M> Clone for Cpu<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Cpu<'_, M> {}

impl<M> Deref for Cpu<'_, M> {
    type Target = state::Cpu;

    #[inline(always)]
    fn deref(&self) -> &state::Cpu {
        self.state
    }
}

impl<'m, M: Maps> Cpu<'m, M> {
    /// For reading, or for code that runs inside [`Self::locked`].
    #[inline(always)]
    pub fn get(maps: &'m M, number: u32) -> Option<Self> {
        let state = maps.cpu(number)?;
        Some(Self {
            maps,
            number,
            state,
        })
    }

    /// Runs a hook. The kernel must hold this CPU's run-queue lock, which keeps out other hooks and
    /// orders their loads and stores against this one's, on whichever CPU they run.
    #[inline(always)]
    pub fn locked(maps: &'m M, number: u32, hook: impl FnOnce(Self) -> Option<()>) {
        let Some(cpu) = Self::get(maps, number) else {
            return;
        };
        cpu.busy.set(1);
        let generation = cpu.generation.get();
        if generation != cpu.seen_generation.get() {
            cold_path();
            cpu.begin_generation(generation);
        }
        hook(cpu);
        cpu.busy.set(0);
    }

    #[inline(always)]
    fn begin_generation(self, generation: u16) {
        self.holder_at_generation.set(self.holder.get().into());
        self.clock_at_generation.set(self.clock.get());
        // An agent that sees the new generation must also see these two, and all earlier counting.
        self.maps.barrier();
        self.seen_generation.set(generation);
        // An agent that sees what this hook writes next must also see the new generation. And this
        // hook must see what the agent wrote before it advanced: emptied counters, revoked indexes.
        self.maps.barrier();

        let counters = PerCpuCounters::with_lines(self.maps.lines_per_cpu());
        self.first_line.set(counters.start(self.number, generation));

        let cap = self.maps.waits_per_second();
        let was_overloaded = self.long_waits.get() > cap;
        self.waits_allowed.set(if was_overloaded {
            cap / OVERLOADED_DIVISOR
        } else {
            cap
        });
        self.long_waits.set(0);
        self.episodes_sent.set(0);
        self.longest_sent.set(0);
    }

    /// The cgroup that is running.
    #[inline(always)]
    pub fn holder(self) -> CgroupIndex {
        self.holder.get().into()
    }

    #[inline(always)]
    pub fn count_loss(self, loss: Loss) {
        let count = &self.losses[loss as usize];
        count.set(count.get().wrapping_add(1));
    }
}
