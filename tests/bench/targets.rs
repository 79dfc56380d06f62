//! The targets that docs/performance.md states, and how this run's figures compare with them.

use std::ops::RangeInclusive;

#[derive(Default)]
pub struct Targets {
    met: usize,
    /// One line for each target that was missed, or that this run could not decide.
    unmet: Vec<String>,
}

impl Targets {
    /// `unit` follows both numbers as it is, so give it its space: `" MiB"`, `"%"`.
    pub fn at_most(&mut self, what: &str, figure: f64, target: f64, unit: &str) {
        self.at_most_within(what, figure..=figure, target, unit);
    }

    /// For a figure that noise leaves somewhere in a range. All of the range must meet the target.
    pub fn at_most_within(
        &mut self,
        what: &str,
        figure: RangeInclusive<f64>,
        target: f64,
        unit: &str,
    ) {
        let (low, high) = figure.into_inner();
        let figure = match low == high {
            true => format!("{low:.3}{unit}"),
            false => format!("{low:.3} to {high:.3}{unit}"),
        };
        let line = format!("{what} is {figure}; the target is at most {target}{unit}");
        if low > target {
            self.unmet.push(format!("missed: {line}"));
        } else if 0.0 <= low && low <= high && high <= target {
            self.met += 1;
        } else {
            // No cost is negative or not a number, so such a figure is noise too.
            self.unmet.push(format!("lost in noise: {line}"));
        }
    }

    /// For a target that is not a number, such as that a verdict clears.
    pub fn holds(&mut self, what: &str, holds: bool) {
        match holds {
            true => self.met += 1,
            false => self.unmet.push(format!("missed: {what}")),
        }
    }

    /// A benchmark that failed has not met the targets that it did not reach.
    pub fn not_measured(&mut self, benchmark: &str, error: &anyhow::Error) {
        (self.unmet).push(format!("not measured: {benchmark} failed: {error:#}"));
    }

    pub fn all_met(&self) -> bool {
        self.unmet.is_empty()
    }

    pub fn print(&self) {
        println!("\nTargets: {} met, {} not", self.met, self.unmet.len());
        self.unmet.iter().for_each(|line| println!("  {line}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(figure: RangeInclusive<f64>) -> String {
        let mut targets = Targets::default();
        targets.at_most_within("a switch", figure, 0.35, "");
        assert_eq!(targets.met, usize::from(targets.all_met()));
        let line = targets.unmet.pop().unwrap_or("met".into());
        line.split(':').next().unwrap().to_owned()
    }

    #[test]
    fn a_target_is_met_only_if_the_whole_range_meets_it() {
        assert_eq!(outcome(0.3..=0.35), "met");
        assert_eq!(outcome(0.36..=0.4), "missed");
        for noisy in [0.3..=0.4, -0.2..=0.1, 0.2..=-3.0, f64::NAN..=f64::NAN] {
            assert_eq!(outcome(noisy), "lost in noise");
        }
    }
}
