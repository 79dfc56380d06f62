//! What is known of each container's past, and of its coming peak.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::cluster::model::WorkloadId;

/// By workload and container name.
pub type Histories = HashMap<(WorkloadId, String), History>;

/// How a container behaved. A figure is `None` if Prometheus gave no usable value.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Of a CronJob, the time from its first run to its last.
    pub length: Duration,
    /// The 95th percentile of the replicas' average use.
    pub usage_cores: Option<f64>,
    pub average: Use,
    /// Of whichever replica was the busiest at each moment.
    pub busiest: Use,
    /// How much of the history has the busiest replica, which older rules did not record.
    pub busiest_length: Duration,
    /// The 99.9th percentile of use in 100 ms: its 99th percentile in the window, and its highest.
    pub burst_cores: Option<f64>,
    pub highest_burst_cores: Option<f64>,
    pub throttled: Throttled,
    /// Pairs of requests per second, or of the business's figure, and cores; each per replica.
    pub load: Vec<(f64, f64)>,
    /// As many as it had for a quarter of the last day, if it has a `load`. An autoscaler that
    /// takes replicas away at night brings them back for the peak.
    pub daytime_replicas: f64,
}

/// Figures of five-minute averages, in cores.
#[derive(Clone, Copy, Debug, Default)]
pub struct Use {
    /// The 99th percentile, which is reached for a quarter of an hour a day.
    pub regular: Option<f64>,
    pub highest: Option<f64>,
    /// The median of the last half hour.
    pub recent: Option<f64>,
}

/// Figures of the share of five minutes for which it was throttled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Throttled {
    /// The 97th percentile.
    pub often: Option<f64>,
    /// The 99th percentile.
    pub regular: Option<f64>,
    pub highest: Option<f64>,
}

/// The figures without which there is no advice. Those of use are the busiest replica's.
pub struct Evidence {
    pub average: f64,
    pub regular: f64,
    pub highest: f64,
    pub recent: f64,
    /// The busiest replica's regular use over the average one's.
    pub unevenness: f64,
    pub throttled: f64,
    pub most_throttled: f64,
    often_throttled: f64,
}

impl History {
    pub fn regular_cores(&self) -> Option<f64> {
        self.of_busiest(|it| it.regular)
    }

    pub fn highest_cores(&self) -> Option<f64> {
        self.of_busiest(|it| it.highest)
    }

    /// The error names what is unknown. A job need not have run lately.
    pub fn evidence(&self, is_job: bool) -> Result<Evidence, &'static str> {
        const USE: &str = "use of CPU";
        const THROTTLING: &str = "throttling";
        let regular = self.regular_cores().ok_or(USE)?;
        let recent = (self.of_busiest(|it| it.recent)).or(is_job.then_some(0.0));
        let average = self.average.regular.filter(|&cores| cores > 0.0);
        Ok(Evidence {
            average: self.usage_cores.ok_or(USE)?,
            regular,
            highest: self.highest_cores().ok_or(USE)?,
            recent: recent.ok_or("recent use of CPU")?,
            unevenness: average.map_or(1.0, |average| regular / average),
            throttled: self.throttled.regular.ok_or(THROTTLING)?,
            most_throttled: self.throttled.highest.ok_or(THROTTLING)?,
            often_throttled: self.throttled.often.ok_or(THROTTLING)?,
        })
    }

    /// The average may reach further back, and the busiest replica used no less than it.
    fn of_busiest(&self, figure: fn(&Use) -> Option<f64>) -> Option<f64> {
        Some(figure(&self.average)?.max(figure(&self.busiest).unwrap_or(0.0)))
    }
}

impl Evidence {
    /// Whether it was throttled for this share of the time, but for under 45 minutes a day.
    pub fn is_throttled_only_briefly(&self, share: f64) -> bool {
        self.most_throttled >= share && self.often_throttled < share
    }
}

/// Peak requests per second of all replicas together, by namespace and workload name.
pub type Peaks = BTreeMap<(String, String), f64>;
