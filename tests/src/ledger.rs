//! Follows an agent's counters from scrape to scrape, as Prometheus would.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use crate::{Scrape, Series};

const CULPRITS: &str = "pipe_neighbor_wait_seconds_total";

/// Far above the rounding of printed seconds, and far below any real jump.
const ROUNDING: f64 = 1e-5;

/// By how many seconds a scrape may trail the clock, with the time that it takes.
const STALENESS: f64 = 5.0;

const LONGEST_PROBATION: f64 = 30.0;

type Labels = BTreeMap<String, String>;

/// Panics when a counter falls, when wall or CPU time grows faster than it can, or when culprits
/// gain more than their victim waited for neighbors.
#[derive(Default)]
pub struct Ledger {
    latest: HashMap<(String, Labels), f64>,
    entered_at: Option<Instant>,
    /// The last values of the series that have left.
    retired: Vec<Series>,
    /// For how many seconds the figures of a cgroup outside pods may have been held back.
    held_back: f64,
}

impl Ledger {
    /// For a node with churn, where an ancestor takes in all that a short-lived cgroup did at once.
    pub fn with_churn() -> Self {
        Self {
            held_back: LONGEST_PROBATION,
            ..Self::default()
        }
    }

    #[track_caller]
    pub fn enter(&mut self, scrape: &Scrape) {
        let mut before = std::mem::take(&mut self.latest);
        let elapsed = (self.entered_at.replace(Instant::now())).map(|at| at.elapsed());
        let elapsed = elapsed.unwrap_or_default().as_secs_f64() + STALENESS;
        let cpus = std::thread::available_parallelism().map_or(1, usize::from) as f64;
        let mut unexplained_blame = HashMap::<Labels, f64>::new();
        for series in scrape.series.iter().filter(|series| is_counter(series)) {
            let key = (series.name.clone(), series.labels.clone());
            let former = before.remove(&key);
            let increase = series.value - former.unwrap_or_default();
            let most = match &*series.name {
                "pipe_throttled_wall_seconds_total" => elapsed,
                // `other` takes in whole series that nobody scraped.
                "pipe_cpu_usage_seconds_total" => match series.label("cgroup") {
                    "other" => f64::INFINITY,
                    "" => elapsed * cpus,
                    _ => (elapsed + self.held_back) * cpus,
                },
                _ => f64::INFINITY,
            };
            assert!(
                former.is_none() || increase <= most,
                "{series:?} jumped by {increase}"
            );
            assert!(increase >= 0.0, "{series:?} fell by {}", -increase);
            self.latest.insert(key, series.value);

            if series.name == CULPRITS {
                *unexplained_blame.entry(victim(series)).or_default() += increase;
            } else if series.name == "pipe_wait_seconds_total"
                && series.label("cause") == "neighbor"
            {
                *unexplained_blame.entry(victim(series)).or_default() -= increase;
            }
        }
        for (victim, jump) in unexplained_blame {
            assert!(
                jump < ROUNDING,
                "the culprits of {victim:?} jumped by {jump} s"
            );
        }
        let left = before
            .into_iter()
            .filter(|((name, _), _)| !name.ends_with("_bucket"));
        self.retired
            .extend(left.map(|((name, labels), value)| Series {
                name,
                labels,
                value,
            }));
    }

    /// All that the chosen series of that name ever counted, those that have left included.
    pub fn total(&self, name: &str, chosen: impl Fn(&Labels) -> bool) -> f64 {
        let latest = self
            .latest
            .iter()
            .map(|((name, labels), value)| (name, labels, *value));
        let retired = self.retired.iter().map(|s| (&s.name, &s.labels, s.value));
        let all = latest.chain(retired);
        all.filter(|&(its_name, labels, _)| its_name == name && chosen(labels))
            .map(|(.., value)| value)
            .sum()
    }
}

fn is_counter(series: &Series) -> bool {
    ["_total", "_sum", "_count", "_bucket"]
        .iter()
        .any(|end| series.name.ends_with(end))
}

fn victim(series: &Series) -> Labels {
    let mut labels = series.labels.clone();
    labels.retain(|key, _| key != "cause" && !key.starts_with("culprit_"));
    labels
}
