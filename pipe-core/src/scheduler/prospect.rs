//! One forecast out of those that the versions of a run give, which differ in luck and in guesses.

use std::time::Duration;

use super::scene::{LoadIndex, TARGET};
use crate::model::action::Forecast;

/// A wait ratio that is off by this much is simply wrong, and by more is no worse.
const WRONG: f64 = 0.11;

pub struct Prospect {
    /// For each row.
    pub expected: Vec<Forecast>,
    /// The same in each version.
    possible: Vec<Vec<Forecast>>,
}

impl Prospect {
    /// There must be at least one version.
    pub(super) fn new(possible: Vec<Vec<Forecast>>) -> Self {
        let of_load = |load| likeliest(possible.iter().map(|it| it[load]).collect());
        Self {
            expected: (0..possible[0].len()).map(of_load).collect(),
            possible,
        }
    }

    /// The lowest and the highest wait ratio, if the expected one would be wrong for either.
    pub fn range(&self, load: LoadIndex) -> Option<(f64, f64)> {
        let ratios = || self.possible.iter().map(|it| it[load].wait_ratio);
        let is_wide = ratios().any(|it| miss(it, self.expected[load].wait_ratio) == 1.0);
        is_wide.then(|| (ratios().fold(1.0, f64::min), ratios().fold(0.0, f64::max)))
    }

    /// About the share of the versions in which a load ends below this wait ratio. To be just below
    /// it in a play counts for less.
    pub fn chance_below(&self, load: LoadIndex, wait_ratio: f64) -> f64 {
        const SAFELY: f64 = 0.06;
        let of_version = |it: &Vec<Forecast>| (wait_ratio - it[load].wait_ratio) / SAFELY + 0.3;
        let chances = self
            .possible
            .iter()
            .map(|it| of_version(it).clamp(0.0, 1.0));
        chances.sum::<f64>() / self.possible.len() as f64
    }

    /// About the share of the versions in which the forecast for any of these loads is wrong, or the
    /// target's stall is longer than the `stall` that it had.
    pub fn doubt(&self, loads: &[LoadIndex], stall: Duration) -> f64 {
        let worst = |version: &Vec<Forecast>| {
            let of_load = |&it: &usize| miss(version[it].wait_ratio, self.expected[it].wait_ratio);
            let of_stall = risk_of_rise(stall, version[TARGET].stall_p99);
            loads.iter().map(of_load).fold(of_stall, f64::max)
        };
        self.possible.iter().map(worst).sum::<f64>() / self.possible.len() as f64
    }
}

/// The wait ratio that is near to most, and the median of the other figures.
fn likeliest(mut all: Vec<Forecast>) -> Forecast {
    let ratios: Vec<_> = all.iter().map(|it| it.wait_ratio).collect();
    let misses = |middle: f64| ratios.iter().map(|&it| miss(it, middle)).sum::<f64>();
    let middles = (ratios.iter()).flat_map(|a| ratios.iter().map(move |b| a.midpoint(*b)));
    let best = middles.min_by(|&a, &b| misses(a).total_cmp(&misses(b)));

    let half = all.len() / 2;
    all.sort_by_key(|it| it.stall_p99);
    let stall_p99 = all[half].stall_p99;
    all.sort_by(|a, b| (a.throttled_period_ratio).total_cmp(&b.throttled_period_ratio));
    Forecast {
        wait_ratio: best.unwrap_or(ratios[0]),
        stall_p99,
        throttled_period_ratio: all[half].throttled_period_ratio,
    }
}

/// From 0 to 1. To be a few points off costs next to nothing.
fn miss(wait_ratio: f64, expected: f64) -> f64 {
    ((wait_ratio - expected) / WRONG).powi(4).min(1.0)
}

/// From 0 to 1. Plays lack the hiccups of a real machine, so a stall that is forecast to stay about
/// as it was is likely to rise. A millisecond more is no rise.
fn risk_of_rise(before: Duration, expected: Duration) -> f64 {
    const SAFE: f64 = 0.8;
    let risen = before.mul_f64(1.1).max(before + Duration::from_millis(1));
    ((expected.div_duration_f64(risen) - SAFE) / (1.0 - SAFE)).clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_ratios(ratios: &[f64]) -> Prospect {
        let forecast = |&wait_ratio| Forecast {
            wait_ratio,
            stall_p99: Duration::ZERO,
            throttled_period_ratio: 0.0,
        };
        Prospect::new(ratios.iter().map(|it| vec![forecast(it)]).collect())
    }

    #[test]
    fn the_forecast_is_near_to_as_many_guesses_as_it_can_be() {
        let guessed = of_ratios(&[0.46, 0.6, 0.6]);
        assert!((guessed.expected[0].wait_ratio - 0.53).abs() < 1e-9);
        assert_eq!(guessed.range(0), None);
    }

    #[test]
    fn a_stall_that_is_expected_to_stay_as_it_was_may_rise() {
        let [short, long] = [4, 10].map(Duration::from_millis);
        assert_eq!(risk_of_rise(long, short), 0.0);
        assert!((0.5..1.0).contains(&risk_of_rise(long, long)));
        assert_eq!(risk_of_rise(short, long), 1.0);
    }

    #[test]
    fn a_result_at_the_edge_of_its_goal_counts_for_less_than_one_well_past_it() {
        assert_eq!(of_ratios(&[0.1, 0.2, 0.6, 0.7]).chance_below(0, 0.4), 0.5);
        assert!((0.1..0.5).contains(&of_ratios(&[0.4]).chance_below(0, 0.4)));
    }

    #[test]
    fn a_known_demand_leaves_no_doubt() {
        let known = of_ratios(&[0.37]);
        assert_eq!(known.expected[0].wait_ratio, 0.37);
        assert_eq!(
            (known.range(0), known.doubt(&[0], Duration::ZERO)),
            (None, 0.0)
        );
    }

    #[test]
    fn a_guess_that_stands_apart_widens_the_range_and_leaves_the_forecast() {
        let guessed = of_ratios(&[0.9, 0.1, 0.12, 0.14]);
        assert!((guessed.expected[0].wait_ratio - 0.12).abs() < 1e-9);
        assert_eq!(guessed.range(0), Some((0.1, 0.9)));
        assert!((0.25..0.3).contains(&guessed.doubt(&[0], Duration::ZERO)));
    }
}
