//! Replays a container's CPU use against quotas, one slice for one period, in constant memory.
//!
//! Slices are as long as the default period but not in phase with it. Demand that is not itself
//! locked to a 100 ms clock fills both alike, so the share that is throttled is the same.

use std::time::Duration;

use crate::model::sample::SLICE;
use crate::model::snapshot::{Prediction, Replay};

const MICROS_PER_CORE: f64 = SLICE.as_micros() as f64;

/// The limits that may be advised, as quotas in microseconds: two digits, from 0.01 to 900 cores.
const LADDER: [u64; 9 + 4 * DECADE.len()] = {
    let mut ladder = [0; _];
    let mut rung = 0;
    while rung < ladder.len() {
        ladder[rung] = match rung.checked_sub(9) {
            None => (rung as u64 + 1) * 1000,
            Some(at) => DECADE[at % DECADE.len()] * 1000 * 10u64.pow((at / DECADE.len()) as u32),
        };
        rung += 1;
    }
    ladder
};
const DECADE: [u64; 22] = [
    10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 25, 28, 30, 35, 40, 45, 50, 55, 60, 70, 80, 90,
];

#[derive(Clone)]
pub struct QuotaReplay {
    unlimited: Periods,
    asked: Vec<(f64, Backlog, Periods)>,
    /// One for each rung of [`LADDER`] that was ever exceeded.
    ladder: Vec<Backlog>,
    is_partial: bool,
}

impl QuotaReplay {
    pub fn new(limits_in_cores: &[f64]) -> Self {
        let asked = |&cores| (cores, Backlog::default(), Periods::default());
        Self {
            unlimited: Periods::default(),
            asked: limits_in_cores.iter().map(asked).collect(),
            ladder: Vec::new(),
            is_partial: false,
        }
    }

    pub fn add_slice(&mut self, micros: u32) {
        let demand = u64::from(micros);
        self.unlimited.pass(demand > 0);
        for (cores, backlog, periods) in &mut self.asked {
            periods.pass(demand + backlog.micros > 0);
            backlog.serve(demand, (*cores * MICROS_PER_CORE).round() as u64);
        }

        while (LADDER.get(self.ladder.len())).is_some_and(|&quota| demand > quota) {
            self.ladder.push(Backlog::default());
        }
        for (backlog, &quota) in self.ladder.iter_mut().zip(&LADDER) {
            // Higher rungs have no backlog either.
            if backlog.micros == 0 && demand <= quota {
                break;
            }
            backlog.serve(demand, quota);
        }
    }

    /// It ran in a merged sample, and is taken to have done so in every period.
    pub fn skip(&mut self, elapsed: Duration) {
        self.unlimited.count += elapsed.div_duration_f64(SLICE) as u64;
        self.is_partial = true;
    }

    /// Adds the periods of another run of the same container.
    pub fn merge(&mut self, other: &Self) {
        self.unlimited.count += other.unlimited.count;
        self.is_partial |= other.is_partial;
        for (ours, theirs) in self.asked.iter_mut().zip(&other.asked) {
            ours.1.merge(&theirs.1);
            ours.2.count += theirs.2.count;
        }
        let rungs = self.ladder.len().max(other.ladder.len());
        self.ladder.resize(rungs, Backlog::default());
        for (ours, theirs) in self.ladder.iter_mut().zip(&other.ladder) {
            ours.merge(theirs);
        }
    }

    pub fn result(&self) -> Replay {
        let periods = self.unlimited.count;
        let too_low = |backlog: &&Backlog| backlog.throttled_periods * 100 >= periods;
        let rung = self.ladder.iter().take_while(too_low).count();
        let predict = |(cores, backlog, periods): &(f64, Backlog, Periods)| Prediction {
            limit_cores: *cores,
            throttled_period_ratio: backlog.throttled_periods as f64 / periods.count.max(1) as f64,
        };
        Replay {
            periods,
            sufficient_cores: LADDER[rung.min(LADDER.len() - 1)] as f64 / MICROS_PER_CORE,
            predictions: self.asked.iter().map(predict).collect(),
            is_partial: self.is_partial,
        }
    }
}

/// Work that did not fit in its period and is carried over.
#[derive(Clone, Copy, Default)]
struct Backlog {
    micros: u64,
    throttled_periods: u64,
}

impl Backlog {
    fn serve(&mut self, demand: u64, quota: u64) {
        self.micros = (self.micros + demand).saturating_sub(quota);
        self.throttled_periods += u64::from(self.micros > 0);
    }

    fn merge(&mut self, other: &Self) {
        self.micros += other.micros;
        self.throttled_periods += other.throttled_periods;
    }
}

/// Counts like `nr_periods`: the kernel stops a quota's timer after one idle period.
#[derive(Clone, Copy, Default)]
struct Periods {
    count: u64,
    was_busy: bool,
}

impl Periods {
    fn pass(&mut self, busy: bool) {
        self.count += u64::from(busy || self.was_busy);
        self.was_busy = busy;
    }
}
