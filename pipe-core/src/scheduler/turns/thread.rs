//! One thread of a play by turns, and where its work comes from.

use crate::scheduler::scene::{Demand, INSTANT, LoadIndex};

/// The work of each round of a thread that stands for a fraction of a busy one.
const ROUND: f64 = 0.002;
/// A sleep may last this much longer than was asked for.
const TIMER_SLACK: f64 = 50e-6;

#[derive(Default)]
pub struct Thread {
    pub load: LoadIndex,
    /// Among the threads of its load.
    pub number: u32,
    /// As an index of the play's run queues.
    pub cpu: usize,
    /// Where it was before it last found its CPU busy. A wake-up tries that one next.
    pub former_cpu: usize,
    pub state: State,
    pub wakes_at: f64,
    pub work_left: f64,
    /// The share of the recent past for which it was queued.
    pub activity: f64,
    /// The same for running.
    pub usage: f64,
    /// Its weight on its CPU, averaged likewise. The balancer evens out the sums of these.
    pub burden: f64,
    /// When it last ran.
    pub ran_at: f64,
    /// When it last left a CPU, woke, or was released by its quota.
    pub since: f64,
    /// For how long it slept, until it first runs again.
    pub slept: f64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Asleep,
    /// Running, or waiting for its turn.
    Queued,
    Throttled,
}

impl Thread {
    pub fn has_work(&self, now: f64) -> bool {
        self.wakes_at <= now + INSTANT
    }

    /// `jobs_taken` counts for all the threads of its load.
    pub fn take_job(
        &mut self,
        demand: &Demand,
        now: f64,
        jobs_taken: &mut usize,
        random: &mut fastrand::Rng,
    ) {
        (self.wakes_at, self.work_left) = match *demand {
            Demand::Constant { threads } => match threads - f64::from(self.number) {
                1.0.. => (now, f64::INFINITY),
                busy => (now + 2.0 * random.f64() * ROUND * (1.0 / busy - 1.0), ROUND),
            },
            Demand::Paced {
                work,
                sleep,
                in_step,
                ..
            } => {
                // Without jitter, two loads could stay in step for good.
                let share = match (in_step, now > 0.0) {
                    (true, _) => 1.0,
                    (false, true) => 0.95 + 0.1 * random.f64(),
                    (false, false) => random.f64(),
                };
                (now + sleep * share + TIMER_SLACK * random.f64(), work)
            }
            Demand::Jobs { ref jobs, .. } => {
                let job = jobs.get(*jobs_taken);
                *jobs_taken += 1;
                job.map_or((f64::INFINITY, 0.0), |job| (job.arrives, job.work))
            }
        };
    }
}
