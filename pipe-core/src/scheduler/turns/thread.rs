//! One thread of a play by turns, and where its work comes from.

use crate::scheduler::scene::{Demand, INSTANT, LoadIndex};

/// The work of each round of a thread that stands for a fraction of a busy one.
const ROUND: f64 = 0.002;

#[derive(Default)]
pub struct Thread {
    pub load: LoadIndex,
    /// Among the threads of its load.
    pub number: u32,
    /// As an index of the play's run queues.
    pub cpu: usize,
    pub state: State,
    pub wakes_at: f64,
    pub work_left: f64,
    /// On its CPU, while it is queued.
    pub weight: f64,
    /// The CPU time that it is owed, by its weight, less what it got.
    pub lag: f64,
    pub slice_left: f64,
    /// The share of the recent past for which it was queued.
    pub activity: f64,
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
    /// The kernel sees that a slice is over at its next tick, or when the thread next calls it. One
    /// that never runs out of work is taken to only compute.
    pub fn enters_kernel(&self) -> bool {
        self.work_left.is_finite()
    }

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
                (now + sleep * share, work)
            }
            Demand::Jobs { ref jobs, .. } => {
                let job = jobs.get(*jobs_taken);
                *jobs_taken += 1;
                job.map_or((f64::INFINITY, 0.0), |job| (job.arrives, job.work))
            }
        };
    }
}
