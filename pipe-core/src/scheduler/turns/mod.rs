//! Plays each thread on one CPU, where it takes turns with the others. So a short job waits for the
//! end of another's turn whatever its weight, and two threads can share a CPU while a third has one
//! to itself.

mod balance;
mod queue;
mod shares;
mod thread;

use self::queue::{Queue, SLICE};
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
            threads,
            queues: cpus.iter().map(|_| Queue::default()).collect(),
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
        let state = match (thread.has_work(now), former) {
            (false, State::Queued) if thread.lag < -INSTANT => State::Lingering,
            (false, State::Lingering) => State::Lingering,
            (false, _) => State::Asleep,
            (true, _) if is_stopped => State::Throttled,
            (true, _) => State::Queued,
        };
        if state == former {
            return;
        }
        thread.slept = if former.sleeps() {
            now - thread.since
        } else {
            0.0
        };
        (thread.state, thread.since) = (state, now);
        let cpu = thread.cpu;
        self.loads[load].runnable += u32::from(former.sleeps());
        self.loads[load].runnable -= u32::from(state.sleeps());
        match (former, state) {
            (_, State::Lingering) => self.queues[cpu].running = None,
            (State::Lingering, State::Queued) => {
                self.threads[at].forgo_gain();
                self.preempt_for(at, now)
            }
            (State::Queued | State::Lingering, _) => self.dequeue(at),
            (State::Asleep, State::Queued) => {
                let cpu = self.cpu_to_wake_on(at);
                self.enqueue(at, cpu, now);
            }
            (_, State::Queued) => self.enqueue(at, cpu, now),
            _ => {}
        }
    }

    fn dequeue(&mut self, at: usize) {
        let cpu = self.threads[at].cpu;
        self.queues[cpu].leave(at);
        self.weigh(cpu);
    }

    fn enqueue(&mut self, at: usize, cpu: usize, now: f64) {
        if std::mem::replace(&mut self.threads[at].cpu, cpu) != cpu {
            self.shares.average(&mut self.threads);
        }
        self.queues[cpu].members.push(at);
        self.weigh(cpu);
        self.queues[cpu].admit(at, &mut self.threads);
        self.preempt_for(at, now);
    }

    fn migrate(&mut self, at: usize, cpu: usize, now: f64) {
        self.dequeue(at);
        self.enqueue(at, cpu, now);
        if self.queues[cpu].running.is_none() {
            self.run_next(cpu, now);
        }
    }

    fn preempt_for(&mut self, at: usize, now: f64) {
        let cpu = self.threads[at].cpu;
        let is_awake = self.threads[at].state == State::Queued;
        let Some(running) = self.queues[cpu].running.filter(|_| is_awake) else {
            return;
        };
        // A wake-up makes the kernel look at the running thread's slice, as a tick does.
        if self.threads[running].slice_left <= INSTANT {
            self.threads[running].slice_left = SLICE;
            return self.run_next(cpu, now);
        }
        let is_protected = self.threads[running].lag >= 0.0 && self.queues[cpu].protected_for > 0.0;
        let may_preempt = !is_protected && !self.gives_way(at, running);
        if self.gives_way(running, at) || may_preempt && self.pick(cpu) == Some(at) {
            self.switch(cpu, Some(at), now);
        }
    }

    fn gives_way(&self, thread: usize, to: usize) -> bool {
        let is_idle = |at: usize| self.loads[self.threads[at].load].is_idle;
        is_idle(thread) && !is_idle(to)
    }

    /// A lingering thread leaves the queue when its turn comes.
    fn pick(&mut self, cpu: usize) -> Option<usize> {
        loop {
            let next = self.queues[cpu].pick(&mut self.threads)?;
            if self.threads[next].state == State::Queued {
                return Some(next);
            }
            self.threads[next].state = State::Asleep;
            self.threads[next].forgo_gain();
            self.dequeue(next);
        }
    }

    fn run_next(&mut self, cpu: usize, now: f64) {
        let next = self.pick(cpu);
        self.switch(cpu, next, now);
    }

    fn switch(&mut self, cpu: usize, next: Option<usize>, now: f64) {
        let queue = &mut self.queues[cpu];
        let previous = std::mem::replace(&mut queue.running, next);
        let Some(next) = next.filter(|_| next != previous) else {
            return;
        };
        previous.inspect(|&it| self.threads[it].since = now);
        let thread = &mut self.threads[next];
        (queue.was_idle, queue.protected_for) = (false, thread.slice_left);
        self.loads[thread.load].turns += 1;
        let (waits, waited) = (&mut self.loads[thread.load].waits, now - thread.since);
        waits.meet(
            Length::of(waited),
            std::mem::take(&mut thread.slept),
            waited,
        );
    }

    fn weigh(&mut self, cpu: usize) {
        (self.shares).weigh(cpu, &self.queues[cpu].members, &mut self.threads);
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
            let running = self.queues[cpu].running;
            let is_over = |&it: &usize| {
                let thread = &self.threads[it];
                thread.slice_left <= INSTANT && (is_tick || thread.stops_on_time(self.scene))
            };
            let ended = running.filter(is_over);
            ended.inspect(|&it| self.threads[it].slice_left = SLICE);
            if running.is_none() || ended.is_some() {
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
        let asleep = self.threads.iter().filter(|it| it.state.sleeps());
        let wake_ups = asleep.map(|thread| thread.wakes_at - now);
        let ends = self.queues.iter().filter_map(|queue| {
            let thread = &self.threads[queue.running?];
            Some(
                match queue.members.len() > 1 && thread.stops_on_time(self.scene) {
                    true => thread.work_left.min(thread.slice_left),
                    false => thread.work_left,
                },
            )
        });
        (wake_ups.chain(ends)).fold(self.next_tick as f64 * TICK - now, f64::min)
    }

    fn pass(&mut self, step: f64) {
        for (at, thread) in self.threads.iter_mut().enumerate() {
            let is_queued = f64::from(thread.state == State::Queued);
            let is_running = f64::from(self.queues[thread.cpu].running == Some(at));
            thread.activity += (is_queued - thread.activity) * step / MEMORY;
            thread.usage += (is_running - thread.usage) * step / MEMORY;
        }
        (self.queues.iter_mut()).for_each(|queue| queue.pass(step, &mut self.threads));
    }

    fn add_turns(&mut self, load: LoadIndex, outcome: &mut Outcome) {
        outcome.turns = self.loads[load].turns;
        outcome.turn_waits = Some(std::mem::take(&mut self.loads[load].waits));
    }
}
