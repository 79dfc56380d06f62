//! Plays each thread on one CPU, where it takes turns with the others. So a short job waits for the
//! end of another's turn whatever its weight, and two threads can share a CPU while a third has one
//! to itself.

mod balance;
mod level;
mod queue;
mod shares;
mod thread;

use self::queue::{Departure, Queue};
use self::shares::Shares;
use self::thread::{State, Thread};
use super::scene::{INSTANT, LoadIndex, Scene};
use super::simulate::Outcome;
use super::threads::Threads;
use crate::model::stall::{Delays, Length};

/// The scheduler's tick at 250 Hz. Kernels that tick faster have longer slices, and like turns.
const TICK: f64 = 0.004;
/// The kernel's averages of load halve in 32 ms.
const MEMORY: f64 = 0.046;

pub struct Turns<'a> {
    scene: &'a Scene,
    loads: Vec<LoadState>,
    threads: Vec<Thread>,
    queues: Vec<Queue>,
    shares: Shares<'a>,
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
    turns: u32,
    waits: Delays,
}

impl<'a> Turns<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        let (cpus, mut random) = (scene.cpus(), fastrand::Rng::with_seed(scene.luck));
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
                    cpu: state.cpus[(threads.len() + scene.luck as usize) % state.cpus.len()],
                    ..Thread::default()
                };
                thread.take_job(&load.demand, 0.0, &mut state.jobs_taken, &mut random);
                threads.push(thread);
            }
            loads.push(state);
        }
        Self {
            scene,
            queues: cpus.iter().map(|_| Queue::new(scene, &threads)).collect(),
            threads,
            shares: Shares::new(scene, cpus.len()),
            loads,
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
        let state = match thread.has_work(now) {
            false => State::Asleep,
            true if is_stopped => State::Throttled,
            true => State::Queued,
        };
        if state == former {
            return;
        }
        let wakes = former == State::Asleep;
        thread.slept = if wakes { now - thread.since } else { 0.0 };
        (thread.state, thread.since) = (state, now);
        let cpu = thread.cpu;
        self.loads[load].runnable += u32::from(wakes);
        self.loads[load].runnable -= u32::from(state == State::Asleep);
        let lingers = self.queues[cpu].entity_of(at).lingers;
        match (former, state) {
            (State::Queued, State::Asleep) => self.dequeue(at, Departure::Sleep),
            (_, State::Throttled) if lingers || former == State::Queued => {
                self.dequeue(at, Departure::Throttle)
            }
            (State::Asleep, State::Queued) if !lingers => {
                let cpu = self.cpu_to_wake_on(at);
                self.enqueue(at, cpu, now);
            }
            (_, State::Queued) => self.enqueue(at, cpu, now),
            _ => {}
        }
    }

    fn dequeue(&mut self, at: usize, why: Departure) {
        let cpu = self.threads[at].cpu;
        self.queues[cpu].leave(at, why);
        self.weigh(cpu);
    }

    /// For a thread that is in no queue, or that stays where it is.
    fn move_to(&mut self, at: usize, cpu: usize) {
        let former = std::mem::replace(&mut self.threads[at].cpu, cpu);
        if former != cpu {
            let lag = self.queues[former].entity_of(at).lag;
            self.queues[cpu].set_lag(at, lag);
            self.shares.average(&mut self.threads);
        }
    }

    fn enqueue(&mut self, at: usize, cpu: usize, now: f64) {
        self.move_to(at, cpu);
        self.queues[cpu].announce(at);
        self.weigh(cpu);
        if self.queues[cpu].admit(at) && self.queues[cpu].running.is_some() {
            self.run_next(cpu, now);
        }
    }

    fn migrate(&mut self, at: usize, cpu: usize, now: f64) {
        self.dequeue(at, Departure::Migration);
        if self.threads[at].state != State::Queued {
            return self.move_to(at, cpu);
        }
        self.enqueue(at, cpu, now);
        if self.queues[cpu].running.is_none() {
            self.run_next(cpu, now);
        }
    }

    fn gives_way(&self, thread: usize, to: usize) -> bool {
        let is_idle = |at: usize| self.loads[self.threads[at].load].is_idle;
        is_idle(thread) && !is_idle(to)
    }

    fn run_next(&mut self, cpu: usize, now: f64) {
        let queue = &mut self.queues[cpu];
        let (previous, members) = (queue.running, queue.members.len());
        queue.pick();
        if queue.members.len() < members {
            self.weigh(cpu);
        }
        let queue = &mut self.queues[cpu];
        let Some(next) = queue.running.filter(|&it| Some(it) != previous) else {
            return;
        };
        queue.was_idle = false;
        previous.inspect(|&it| self.threads[it].since = now);
        let thread = &mut self.threads[next];
        self.loads[thread.load].turns += 1;
        let (waits, waited) = (&mut self.loads[thread.load].waits, now - thread.since);
        waits.meet(
            Length::of(waited),
            std::mem::take(&mut thread.slept),
            waited,
        );
    }

    fn weigh(&mut self, cpu: usize) {
        (self.shares).weigh(cpu, &mut self.queues[cpu], &self.threads);
    }

    /// When the running thread's turn ends, if a timer ends it or the thread itself does. One with
    /// jobs is taken to call the kernel often, which then looks only at the queue of its own cgroup.
    /// Any other turn lasts until a tick or a wake-up.
    fn rest_of_turn(&self, queue: &Queue) -> Option<f64> {
        let running = queue.running?;
        let has_jobs = self.threads[running].work_left.is_finite();
        let has_timer = self.scene.times_turns && queue.members.len() > 1;
        let by_calls = has_jobs.then(|| queue.rest_of_turn_in_group()).flatten();
        by_calls.or(has_timer.then_some(queue.entity_of(running).slice_left))
    }
}

