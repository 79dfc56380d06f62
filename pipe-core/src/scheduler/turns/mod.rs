//! Plays each thread on one CPU, where it takes turns with the others. So a short job waits for the
//! end of another's turn whatever its weight, and two threads can share a CPU while a third has one
//! to itself.

mod balance;
mod queue;
mod thread;

use rustc_hash::FxHashMap;

use self::queue::{Queue, SLICE};
use self::thread::{State, Thread};
use super::scene::{INSTANT, LoadIndex, Scene};
use super::threads::Threads;
use super::weights::{of_a_thread, of_groups};
use crate::model::stall::Delays;

/// The scheduler's tick at 250 Hz. Kernels that tick faster have longer slices, and like turns.
const TICK: f64 = 0.004;
const TICKS_PER_BALANCE: u64 = 6;
/// The kernel's averages of load halve in 32 ms.
const MEMORY: f64 = 0.046;

pub struct Turns<'a> {
    scene: &'a Scene,
    loads: Vec<LoadState>,
    threads: Vec<Thread>,
    queues: Vec<Queue>,
    /// How many threads each CPU's queue has of each load.
    placed: Vec<u8>,
    /// A thread's weight for each entry of `placed`. The same few placements come up again and again.
    known_weights: FxHashMap<Vec<u8>, Vec<f64>>,
    next_tick: u64,
    random: fastrand::Rng,
}

#[derive(Default)]
struct LoadState {
    /// As indexes of the queues.
    cpus: Vec<usize>,
    is_idle: bool,
    jobs_taken: usize,
    runnable: u32,
    running: u32,
    waits: Delays,
}

impl<'a> Turns<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        let (cpus, mut random) = (scene.cpus(), fastrand::Rng::with_seed(0));
        let (mut loads, mut threads) = (Vec::new(), Vec::new());
        for (at, load) in scene.loads.iter().enumerate() {
            let allowed = cpus
                .iter()
                .enumerate()
                .filter(|it| load.cpus.contains(it.1));
            let mut state = LoadState {
                cpus: allowed.map(|it| it.0).collect(),
                is_idle: scene.is_idle(at),
                ..LoadState::default()
            };
            let count = load.demand.threads().ceil() as u32;
            for number in (0..count).filter(|_| !state.cpus.is_empty()) {
                let mut thread = Thread {
                    load: at,
                    number,
                    cpu: state.cpus[threads.len() % state.cpus.len()],
                    ..Thread::default()
                };
                thread.take_job(&load.demand, 0.0, &mut state.jobs_taken, &mut random);
                threads.push(thread);
            }
            loads.push(state);
        }
        Self {
            scene,
            threads,
            queues: cpus.iter().map(|_| Queue::default()).collect(),
            placed: vec![0; cpus.len() * loads.len()],
            loads,
            known_weights: FxHashMap::default(),
            next_tick: 1,
            random,
        }
    }

    /// Puts a thread to sleep, wakes it, or lets its quota stop or release it.
    fn follow(&mut self, at: usize, now: f64, is_stopped: bool) {
        let thread = &mut self.threads[at];
        let (load, former) = (thread.load, thread.state);
        if former == State::Queued && thread.work_left <= INSTANT {
            let (demand, taken) = (
                &self.scene.loads[load].demand,
                &mut self.loads[load].jobs_taken,
            );
            thread.take_job(demand, now, taken, &mut self.random);
        }
        let state = match (thread.has_work(now), is_stopped) {
            (false, _) => State::Asleep,
            (true, false) => State::Queued,
            (true, true) => State::Throttled,
        };
        if state == former {
            return;
        }
        thread.slept = if former == State::Asleep {
            now - thread.since
        } else {
            0.0
        };
        (thread.state, thread.since) = (state, now);
        self.loads[load].runnable += u32::from(former == State::Asleep);
        self.loads[load].runnable -= u32::from(state == State::Asleep);
        if former == State::Queued {
            self.dequeue(at);
        } else if state == State::Queued {
            let cpu = match former {
                State::Asleep => self.cpu_to_wake_on(at),
                _ => self.threads[at].cpu,
            };
            self.enqueue(at, cpu, now);
        }
    }

    fn dequeue(&mut self, at: usize) {
        let Thread { load, cpu, .. } = self.threads[at];
        self.queues[cpu].leave(at);
        self.placed[cpu * self.loads.len() + load] -= 1;
        self.weigh();
    }

    fn enqueue(&mut self, at: usize, cpu: usize, now: f64) {
        self.threads[at].cpu = cpu;
        self.queues[cpu].members.push(at);
        self.placed[cpu * self.loads.len() + self.threads[at].load] += 1;
        self.weigh();
        self.queues[cpu].admit(at, &mut self.threads);
        let Some(running) = self.queues[cpu].running else {
            return;
        };
        let has_had_its_share = self.threads[running].lag < 0.0 && !self.gives_way(at, running);
        if self.gives_way(running, at)
            || has_had_its_share && self.queues[cpu].pick(&mut self.threads) == Some(at)
        {
            self.switch(cpu, Some(at), now);
        }
    }

    fn gives_way(&self, thread: usize, to: usize) -> bool {
        let is_idle = |at: usize| self.loads[self.threads[at].load].is_idle;
        is_idle(thread) && !is_idle(to)
    }

    fn switch(&mut self, cpu: usize, next: Option<usize>, now: f64) {
        let queue = &mut self.queues[cpu];
        let previous = std::mem::replace(&mut queue.running, next);
        let Some(next) = next.filter(|_| next != previous) else {
            return;
        };
        queue.was_idle = false;
        previous.inspect(|&it| self.threads[it].since = now);
        let thread = &mut self.threads[next];
        let (waits, waited) = (&mut self.loads[thread.load].waits, now - thread.since);
        waits.meet_rest(waited, waited);
        waits.meet_whole(waited, std::mem::take(&mut thread.slept));
    }

    fn weigh(&mut self) {
        let (scene, loads) = (self.scene, self.loads.len());
        if !self.known_weights.contains_key(&self.placed) {
            let as_floats = |counts: &[u8]| counts.iter().copied().map(f64::from).collect();
            let placed: Vec<Vec<_>> = self.placed.chunks(loads).map(as_floats).collect();
            let groups = of_groups(scene, &placed);
            let weights = (placed.iter().zip(&groups)).flat_map(|(threads, groups)| {
                (0..loads).map(|load| of_a_thread(scene, load, threads, groups))
            });
            (self.known_weights).insert(self.placed.clone(), weights.collect());
        }
        let weights = self.known_weights[&self.placed].chunks(loads);
        for (queue, weights) in self.queues.iter().zip(weights) {
            for &at in &queue.members {
                self.threads[at].weight = weights[self.threads[at].load];
            }
        }
    }
}

