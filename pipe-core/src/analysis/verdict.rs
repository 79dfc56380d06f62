//! Whether a container was harmed by waiting, and by what. docs/verdicts.md gives the reasons.

use std::time::{Duration, SystemTime};

use crate::model::report::Verdict;
use crate::model::snapshot::{Culprit, Row, Usage};

/// With less runnable time than this, one unlucky wait would decide.
const ENOUGH_SEEN: Duration = Duration::from_millis(10);

/// Waiting does harm once it reaches both a wait ratio and a share of the elapsed time.
struct Threshold {
    ratio: f64,
    floor: f64,
}

const OVERALL: Threshold = Threshold {
    ratio: 0.1,
    floor: 0.01,
};

/// Higher, because the worst of many stretches is always worse than their average.
const IN_A_SPIKE: Threshold = Threshold {
    ratio: 0.25,
    floor: 0.1,
};

impl Threshold {
    fn is_reached(&self, usage: &Usage) -> bool {
        let floor = usage.elapsed.mul_f64(self.floor).max(ENOUGH_SEEN);
        usage.wait_ratio() >= self.ratio && usage.waited.total() >= floor
    }
}

/// The figures that a verdict of harm rests on.
pub struct Harm {
    pub usage: Usage,
    pub top_culprit: Option<Culprit>,
    /// Set where the window as a whole looks healthy.
    pub spike_ended_at: Option<SystemTime>,
}

pub fn harm(row: &Row) -> Option<Harm> {
    if OVERALL.is_reached(&row.usage) {
        return Some(Harm {
            usage: row.usage,
            top_culprit: row.culprits.first().cloned(),
            spike_ended_at: None,
        });
    }
    let stretch = row.worst_stretch?;
    let usage = stretch.usage;
    // The last stretch may be a moment long, and a moment is no spike.
    let is_spike = IN_A_SPIKE.is_reached(&usage) && usage.waited.total() >= Duration::from_secs(1);
    let as_culprit = |(id, held)| {
        let overall = row.culprits.iter().find(|culprit| culprit.id == id)?;
        let container = overall.container.clone();
        Some(Culprit {
            id,
            container,
            held,
        })
    };
    is_spike.then(|| Harm {
        usage,
        top_culprit: stretch.top_culprit.and_then(as_culprit),
        spike_ended_at: Some(stretch.ended_at),
    })
}

pub fn verdict(row: &Row) -> Verdict {
    match harm(row) {
        Some(harm) => Verdict::Harmed(harm.usage.waited.largest()),
        None if row.usage.runnable() < ENOUGH_SEEN => Verdict::Unknown,
        None => Verdict::Healthy,
    }
}
