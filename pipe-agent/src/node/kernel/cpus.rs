//! The agent's half of handing each CPU's counters over; `pipe_common::kernel::cpu` is the kernel's.
//!
//! [`Cpus::advance`] starts a generation, [`Cpus::settle`] waits until no hook can still be counting
//! in the previous one, and [`Cpus::drain`] empties it. docs/design.md says why the order holds on
//! processors that reorder loads and stores.

use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use pipe_common::counter::{self, CgroupIndex, CounterLine, IDLE, Key, PerCpuCounters, WAYS};
use pipe_common::state::{self, Cpu};
use pipe_core::model::sample::Loss;

use super::error::Error;
use super::programs::Programs;
use super::shared::Shared;
use super::sizes::Sizes;

const LOSSES: [(state::Loss, Loss); 4] = [
    (state::Loss::RingFull, Loss::RingFull),
    (state::Loss::RateCap, Loss::RateCap),
    (state::Loss::WakeTime, Loss::WakeTime),
    (state::Loss::ThreadState, Loss::ThreadState),
];

/// Time enough for any store that a processor has made to reach all others. That takes as long as
/// a few cache misses, and a processor that is stopped by a hypervisor completes its stores first.
const STORE_DELAY: Duration = Duration::from_micros(25);

/// A thread that had the CPU when a generation ended. The kernel has not counted this run yet.
#[derive(Clone, Copy, Debug)]
pub struct OpenRun {
    pub cpu: u16,
    pub cgroup_index: CgroupIndex,
    pub since: u64,
}

pub struct Cpus {
    cpus: Shared<Cpu>,
    lines: Shared<CounterLine>,
    counters: PerCpuCounters,
    generation: u16,
    losses_seen: [u32; LOSSES.len()],
}

impl Cpus {
    pub fn new(programs: &mut Programs, sizes: &Sizes) -> Result<Self, Error> {
        let counters = sizes.per_cpu_counters();
        let lines = counters.total(sizes.cpus);
        let mut cpus = Self {
            cpus: Shared::new(programs.take_map("CPUS"), sizes.cpus)?,
            lines: Shared::new(programs.take_map("COUNTER_LINES"), lines)?,
            counters,
            generation: 0,
            losses_seen: [0; LOSSES.len()],
        };
        // In generation 0, a queue state that was never written would look current.
        cpus.advance();
        Ok(cpus)
    }

    pub fn has(&self, cpu: u16) -> bool {
        usize::from(cpu) < self.cpus.len()
    }

    /// The run queues' clock, which user space cannot read: the latest switch on any CPU. That is
    /// recent, because the agent has just woken.
    pub fn clock(&self) -> u64 {
        self.cpus
            .iter()
            .map(|cpu| cpu.clock.get())
            .max()
            .unwrap_or(0)
    }

    pub fn set_origin(&self, origin: u64) {
        self.cpus.iter().for_each(|cpu| cpu.origin.set(origin));
    }

    /// Makes the hooks add to each CPU's other set of counters.
    pub fn advance(&mut self) {
        self.generation = self.generation.wrapping_add(1);
        // A hook that sees the new generation must find its set empty, and revoked indexes gone.
        fence(Ordering::Release);
        self.cpus
            .iter()
            .for_each(|cpu| cpu.generation.set(self.generation));
        fence(Ordering::SeqCst);
    }

    /// Waits for the hooks that began before [`Self::advance`], which take microseconds.
    ///
    /// A CPU that shows the new generation has passed a barrier since it last counted. The others
    /// have only `busy`, which the hooks set and clear with no barrier, as one would slow every
    /// switch. So the agent allows time for its setting to arrive, and then for what the hook
    /// stored before clearing it.
    pub fn settle(&self) -> Vec<OpenRun> {
        let_stores_arrive();
        for cpu in self.cpus.iter() {
            while cpu.busy.get() != 0 && cpu.seen_generation.get() != self.generation {
                std::thread::yield_now();
            }
        }
        let_stores_arrive();
        let runs = (0..).zip(self.cpus.iter());
        let runs = runs.map(|(number, cpu)| self.open_run(number, cpu));
        runs.filter(|run| run.cgroup_index != IDLE && run.since != 0)
            .collect()
    }

    fn open_run(&self, number: u16, cpu: &Cpu) -> OpenRun {
        let latest = OpenRun {
            cpu: number,
            cgroup_index: cpu.holder.get().into(),
            since: cpu.clock.get(),
        };
        // If a hook of the new generation wrote either of those, the next load shows it.
        fence(Ordering::Acquire);
        if cpu.seen_generation.get() != self.generation {
            return latest;
        }
        fence(Ordering::Acquire);
        OpenRun {
            cpu: number,
            cgroup_index: cpu.holder_at_generation.get() as CgroupIndex,
            since: cpu.clock_at_generation.get(),
        }
    }

    /// Empties the counters of the previous generation, CPU by CPU. [`Self::settle`] must come first.
    pub fn drain(&self, mut add: impl FnMut(u16, Key, u64)) {
        let previous = self.generation.wrapping_sub(1);
        let length = self.counters.length() as usize;
        let (mut used, mut entries) = (Vec::with_capacity(length), vec![0; length * WAYS]);
        for (number, cpu) in (0_u16..).zip(self.cpus.iter()) {
            // A CPU that is offline, or has not switched since, has counted nothing.
            if ![previous, self.generation].contains(&cpu.seen_generation.get()) {
                continue;
            }
            let set = &self.lines[self.counters.start(number.into(), previous) as usize..];
            let marks = &set[self.counters.marks() as usize];
            counter::take_marked(marks, |at| used.push(&set[at]));
            fetch(&used);
            for &entry in take_entries(used.drain(..), &mut entries) {
                let (key, amount) = counter::unpack(entry);
                if amount != 0 {
                    add(number, key, amount);
                }
            }
        }
    }

    pub fn take_losses(&mut self) -> Vec<(Loss, u64)> {
        let losses = LOSSES
            .iter()
            .zip(&mut self.losses_seen)
            .map(|(&(index, loss), seen)| {
                let counts = self.cpus.iter().map(|cpu| cpu.losses[index as usize].get());
                let total = counts.fold(0, u32::wrapping_add);
                (
                    loss,
                    total.wrapping_sub(std::mem::replace(seen, total)).into(),
                )
            });
        losses.collect()
    }
}

/// Brings both halves of each line into the cache. In a loop this short, the processor waits for
/// many of them at once.
fn fetch(lines: &[&CounterLine]) {
    for line in lines {
        line[0].get();
        line[WAYS / 2].get();
    }
}

/// Moves the entries that are in use to the start of `into`, without a branch for each.
fn take_entries<'a>(lines: impl Iterator<Item = &'a CounterLine>, into: &mut [u64]) -> &[u64] {
    let mut count = 0;
    for line in lines {
        for word in line {
            let entry = word.get();
            word.set(0);
            into[count] = entry;
            count += usize::from(entry != 0);
        }
    }
    &into[..count]
}

fn let_stores_arrive() {
    let since = Instant::now();
    while since.elapsed() < STORE_DELAY {
        std::hint::spin_loop();
    }
    fence(Ordering::SeqCst);
}
