//! Days of each workload's use of CPU, from the chart's recording rules.

use std::collections::HashMap;
use std::time::Duration;

use super::history::{Histories, History, Peaks};
use crate::cluster::model::WorkloadId;
use crate::prometheus::{Error, Prometheus, SeriesLabels, ensure_alike, names_a_cluster, span};

const USAGE: &str = "workload:pipe_cpu_usage_cores:avg_rate5m";
const BUSIEST: &str = "workload:pipe_cpu_usage_cores:max_rate5m";
const REPLICAS: &str = "workload:pipe_replicas:count5m";
const BURST: &str = "workload:pipe_cpu_burst_cores:p999_5m";
const THROTTLED: &str = "workload:pipe_throttled_wall_seconds:avg_rate5m";

const BY_CONTAINER: &str = "by (namespace, workload_type, workload, container)";

/// The window is sampled at this many points, to measure a history's length and to fit a line.
const POINTS: u32 = 240;

const RECENT: Duration = Duration::from_mins(30);
/// No machine has this many cores, so such a figure is a fault in the data.
const IMPOSSIBLE: f64 = 1e5;

type Key = (WorkloadId, String);
/// Values by Unix time.
type Points = HashMap<i64, f64>;

/// Which part of the recorded history to read.
pub struct Scope<'a> {
    pub prometheus: &'a Prometheus,
    pub namespace: Option<&'a str>,
    pub window: Duration,
}

