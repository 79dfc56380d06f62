//! Plays a scene from one event to the next: an arrival, the end of a job or a turn, a quota
//! running out or a new period. Between events, every load runs at a constant speed.

use super::evenly::Evenly;
use super::quota::Quota;
use super::scene::{INSTANT, Scene, Sharing};
use super::threads::Threads;
use super::turns::Turns;
use crate::model::stall::Delays;

/// More threads than this would take too long to play by turns.
pub const MOST_THREADS_BY_TURNS: f64 = 96.0;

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
    /// How often a thread ran out of work.
    pub sleeps: f64,
    pub sleeps_in_first_second: f64,
    pub freezes: Delays,
    /// How often a thread was given a CPU, in a play by turns.
    pub turns: u32,
    /// Those of all its threads, in a play by turns.
    pub turn_waits: Option<Delays>,
    /// Of its nearest quota, with those in which any quota stopped it.
    pub periods: u32,
    pub throttled_periods: u32,
}

impl Outcome {
    pub fn runnable(&self) -> f64 {
        self.cpu + self.queued + self.throttled
    }
}

pub fn simulate(scene: &Scene) -> Play {
    match scene.sharing == Sharing::ByTurns && scene.threads() <= MOST_THREADS_BY_TURNS {
        true => play(scene, Turns::new(scene)),
        false => play(scene, Evenly::new(scene)),
    }
}

fn play(scene: &Scene, mut threads: impl Threads) -> Play {
    let mut quotas: Vec<_> = (0..scene.groups.len())
        .filter_map(|group| Quota::new(scene, group))
        .collect();
    let mut tallies = Vec::from_iter((0..scene.loads.len()).map(|load| {
        let over = scene.quotas_over(load).into_iter();
        let over = over.filter_map(|group| quotas.iter().position(|it| it.group == group));
        Tally {
            quotas: over.collect(),
            ..Tally::default()
        }
    }));
    let mut stopped = vec![false; tallies.len()];

    let mut now = 0.0;
    while now < scene.length {
        for (at, quota) in quotas.iter_mut().enumerate() {
            quota.drain = 0.0;
            if quota.is_due(now) {
                let counts = quota.refill();
                let governed = (tallies.iter_mut()).filter(|it| it.quotas.first() == Some(&at));
                governed.for_each(|tally| tally.end_period(counts));
            }
        }
        for (is_stopped, tally) in stopped.iter_mut().zip(&tallies) {
            *is_stopped = tally.quotas.iter().any(|&at| quotas[at].is_spent());
        }
        threads.schedule(now, &stopped);

        for (load, tally) in tallies.iter().enumerate() {
            (tally.quotas.iter()).for_each(|&at| quotas[at].drain += threads.cores(load));
        }
        let of_quotas = quotas.iter().map(|quota| quota.until_next_event(now));
        let step = of_quotas.fold(threads.until_next_event(now), f64::min);
        let step = step.min(scene.length - now).max(INSTANT);

        for (load, tally) in tallies.iter_mut().enumerate() {
            let runnable = threads.runnable(load);
            tally.count_sleeps(runnable, now);
            match stopped[load] && runnable > 0.0 {
                true => tally.stay_frozen(step, runnable),
                false => tally.run(step, runnable, threads.cores(load)),
            }
        }
        threads.pass(step);
        quotas.iter_mut().for_each(|quota| quota.pass(step));
        now += step;
    }

    let mut use_by_period = vec![Vec::new(); scene.groups.len()];
    for quota in quotas {
        use_by_period[quota.group] = quota.use_by_period;
    }
    let outcome = |(load, mut tally): (_, Tally)| {
        threads.add_turns(load, &mut tally.outcome);
        tally.outcome
    };
    Play {
        loads: tallies.into_iter().enumerate().map(outcome).collect(),
        use_by_period,
    }
}

/// One load's outcome so far.
#[derive(Default)]
struct Tally {
    /// Indexes of the quotas over it, nearest first.
    quotas: Vec<usize>,
    runnable: f64,
    frozen_for: f64,
    froze_in_period: bool,
    outcome: Outcome,
}

impl Tally {
    fn count_sleeps(&mut self, runnable: f64, now: f64) {
        self.outcome.sleeps += (self.runnable - runnable).max(0.0);
        if now < 1.0 {
            self.outcome.sleeps_in_first_second = self.outcome.sleeps;
        }
        self.runnable = runnable;
    }

    fn stay_frozen(&mut self, step: f64, runnable: f64) {
        self.outcome.throttled += runnable * step;
        self.outcome.frozen += step;
        self.frozen_for += step;
        self.froze_in_period |= self.frozen_for > 1e-6;
    }

    fn run(&mut self, step: f64, runnable: f64, cores: f64) {
        if self.frozen_for > 0.0 {
            let freeze = std::mem::take(&mut self.frozen_for);
            self.outcome.freezes.meet_rest(freeze, freeze);
        }
        self.outcome.cpu += cores * step;
        self.outcome.queued += (runnable - cores).max(0.0) * step;
    }

    fn end_period(&mut self, counts: bool) {
        let froze = std::mem::take(&mut self.froze_in_period);
        self.outcome.periods += u32::from(counts || froze);
        self.outcome.throttled_periods += u32::from(froze);
    }
}
