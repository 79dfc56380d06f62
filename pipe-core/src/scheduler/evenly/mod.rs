//! Plays threads without turns: two threads on one CPU each run at half speed. All the runnable
//! threads of a load then advance together, so a play takes no longer for having many.

mod share;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;

use self::share::Sharer;
use super::scene::{Demand, INSTANT, Load, LoadIndex, Scene};
use super::threads::Threads;

pub struct Evenly<'a> {
    sharer: Sharer<'a>,
    loads: Vec<Progress<'a>>,
    /// How many threads of each load can run, as bits.
    able: Vec<u64>,
    cores: Vec<f64>,
    /// The same few combinations of runnable threads come up again and again.
    known_cores: FxHashMap<Vec<u64>, Vec<f64>>,
}

impl<'a> Evenly<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        let loads = scene.loads.iter().zip(0..);
        Self {
            sharer: Sharer::new(scene),
            loads: loads.map(|(it, seed)| Progress::new(it, seed)).collect(),
            able: Vec::new(),
            cores: Vec::new(),
            known_cores: FxHashMap::default(),
        }
    }
}

impl Threads for Evenly<'_> {
    fn schedule(&mut self, now: f64, stopped: &[bool]) {
        self.able.clear();
        for (load, &is_stopped) in self.loads.iter_mut().zip(stopped) {
            load.catch_up(now);
            let able = if is_stopped { 0.0 } else { load.runnable() };
            self.able.push(able.to_bits());
        }
        if !self.known_cores.contains_key(&self.able) {
            let threads: Vec<_> = self.able.iter().copied().map(f64::from_bits).collect();
            (self.known_cores).insert(self.able.clone(), self.sharer.cores(&threads));
        }
        self.cores.clone_from(&self.known_cores[&self.able]);
    }

    fn runnable(&self, load: LoadIndex) -> f64 {
        self.loads[load].runnable()
    }

    fn cores(&self, load: LoadIndex) -> f64 {
        self.cores[load]
    }

    fn until_next_event(&self, now: f64) -> f64 {
        let loads = self.loads.iter().zip(&self.cores);
        let events = loads.map(|(load, &cores)| load.until_next_event(now, cores));
        events.fold(f64::INFINITY, f64::min)
    }

    fn pass(&mut self, step: f64) {
        for (load, &cores) in self.loads.iter_mut().zip(&self.cores) {
            if cores > 0.0 {
                load.progress += cores * step / load.runnable();
            }
        }
    }
}

/// How far one load's threads are with their work.
struct Progress<'a> {
    demand: &'a Demand,
    /// The CPU time that a thread would have had by now, had it always been runnable.
    progress: f64,
    /// The `progress` at which each runnable thread has done its job.
    done_at: Soonest,
    wakes_at: Soonest,
    jobs_arrived: usize,
    backlog: VecDeque<f64>,
    random: fastrand::Rng,
}

impl<'a> Progress<'a> {
    fn new(load: &'a Load, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut wakes_at = Soonest::default();
        if let Demand::Paced {
            threads,
            sleep,
            in_step,
            ..
        } = load.demand
        {
            let spread = if in_step { 0.0 } else { sleep };
            (0..threads).for_each(|_| wakes_at.push(spread * random.f64()));
        }
        Self {
            demand: &load.demand,
            progress: 0.0,
            done_at: Soonest::default(),
            wakes_at,
            jobs_arrived: 0,
            backlog: VecDeque::new(),
            random,
        }
    }

    /// Ends the jobs that are done, and starts those that are due.
    fn catch_up(&mut self, now: f64) {
        match self.demand {
            Demand::Constant { .. } => {}
            &Demand::Paced { work, sleep, .. } => {
                let mut wakes_at = None;
                while self.done_at.pop_if_due(self.progress) {
                    // Without jitter, two loads could stay in step for good.
                    let later = || now + sleep * (0.9 + 0.2 * self.random.f64());
                    self.wakes_at.push(*wakes_at.get_or_insert_with(later));
                }
                while self.wakes_at.pop_if_due(now) {
                    self.done_at.push(self.progress + work);
                }
            }
            Demand::Jobs { threads, jobs } => {
                while self.done_at.pop_if_due(self.progress) {}
                let due = jobs[self.jobs_arrived..].iter();
                for job in due.take_while(|job| job.arrives <= now + INSTANT) {
                    self.backlog.push_back(job.work);
                    self.jobs_arrived += 1;
                }
                while self.done_at.0.len() < *threads as usize
                    && let Some(work) = self.backlog.pop_front()
                {
                    self.done_at.push(self.progress + work);
                }
            }
        }
    }

    fn runnable(&self) -> f64 {
        match *self.demand {
            Demand::Constant { threads } => threads,
            _ => self.done_at.0.len() as f64,
        }
    }

    fn until_next_event(&self, now: f64, cores: f64) -> f64 {
        let next_start = match self.demand {
            Demand::Jobs { jobs, .. } => jobs.get(self.jobs_arrived).map(|job| job.arrives),
            _ => self.wakes_at.peek(),
        };
        let work_left = self.done_at.peek().filter(|_| cores > 0.0);
        let until_done = work_left.map(|at| (at - self.progress) * self.runnable() / cores);
        let until_start = next_start.map_or(f64::INFINITY, |at| at - now);
        until_start.min(until_done.unwrap_or(f64::INFINITY))
    }
}

/// A heap of times. Floats that are not negative sort like their bits.
#[derive(Default)]
struct Soonest(BinaryHeap<Reverse<u64>>);

impl Soonest {
    fn push(&mut self, time: f64) {
        self.0.push(Reverse(time.to_bits()));
    }

    fn peek(&self) -> Option<f64> {
        self.0.peek().map(|time| f64::from_bits(time.0))
    }

    fn pop_if_due(&mut self, now: f64) -> bool {
        self.peek().is_some_and(|time| time <= now + INSTANT) && self.0.pop().is_some()
    }
}
