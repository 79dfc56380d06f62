//! The state of each CPU: starting a new generation, and emptying the previous one's table.

use std::sync::atomic::{Ordering, fence};

use pipe_common::counter::{self, CgroupIndex, IDLE, Key, quad};
use pipe_common::state::{self, Cpu};
use pipe_core::model::sample::Loss;

use super::shared::Shared;

const LOSSES: [(state::Loss, Loss); 4] = [
    (state::Loss::RingFull, Loss::RingFull),
    (state::Loss::RateCap, Loss::RateCap),
    (state::Loss::WakeTime, Loss::WakeTime),
    (state::Loss::ThreadState, Loss::ThreadState),
];

/// A thread that had the CPU when a generation ended. The kernel has not counted this run yet.
#[derive(Clone, Copy, Debug)]
pub struct OpenRun {
    pub cpu: u16,
    pub cgroup_index: CgroupIndex,
    pub since: u64,
}

pub struct Cpus {
    cpus: Shared<Cpu>,
    generation: u16,
    losses_seen: [u32; LOSSES.len()],
}

impl Cpus {
    pub fn new(cpus: Shared<Cpu>) -> Self {
        let mut cpus = Self {
            cpus,
            generation: 0,
            losses_seen: [0; LOSSES.len()],
        };
        // In generation 0, a queue state that was never written would look current.
        cpus.advance();
        cpus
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

    /// Makes the hooks add to the other table.
    pub fn advance(&mut self) {
        self.generation = self.generation.wrapping_add(1);
        self.cpus
            .iter()
            .for_each(|cpu| cpu.generation.set(self.generation));
        fence(Ordering::SeqCst);
    }

    /// Waits for the hooks that began before [`Self::advance`], which take microseconds.
    pub fn settle(&self) -> Vec<OpenRun> {
        let runs = (0..).zip(self.cpus.iter()).map(|(number, cpu)| {
            while cpu.busy.get() != 0 && cpu.seen_generation.get() != self.generation {
                std::thread::yield_now();
            }
            fence(Ordering::SeqCst);
            let mut run = OpenRun {
                cpu: number,
                cgroup_index: cpu.holder.get().into(),
                since: cpu.clock.get(),
            };
            fence(Ordering::SeqCst);
            if cpu.seen_generation.get() == self.generation {
                run.cgroup_index = cpu.holder_at_generation.get() as CgroupIndex;
                run.since = cpu.clock_at_generation.get();
            }
            run
        });
        runs.filter(|run| run.cgroup_index != IDLE && run.since != 0)
            .collect()
    }

    /// Empties the tables of the previous generation, CPU by CPU. [`Self::settle`] must come first.
    pub fn drain(&self, mut add: impl FnMut(u16, Key, u64)) {
        let retired = usize::from(!self.generation & 1);
        let tables = self.cpus.iter().map(|cpu| &cpu.counters[retired]);
        for (cpu, table) in (0..).zip(tables) {
            for word in table.lines.as_flattened().iter().chain(&table.spares) {
                let entry = word.get();
                if entry != 0 {
                    word.set(0);
                    let (key, amount) = counter::unpack(entry);
                    match quad::spread(key, amount) {
                        Some(counts) => (counts.into_iter().filter(|it| it.1 != 0))
                            .for_each(|(key, count)| add(cpu, key, count)),
                        None => add(cpu, key, amount),
                    }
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
