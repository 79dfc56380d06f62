//! Tells a bad second from one that is only as bad as ever.
//!
//! On a large node somebody is harmed in every second, such as a batch job that is capped on
//! purpose. Where there is room for only some seconds, those worth keeping are the unusual ones.

use std::time::Duration;

use super::cause::ratio;

/// How far back "usual" reaches.
const MEMORY: Duration = Duration::from_mins(5);

/// Keeps a trifle from counting as much in a load that never waits.
const LEAST_DEVIATION: f64 = 0.01;

/// Moving averages of the share of its time that one load loses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usual {
    mean: f64,
    deviation: f64,
    known_for: Duration,
    known_until: Duration,
}

impl Usual {
    /// Takes in a sample that lasted `elapsed` and ended at `now`, on any clock that never falls.
    /// Returns by how many of its usual deviations the load lost more than usual.
    pub fn surprise(
        &mut self,
        cpu: Duration,
        lost: Duration,
        elapsed: Duration,
        now: Duration,
    ) -> f64 {
        let share = ratio(lost, (cpu + lost).max(elapsed));
        if self.known_for.is_zero() {
            self.mean = share;
        } else {
            self.learn(0.0, now.saturating_sub(self.known_until + elapsed));
        }
        let surprise = (share - self.mean) / (self.deviation + LEAST_DEVIATION);
        self.learn(share, elapsed);
        self.known_until = now;
        surprise.max(0.0)
    }

    fn learn(&mut self, share: f64, elapsed: Duration) {
        self.known_for = (self.known_for + elapsed).min(MEMORY);
        let weight = ratio(elapsed, self.known_for).min(1.0);
        self.deviation += ((share - self.mean).abs() - self.deviation) * weight;
        self.mean += (share - self.mean) * weight;
    }
}
