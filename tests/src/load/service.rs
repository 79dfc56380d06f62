//! A load that answers requests, and knows how late its answers were.

use std::time::Duration;

use super::{Load, Plan};
use crate::process::contents;

/// How much later than on an idle machine with no limit each request was answered. That leaves out
/// a request's own work, and the queueing that it would have met anyway.
#[derive(Clone, Debug, Default)]
pub struct Delays(Vec<Duration>);

impl Load {
    /// Requests arrive at random from the first start on, also while it is parked. They queue for
    /// [`Plan::threads`] workers, and each takes from half to 1.5 times the mean work in CPU time.
    pub fn service(seed: u64, mean_work: Duration, mean_gap: Duration) -> Plan {
        let mut plan = Plan::new("service", &[mean_work, mean_gap]);
        plan.arguments.push(seed.to_string());
        plan
    }

    /// Of the requests that a service has answered. Any other load has none.
    pub fn delays(&self) -> Delays {
        let nanos = |line: &str| line.strip_prefix("answered ")?.parse().ok();
        let reports = contents(&self.reports);
        let nanos = reports.lines().filter_map(nanos);
        nanos.map(Duration::from_nanos).collect()
    }
}

impl Plan {
    /// Gives a service one long request at the end of each `interval`. It occupies one worker.
    pub fn with_spike(mut self, work: Duration, interval: Duration) -> Self {
        assert_eq!(self.mode, "service", "only a service has spikes");
        let durations = [work, interval].map(|it| format!("{}ns", it.as_nanos()));
        self.arguments.extend(durations);
        self
    }
}

impl Delays {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// `None` if no request was answered.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let rank = (self.count() as f64 * share).ceil() as usize;
        self.0.get(rank.saturating_sub(1)).copied()
    }
}

impl FromIterator<Duration> for Delays {
    fn from_iter<I: IntoIterator<Item = Duration>>(delays: I) -> Self {
        let mut delays = Vec::from_iter(delays);
        delays.sort();
        Self(delays)
    }
}
