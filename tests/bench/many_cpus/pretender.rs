//! Stands in for the kernel programs on the CPUs that this machine lacks.

use std::thread::{available_parallelism, sleep};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use pipe_common::counter::{self, CgroupIndex, IDLE, Key, PerCpuCounters, column, quad};
use pipe_common::slice;
use pipe_common::state::Cpu;

use super::maps::Maps;

/// Ten quads, which fill a line's ways for waits: buckets from 4 µs to 120 µs.
const BUCKETS: std::ops::Range<u32> = 16..56;

pub struct Pretender<'a> {
    maps: &'a Maps,
    real_cpus: &'a [Cpu],
    counters: PerCpuCounters,
    /// The number of each made-up CPU, and the cgroups that run there.
    placements: Vec<(u32, Vec<CgroupIndex>)>,
    events: u32,
    random: Rng,
    /// How many it has made up.
    pub waits: u64,
}

impl<'a> Pretender<'a> {
    /// CPU 0 sends `events` waits a second through the ring buffer, on behalf of all.
    pub fn new(
        maps: &'a Maps,
        containers: &[CgroupIndex],
        cpus: u32,
        cpus_per_container: u32,
        events: u32,
    ) -> Result<Self> {
        let real = (available_parallelism()?.get() as u32).min(cpus);
        let mut random = Rng::with_seed(1);
        let mut placements = Vec::from_iter((real..cpus).map(|cpu| (cpu, Vec::new())));
        for &index in containers {
            random.shuffle(&mut placements);
            let chosen = placements.iter_mut().take(cpus_per_container as usize);
            chosen.for_each(|(_, residents)| residents.push(index));
        }
        let set = maps.lines().len() / maps.cpus().len() / 2;
        Ok(Self {
            maps,
            real_cpus: &maps.cpus()[..real as usize],
            counters: PerCpuCounters::with_lines((set as u32 - 1) * 4 / 5),
            placements,
            events,
            random,
            waits: 0,
        })
    }

    /// Waits until the agent has read a generation, and makes up the counters of the next.
    pub fn fill_next_generation(&mut self) {
        let before = self.real_cpus[0].generation.get();
        while self.real_cpus[0].generation.get() == before {
            sleep(Duration::from_millis(5));
        }
        // So as not to compete with the agent while it reads.
        sleep(Duration::from_millis(50));
        let generation = self.real_cpus[0].generation.get();
        for (number, cpu) in self.real_cpus.iter().enumerate() {
            (cpu.waits_allowed).set(if number == 0 { self.events } else { 0 });
        }

        let slice = u32::from(self.real_cpus[0].slice_position.get());
        for (cpu, residents) in &self.placements {
            let set = &self.maps.lines()[self.counters.start(*cpu, generation) as usize..];
            // Like the kernel programs, it takes a spare for a counter whose way is in use.
            let add = |key: Key, amount| {
                let line = self.counters.line_of(key.cgroup_index());
                let spare = (!quad::is_one(key)).then(|| self.counters.spare_of(key));
                let mut places = [(line, key.way() as u32)].into_iter().chain(spare);
                places.any(|(line, way)| {
                    counter::mark(&set[self.counters.marks() as usize], line);
                    let entry = &set[line as usize][way as usize];
                    let sum = counter::added(entry.get(), key, amount);
                    sum.map(|sum| entry.set(sum)).is_some()
                })
            };
            for &index in residents {
                for first in BUCKETS.step_by(4) {
                    let ones = (first..first + 4).map(|bucket| quad::one(index, bucket).1);
                    let is_added = add(quad::one(index, first).0, ones.sum());
                    self.waits += 4 * u64::from(is_added);
                }
                for ahead in 0..10 {
                    let position = (slice + ahead) % slice::POSITIONS as u32;
                    let time = self.random.u64(..2_000_000);
                    add(Key::new(index, column::CPU_SLICES + position), time);
                }
                let neighbors = [(); 3].map(|()| residents[self.random.usize(..residents.len())]);
                for holder in [IDLE, index].into_iter().chain(neighbors) {
                    let time = self.random.u64(..500_000);
                    add(Key::new(index, column::HELD_BY + holder), time);
                }
            }
            self.maps.cpus()[*cpu as usize]
                .seen_generation
                .set(generation);
        }
    }
}
