//! How much an amount for each second varies over a run, which says how far its average can be trusted.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spread {
    sum: f64,
    /// The squares of the samples' rates, each weighted by its duration.
    squares: f64,
}

impl Spread {
    pub fn add(&mut self, amount: Duration, elapsed: Duration) {
        let amount = amount.as_secs_f64();
        self.sum += amount;
        // A long wait can end in a last sample that is only a moment long.
        self.squares += amount * amount / elapsed.as_secs_f64().max(1.0);
    }

    pub fn merge(&mut self, other: Self) {
        self.sum += other.sum;
        self.squares += other.squares;
    }

    /// Of the average over `elapsed`, which includes the seconds in which nothing was added.
    pub fn standard_error(self, elapsed: Duration) -> f64 {
        let seconds = elapsed.as_secs_f64().max(2.0);
        let variance = (self.squares - self.sum * self.sum / seconds) / (seconds - 1.0);
        (variance.max(0.0) / seconds).sqrt()
    }
}