impl Threads for Turns<'_> {
    fn schedule(&mut self, now: f64, stopped: &[bool]) {
        for at in 0..self.threads.len() {
            self.follow(at, now, stopped[self.threads[at].load]);
        }
        let tick = self.next_tick;
        let is_tick = tick as f64 * TICK <= now + INSTANT;
        self.next_tick += u64::from(is_tick);

        for cpu in 0..self.queues.len() {
            let running = self.queues[cpu].running;
            let is_over = |&it: &usize| {
                let thread = &self.threads[it];
                thread.slice_left <= INSTANT && (is_tick || thread.enters_kernel())
            };
            let ended = running.filter(is_over);
            ended.inspect(|&it| self.threads[it].slice_left = SLICE);
            if running.is_none() || ended.is_some() {
                let next = self.queues[cpu].pick(&mut self.threads);
                self.switch(cpu, next, now);
            }
        }
        for cpu in 0..self.queues.len() {
            let is_balanced = is_tick && (tick + cpu as u64).is_multiple_of(TICKS_PER_BALANCE);
            let fetched = match self.queues[cpu].running {
                None => self.for_idle_cpu(cpu, now, is_tick),
                Some(_) if is_balanced => self.for_busy_cpu(cpu),
                Some(_) => None,
            };
            if let Some(thread) = fetched {
                self.dequeue(thread);
                self.enqueue(thread, cpu, now);
                self.switch(cpu, self.queues[cpu].running.or(fetched), now);
            }
        }

        self.loads.iter_mut().for_each(|load| load.running = 0);
        for running in self.queues.iter().filter_map(|queue| queue.running) {
            self.loads[self.threads[running].load].running += 1;
        }
    }

    fn runnable(&self, load: LoadIndex) -> f64 {
        self.loads[load].runnable.into()
    }

    fn cores(&self, load: LoadIndex) -> f64 {
        self.loads[load].running.into()
    }

    fn until_next_event(&self, now: f64) -> f64 {
        let asleep = self.threads.iter().filter(|it| it.state == State::Asleep);
        let wake_ups = asleep.map(|thread| thread.wakes_at - now);
        let ends = self.queues.iter().filter_map(|queue| {
            let thread = &self.threads[queue.running?];
            Some(match queue.members.len() > 1 && thread.enters_kernel() {
                true => thread.work_left.min(thread.slice_left),
                false => thread.work_left,
            })
        });
        (wake_ups.chain(ends)).fold(self.next_tick as f64 * TICK - now, f64::min)
    }

    fn pass(&mut self, step: f64) {
        for thread in &mut self.threads {
            let is_queued = f64::from(thread.state == State::Queued);
            thread.activity += (is_queued - thread.activity) * step / MEMORY;
        }
        (self.queues.iter()).for_each(|queue| queue.pass(step, &mut self.threads));
    }

    fn take_turn_waits(&mut self, load: LoadIndex) -> Option<Delays> {
        Some(std::mem::take(&mut self.loads[load].waits))
    }
}