impl Threads for Turns<'_> {
    fn schedule(&mut self, now: f64, stopped: &[bool]) {
        for running in self.queues.iter().filter_map(|queue| queue.running) {
            self.threads[running].ran_at = now;
        }
        for at in 0..self.threads.len() {
            self.follow(at, now, stopped[self.threads[at].load]);
        }
        let tick = self.next_tick;
        let is_tick = tick as f64 * TICK <= now + INSTANT;
        if is_tick {
            self.next_tick += 1;
            self.shares.average(&mut self.threads);
            (0..self.queues.len()).for_each(|cpu| self.weigh(cpu));
        }

        for cpu in 0..self.queues.len() {
            let is_due = is_tick
                || self
                    .rest_of_turn(&self.queues[cpu])
                    .is_some_and(|it| it <= INSTANT);
            let queue = &mut self.queues[cpu];
            if queue.running.is_none() || is_due && queue.update() {
                self.run_next(cpu, now);
            }
        }
        for cpu in 0..self.queues.len() {
            let queue = &mut self.queues[cpu];
            if queue.running.is_none() && !std::mem::replace(&mut queue.was_idle, true) {
                self.balance_newly_idle(cpu, now);
            }
            if is_tick {
                self.balance_if_due(cpu, tick, now);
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
            let work_left = self.threads[queue.running?].work_left;
            Some(work_left.min(self.rest_of_turn(queue).unwrap_or(work_left)))
        });
        (wake_ups.chain(ends)).fold(self.next_tick as f64 * TICK - now, f64::min)
    }

    fn pass(&mut self, step: f64) {
        for (at, thread) in self.threads.iter_mut().enumerate() {
            let is_queued = f64::from(thread.state == State::Queued);
            let is_running = f64::from(self.queues[thread.cpu].running == Some(at));
            thread.work_left -= is_running * step;
            thread.activity += (is_queued - thread.activity) * step / MEMORY;
            thread.usage += (is_running - thread.usage) * step / MEMORY;
        }
        self.queues.iter_mut().for_each(|queue| queue.pass(step));
    }

    fn add_turns(&mut self, load: LoadIndex, outcome: &mut Outcome) {
        outcome.turns = self.loads[load].turns;
        outcome.turn_waits = Some(std::mem::take(&mut self.loads[load].waits));
    }
}