impl Scope<'_> {
    pub async fn histories(&self) -> Result<Histories, Error> {
        let usage = self.series(USAGE);
        let present = format!("count_over_time({usage}[{}])", span(self.window));
        let present = self.prometheus.instant(&present).await?;
        ensure_alike(present.iter().map(|(labels, _)| labels), names_a_cluster)?;
        if present.is_empty() {
            return Err(Error::NoData {
                series: usage,
                remedy: "check that it loads the recording rules of Pipe's chart, that they have \
                         had some minutes to run, and that they keep the selector's labels",
            });
        }
        let mut histories = Histories::new();
        for (key, length) in self.lengths(USAGE).await? {
            histories.entry(key).or_default().length = length;
        }
        for (key, length) in self.lengths(BUSIEST).await? {
            histories.entry(key).or_default().busiest_length = length;
        }

        type Field = fn(&mut History) -> &mut Option<f64>;
        let (all, recent) = (span(self.window), span(self.window.min(RECENT)));
        let figures: [(_, _, _, Field); 12] = [
            (USAGE, Some(0.95), &all, |it| &mut it.usage_cores),
            (USAGE, Some(0.99), &all, |it| &mut it.average.regular),
            (USAGE, None, &all, |it| &mut it.average.highest),
            (USAGE, Some(0.5), &recent, |it| &mut it.average.recent),
            (BUSIEST, Some(0.99), &all, |it| &mut it.busiest.regular),
            (BUSIEST, None, &all, |it| &mut it.busiest.highest),
            (BUSIEST, Some(0.5), &recent, |it| &mut it.busiest.recent),
            (BURST, Some(0.99), &all, |it| &mut it.burst_cores),
            (BURST, None, &all, |it| &mut it.highest_burst_cores),
            (THROTTLED, Some(0.97), &all, |it| &mut it.throttled.often),
            (THROTTLED, Some(0.99), &all, |it| &mut it.throttled.regular),
            (THROTTLED, None, &all, |it| &mut it.throttled.highest),
        ];
        for (rule, quantile, span, field) in figures {
            let samples = format!("{}[{span}]", self.series(rule));
            let query = match quantile {
                Some(quantile) => format!("quantile_over_time({quantile}, {samples})"),
                None => format!("max_over_time({samples})"),
            };
            for (key, value) in self.by_container(&query).await? {
                *field(histories.entry(key).or_default()) = (value < IMPOSSIBLE).then_some(value);
            }
        }
        Ok(histories)
    }

    /// For how long the rule has usable values. A CronJob is idle between its runs, so for one of
    /// those it is the time from the first value to the last.
    async fn lengths(&self, rule: &str) -> Result<HashMap<Key, Duration>, Error> {
        let (series, step) = (self.series(rule), span(self.step()));
        let steps = format!("[{}:{step}]", span(self.window));
        let seconds = self.step().as_secs();
        let covered = format!("count_over_time(({series} >= 0){steps}) * {seconds}");
        let jobs = self.narrowed(rule, r#"workload_type="cronjob""#);
        let times = format!("((max_over_time({jobs}[{step}]) >= 0) * 0 + time()){steps}");
        let query = format!("(max_over_time({times}) - min_over_time({times})) or {covered}");
        let length = |seconds: f64| Duration::from_secs_f64(seconds.min(self.window.as_secs_f64()));
        let lengths = self.by_container(&query).await?;
        Ok(lengths.map(|(key, it)| (key, length(it))).collect())
    }

    async fn by_container(&self, query: &str) -> Result<impl Iterator<Item = (Key, f64)>, Error> {
        let query = format!("max {BY_CONTAINER} ({query})");
        let series = self.prometheus.instant(&query).await?.into_iter();
        Ok(series.map(|(labels, value)| (key(labels), value)))
    }

    /// Pairs each container's CPU with what drives it: its workload's request rate, if that has a
    /// peak, and otherwise the business's figure.
    pub async fn add_load(
        &self,
        histories: &mut Histories,
        (rate_query, peaks): (&str, &Peaks),
        business_query: Option<&str>,
    ) -> Result<(), Error> {
        // Some servers move the points onto multiples of the step, so all are asked for those.
        let (now, step) = (
            self.prometheus.now().as_second(),
            self.step().as_secs() as i64,
        );
        let between = [(now - self.window.as_secs() as i64).max(0), now]
            .map(|it| it - it % step)
            .into();
        let range = async |query: &str| self.prometheus.range(query, between, self.step()).await;
        let rates = match peaks.is_empty() {
            true => HashMap::new(),
            false => by_workload(range(rate_query).await?, rate_query, peaks)?,
        };
        let business = match business_query {
            Some(query) => Some(only_series(range(query).await?, query)?),
            None => None,
        };

        let recorded = |rule| format!("max {BY_CONTAINER} ({})", self.series(rule));
        let replicas = range(&recorded(REPLICAS)).await?.into_iter();
        let mut replicas: HashMap<_, _> = replicas.map(|(labels, at)| (key(labels), at)).collect();
        for (labels, cores) in range(&recorded(USAGE)).await? {
            let key = key(labels);
            let name = (key.0.namespace.clone(), key.0.name.clone());
            let driver = match peaks.contains_key(&name) {
                true => rates.get(&name),
                false => business.as_ref(),
            };
            if let (Some(driver), Some(replicas), Some(history)) =
                (driver, replicas.remove(&key), histories.get_mut(&key))
            {
                let last_day = replicas.iter().filter(|(at, _)| now - at <= 24 * 3600);
                let mut counts = Vec::from_iter(last_day.map(|&(_, count)| count));
                counts.sort_by(f64::total_cmp);
                history.daytime_replicas = counts.get(counts.len() * 3 / 4).copied().unwrap_or(0.0);
                let replicas = Points::from_iter(replicas);
                let pair = |(at, cores)| {
                    let replicas = replicas.get(&at).filter(|&&count| count >= 1.0)?;
                    Some((driver.get(&at)? / replicas, cores))
                };
                history.load = cores.into_iter().filter_map(pair).collect();
            }
        }
        Ok(())
    }

    fn series(&self, rule: &str) -> String {
        self.narrowed(rule, "")
    }

    fn narrowed(&self, rule: &str, matcher: &str) -> String {
        let namespace = self.namespace.map(|name| format!("namespace={name:?},"));
        let matchers = namespace.unwrap_or_default() + matcher;
        self.prometheus.series(rule, matchers.trim_end_matches(','))
    }

    fn step(&self) -> Duration {
        Duration::from_secs((self.window / POINTS).as_secs().max(1))
    }
}

/// The request rates of the workloads that have a peak, by namespace and name.
fn by_workload(
    mut all: Vec<(SeriesLabels, Vec<(i64, f64)>)>,
    query: &str,
    peaks: &Peaks,
) -> Result<HashMap<(String, String), Points>, Error> {
    let ambiguous = || Error::Query {
        query: query.to_owned(),
        message: "--rps-query must give one series for each value of the labels `namespace` and \
                  `workload`"
            .to_owned(),
    };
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
            && rates.insert(workload, Points::from_iter(points)).is_some()
        {
            return Err(ambiguous());
        }
    }
    Ok(rates)
}

fn only_series(all: Vec<(SeriesLabels, Vec<(i64, f64)>)>, query: &str) -> Result<Points, Error> {
    match &all[..] {
        [(_, points)] if !points.is_empty() => Ok(points.iter().copied().collect()),
        _ => Err(Error::Query {
            query: query.to_owned(),
            message: format!(
                "--business-query must give one series of amounts, such as a sum(...), and gave {}",
                all.iter().filter(|(_, points)| !points.is_empty()).count()
            ),
        }),
    }
}

fn key(mut labels: SeriesLabels) -> Key {
    let workload = WorkloadId {
        namespace: labels.take("namespace"),
        kind: labels.take("workload_type"),
        name: labels.take("workload"),
    };
    (workload, labels.take("container"))
}
