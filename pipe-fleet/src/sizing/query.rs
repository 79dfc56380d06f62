//! Days of each workload's use of CPU, from the chart's recording rules.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::history::{Histories, History, Peaks};
use crate::cluster::model::WorkloadId;
use crate::prometheus::{Error, Prometheus, SeriesLabels, ensure_alike, names_a_cluster, span};

const USAGE: &str = "workload:pipe_cpu_usage_cores:avg_rate5m";
const REPLICAS: &str = "workload:pipe_replicas:count5m";
const BURST: &str = "workload:pipe_cpu_burst_cores:p999_5m";
const THROTTLED: &str = "workload:pipe_throttled_wall_seconds:avg_rate5m";

const BY_CONTAINER: &str = "by (namespace, workload_type, workload, container)";

/// The window is sampled at this many points, to measure a history's length and to fit a line.
const POINTS: u32 = 240;

/// Which part of the recorded history to read.
pub struct Scope<'a> {
    pub prometheus: &'a Prometheus,
    pub namespace: Option<&'a str>,
    pub window: Duration,
}

impl Scope<'_> {
    pub async fn histories(&self) -> Result<Histories, Error> {
        let prometheus = self.prometheus;
        let (window, step) = (span(self.window), self.step());
        let usage = self.series(USAGE);
        let points = format!("count_over_time({usage}[{window}:{}])", span(step));
        let points = prometheus.instant(&points).await?;
        ensure_alike(points.iter().map(|(labels, _)| labels), names_a_cluster)?;
        if points.is_empty() {
            return Err(Error::NoData {
                series: usage,
                remedy: "check that it loads the recording rules of Pipe's chart, that they have \
                         had some minutes to run, and that they keep the selector's labels",
            });
        }

        let mut histories = Histories::new();
        for (labels, points) in points {
            let history = histories.entry(key(labels)).or_default();
            history.length = history.length.max(step.mul_f64(points)).min(self.window);
        }
        type Store = fn(&mut History, f64);
        let figures: [(_, _, Store); 3] = [
            (USAGE, 0.95, |history, value| history.usage_cores = value),
            (BURST, 0.99, |history, value| {
                history.burst_cores = Some(value)
            }),
            (THROTTLED, 0.99, |history, value| history.throttled = value),
        ];
        for (rule, quantile, store) in figures {
            let series = self.series(rule);
            let query =
                format!("max {BY_CONTAINER} (quantile_over_time({quantile}, {series}[{window}]))");
            for (labels, value) in prometheus.instant(&query).await? {
                if let Some(history) = histories.get_mut(&key(labels)) {
                    store(history, value);
                }
            }
        }
        Ok(histories)
    }

    /// Pairs CPU with the request rate, for the workloads that have a peak.
    pub async fn add_load(
        &self,
        histories: &mut Histories,
        rate_query: &str,
        peaks: &Peaks,
    ) -> Result<(), Error> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let start = now.saturating_sub(self.window);
        let between = (start.as_secs() as i64, now.as_secs() as i64);
        let range = async |query: &str| self.prometheus.range(query, between, self.step()).await;

        let ambiguous = || Error::Query {
            query: rate_query.to_owned(),
            message: "--rps-query must give one series for each value of the labels `namespace` \
                      and `workload`"
                .to_owned(),
        };
        let mut all = range(rate_query).await?;
        let had_series = !all.is_empty();
        all.retain(|(labels, _)| {
            !labels.get("namespace").is_empty() && !labels.get("workload").is_empty()
        });
        if had_series && all.is_empty() {
            return Err(ambiguous());
        }
        let mut rates = HashMap::new();
        for (mut labels, points) in all {
            let workload = (labels.take("namespace"), labels.take("workload"));
            if peaks.contains_key(&workload)
                && rates.insert(workload, HashMap::from_iter(points)).is_some()
            {
                return Err(ambiguous());
            }
        }

        let recorded = |rule| format!("max {BY_CONTAINER} ({})", self.series(rule));
        let replicas = range(&recorded(REPLICAS)).await?.into_iter();
        let mut replicas: HashMap<_, _> = replicas.map(|(labels, at)| (key(labels), at)).collect();
        for (labels, cores) in range(&recorded(USAGE)).await? {
            let key = key(labels);
            let rates: Option<&HashMap<i64, f64>> =
                rates.get(&(key.0.namespace.clone(), key.0.name.clone()));
            if let (Some(rates), Some(replicas), Some(history)) =
                (rates, replicas.remove(&key), histories.get_mut(&key))
            {
                let replicas: HashMap<_, _> = replicas.into_iter().collect();
                let pair = |(at, cores)| Some((rates.get(&at)? / replicas.get(&at)?, cores));
                history.load = cores.into_iter().filter_map(pair).collect();
            }
        }
        Ok(())
    }

    fn series(&self, rule: &str) -> String {
        let namespace = self.namespace.map(|name| format!("namespace={name:?}"));
        self.prometheus.series(rule, &namespace.unwrap_or_default())
    }

    fn step(&self) -> Duration {
        Duration::from_secs((self.window / POINTS).as_secs().max(1))
    }
}

fn key(mut labels: SeriesLabels) -> (WorkloadId, String) {
    let workload = WorkloadId {
        namespace: labels.take("namespace"),
        kind: labels.take("workload_type"),
        name: labels.take("workload"),
    };
    (workload, labels.take("container"))
}
