//! How much each container has lately waited for a CPU, as the agents measured it.

use std::collections::HashMap;
use std::time::Duration;

use crate::cluster::model::Pod;
use crate::prometheus::{Error, Prometheus, span};

/// A container with no sample for this long has no figure.
const FRESH: Duration = Duration::from_mins(3);
/// A container that is runnable for less of the time would get a ratio made of noise.
const LEAST_RUNNABLE: f64 = 0.01;

/// Wait ratios in thousandths, by `namespace/pod/container`.
#[derive(Default)]
pub struct Waiting(HashMap<String, i32>);

impl Waiting {
    /// Only containers that were measured at both ends of `length` have a figure.
    pub async fn read(
        prometheus: &Prometheus,
        namespace: Option<&str>,
        length: Duration,
    ) -> Result<Self, Error> {
        let only = namespace.map_or(String::new(), |name| format!(",namespace={name:?}"));
        let matchers = format!(r#"container!=""{only}"#);
        let [waits, usage] = ["pipe_wait_seconds_total", "pipe_cpu_usage_seconds_total"]
            .map(|name| prometheus.series(name, &matchers));
        let (fresh, length) = (span(FRESH.min(length)), span(length));
        let sum = |series: String| format!("sum by (namespace, pod, container) ({series})");
        let [waited, ran] = [&waits, &usage].map(|it| sum(format!("rate({it}[{length}])")));
        let query = format!(
            "{waited} / clamp_min({waited} + {ran}, {LEAST_RUNNABLE}) and {} and {}",
            sum(format!("last_over_time({usage}[{fresh}])")),
            sum(format!("{usage} offset {length}")),
        );
        let mut waiting = Self::default();
        for (labels, ratio) in prometheus.instant(&query).await? {
            waiting.insert(
                ["namespace", "pod", "container"].map(|it| labels.get(it)),
                ratio,
            );
        }
        Ok(waiting)
    }

    pub fn insert(&mut self, name: [&str; 3], ratio: f64) {
        self.0
            .insert(name.join("/"), (ratio * 1000.0).round() as i32);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, pod: &Pod, container: &str) -> Option<i32> {
        self.0
            .get(&[&pod.namespace, &pod.name, container].join("/"))
            .copied()
    }

    pub fn mean<'a>(&self, pods: impl Iterator<Item = &'a Pod>, container: &str) -> Option<i32> {
        let known = Vec::from_iter(pods.filter_map(|pod| self.of(pod, container)));
        known.iter().sum::<i32>().checked_div(known.len() as i32)
    }
}
