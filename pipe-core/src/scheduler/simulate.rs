//! Plays a scene from one event to the next: an arrival, the end of a job, a quota running out or
//! a new period. Between events, every load runs at a constant speed.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;

use super::scene::{Demand, GroupIndex, Load, Scene, TARGET};
use super::share::Sharer;
use crate::model::stall::Delays;

/// Times closer than this are the same instant.
const INSTANT: f64 = 1e-9;

pub struct Play {
    pub loads: Vec<Outcome>,
    /// For each group with a quota, the cores that it used in each period that the kernel counts.
    pub use_by_period: Vec<Vec<f64>>,
}

/// What one load went through. Times are summed over its threads, except `frozen`.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub cpu: f64,
    pub throttled: f64,
    pub queued: f64,
    pub frozen: f64,
    pub freezes: Delays,
    /// Of its nearest quota, with those in which any quota stopped it.
    pub periods: u32,
    pub throttled_periods: u32,
}

pub fn simulate(scene: &Scene) -> Play {
    let sharer = Sharer::new(scene);
    let mut quotas: Vec<_> = (0..scene.groups.len())
        .filter_map(|group| Quota::new(scene, group))
        .collect();
    let mut loads: Vec<_> = (scene.loads.iter().enumerate())
        .map(|(at, load)| {
            let over = scene.quotas_over(at).into_iter();
            let over = over.filter_map(|group| quotas.iter().position(|it| it.group == group));
            Threads::new(load, over.collect(), at as u64)
        })
        .collect();
    // The same few combinations of runnable threads come up again and again.
    let mut known_shares = FxHashMap::<Vec<u64>, Vec<f64>>::default();
    let mut able = Vec::new();

    let mut now = 0.0;
    while now < scene.length {
        for (at, quota) in quotas.iter_mut().enumerate() {
            if quota.refills_at <= now + INSTANT {
                let counts = quota.refill();
                let governed = loads.iter_mut().filter(|it| it.quotas.first() == Some(&at));
                governed.for_each(|threads| threads.end_period(counts));
            }
        }
        able.clear();
        for threads in &mut loads {
            threads.catch_up(now);
            let is_out = |&at: &usize| quotas[at].left <= INSTANT;
            threads.is_stopped = threads.quotas.iter().any(is_out);
            able.push(threads.able_to_run().to_bits());
        }
        if !known_shares.contains_key(&able) {
            let threads: Vec<_> = able.iter().copied().map(f64::from_bits).collect();
            known_shares.insert(able.clone(), sharer.cores(&threads));
        }
        let cores = &known_shares[&able];

        let mut step = scene.length - now;
        quotas.iter_mut().for_each(|quota| quota.drain = 0.0);
        for (threads, &cores) in loads.iter().zip(cores) {
            step = step.min(threads.until_next_event(now, cores));
            (threads.quotas.iter()).for_each(|&at| quotas[at].drain += cores);
        }
        for quota in &quotas {
            step = step.min(quota.until_next_event(now));
        }
        let step = step.max(INSTANT);
        for (threads, &cores) in loads.iter_mut().zip(cores) {
            threads.pass(step, cores);
        }
        quotas.iter_mut().for_each(|quota| quota.pass(step));
        now += step;
    }

    let mut use_by_period = vec![Vec::new(); scene.groups.len()];
    for quota in quotas {
        use_by_period[quota.group] = quota.use_by_period;
    }
    Play {
        loads: loads.into_iter().map(|it| it.outcome).collect(),
        use_by_period,
    }
}

struct Quota {
    group: GroupIndex,
    quota: f64,
    burst: f64,
    period: f64,
    left: f64,
    /// The cores that are being used under it.
    drain: f64,
    refills_at: f64,
    used: f64,
    was_used: bool,
    use_by_period: Vec<f64>,
}

impl Quota {
    fn new(scene: &Scene, group: GroupIndex) -> Option<Self> {
        let settings = scene.groups[group].settings;
        let quota = settings.quota?.as_secs_f64();
        // The kernel allows no shorter period.
        let period = settings.period.as_secs_f64().max(0.001);
        // Periods of different cgroups drift apart. Those over the target begin with its slices.
        let phase = match scene.contains(group, TARGET) {
            true => 1.0,
            false => (group as f64 * 0.618).fract(),
        };
        Some(Self {
            group,
            quota,
            burst: settings.burst.unwrap_or_default().as_secs_f64(),
            period,
            left: quota,
            drain: 0.0,
            refills_at: period * phase,
            used: 0.0,
            was_used: false,
            use_by_period: Vec::new(),
        })
    }

    /// Says whether the kernel counts the period that ends. It stops its timer after an idle one.
    fn refill(&mut self) -> bool {
        let used = std::mem::take(&mut self.used);
        let counts = std::mem::replace(&mut self.was_used, used > 0.0) || used > 0.0;
        if counts {
            self.use_by_period.push(used / self.period);
        }
        self.left = self.quota + self.left.clamp(0.0, self.burst);
        self.refills_at += self.period;
        counts
    }

    fn until_next_event(&self, now: f64) -> f64 {
        match self.drain > 0.0 {
            true => (self.refills_at - now).min(self.left / self.drain),
            false => self.refills_at - now,
        }
    }

    fn pass(&mut self, step: f64) {
        self.left -= self.drain * step;
        self.used += self.drain * step;
    }
}

/// The state of one load.
struct Threads<'a> {
    demand: &'a Demand,
    /// Indexes of the quotas over it, nearest first.
    quotas: Vec<usize>,
    /// The CPU time that a thread would have had by now, had it always been runnable.
    progress: f64,
    /// The `progress` at which each runnable thread has done its job.
    done_at: Soonest,
    wakes_at: Soonest,
    jobs_arrived: usize,
    backlog: VecDeque<f64>,
    random: fastrand::Rng,
    is_stopped: bool,
    frozen_for: f64,
    froze_in_period: bool,
    outcome: Outcome,
}

impl<'a> Threads<'a> {
    fn new(load: &'a Load, quotas: Vec<usize>, seed: u64) -> Self {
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
            quotas,
            progress: 0.0,
            done_at: Soonest::default(),
            wakes_at,
            jobs_arrived: 0,
            backlog: VecDeque::new(),
            random,
            is_stopped: false,
            frozen_for: 0.0,
            froze_in_period: false,
            outcome: Outcome::default(),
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

    fn able_to_run(&self) -> f64 {
        if self.is_stopped {
            0.0
        } else {
            self.runnable()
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

    fn pass(&mut self, step: f64, cores: f64) {
        let (runnable, outcome) = (self.runnable(), &mut self.outcome);
        if self.is_stopped && runnable > 0.0 {
            outcome.throttled += runnable * step;
            outcome.frozen += step;
            self.frozen_for += step;
            self.froze_in_period |= self.frozen_for > 1e-6;
            return;
        }
        if self.frozen_for > 0.0 {
            let freeze = std::mem::take(&mut self.frozen_for);
            outcome.freezes.meet_rest(freeze, freeze);
        }
        if runnable > 0.0 {
            outcome.cpu += cores * step;
            outcome.queued += (runnable - cores).max(0.0) * step;
            self.progress += cores * step / runnable;
        }
    }

    fn end_period(&mut self, counts: bool) {
        let froze = std::mem::take(&mut self.froze_in_period);
        self.outcome.periods += u32::from(counts || froze);
        self.outcome.throttled_periods += u32::from(froze);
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
