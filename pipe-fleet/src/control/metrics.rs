//! The controller's own metrics. No label holds a name from the cluster.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::change::Decision;

const PREFIX: &str = "pipe_controller_";

/// Each family's name and help. One that ends in `_total` is a counter.
const FAMILIES: [(&str, &str); 12] = [
    ("leader", "Whether this process holds the Lease."),
    ("interval_seconds", "The time between two passes."),
    ("passes_total", "Passes, by outcome."),
    ("pass_duration_seconds", "How long the last pass took."),
    (
        "last_success_timestamp_seconds",
        "When the last pass ended that had no failure.",
    ),
    ("workloads", "Enrolled workloads, by state."),
    (
        "freed_cores",
        "The templates' requests less the controller's, over all pods.",
    ),
    (
        "missed_pods",
        "Pods that the last pass found without the webhook's requests.",
    ),
    ("changes_total", "Changes, by the reason of their Event."),
    ("resizes_total", "Resizes of running pods."),
    ("evictions_total", "Evictions by --rebalance."),
    (
        "admissions_total",
        "New pods that the webhook saw, by outcome.",
    ),
];

/// The values that each counter starts with at zero, so that its first increase is seen.
const COUNTERS: [(&str, &str, &str); 5] = [
    ("passes_total", "outcome", "success failure"),
    (
        "changes_total",
        "reason",
        "RequestsAdopted RequestsRaised RequestsOnTrial RequestsLowered RequestsUndone \
         RequestsGaveWay RequestsReleased RequestsPutBack",
    ),
    ("resizes_total", "", ""),
    ("evictions_total", "", ""),
    ("admissions_total", "outcome", "set unchanged"),
];

/// A family, and its one label's name and value, which may be empty.
type Series = (&'static str, &'static str, &'static str);

pub struct Metrics(Mutex<BTreeMap<Series, f64>>);

impl Metrics {
    pub fn new(interval: Duration) -> Self {
        let zeros = COUNTERS.iter().flat_map(|&(family, label, values)| {
            values
                .split(' ')
                .map(move |value| ((family, label, value), 0.0))
        });
        let metrics = Self(Mutex::new(zeros.collect()));
        metrics.set("interval_seconds", interval.as_secs_f64());
        metrics.set_leader(false);
        metrics
    }

    /// Only a leader knows of workloads.
    pub fn set_leader(&self, is_leader: bool) {
        self.with(|all| {
            all.retain(|(family, ..), _| {
                !["workloads", "freed_cores", "missed_pods"].contains(family)
            });
        });
        self.set("leader", is_leader.into());
    }

    pub fn is_leader(&self) -> bool {
        self.with(|all| all[&("leader", "", "")] > 0.0)
    }

    pub fn count_pass(&self, took: Duration, has_succeeded: bool) {
        self.count((
            "passes_total",
            "outcome",
            if has_succeeded { "success" } else { "failure" },
        ));
        self.set("pass_duration_seconds", took.as_secs_f64());
        if has_succeeded {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.set("last_success_timestamp_seconds", now.as_secs_f64());
        }
    }

    pub fn describe(&self, decisions: &[Decision]) {
        let state = |it: &Decision| match &it.record {
            Some(record) if record.trial.is_some() => "on_trial",
            Some(_) => "managed",
            None => "left_alone",
        };
        for wanted in ["managed", "on_trial", "left_alone"] {
            let count = decisions.iter().filter(|it| state(it) == wanted).count();
            self.with(|all| all.insert(("workloads", "state", wanted), count as f64));
        }
        let freed: i64 = decisions.iter().map(|it| it.freed_millicores).sum();
        self.set("freed_cores", freed as f64 / 1000.0);
        self.set(
            "missed_pods",
            decisions.iter().map(|it| it.missed_pods).sum::<usize>() as f64,
        );
    }

    pub fn count_change(&self, reason: &'static str) {
        self.count(("changes_total", "reason", reason));
    }

    pub fn count_resize(&self) {
        self.count(("resizes_total", "", ""));
    }

    pub fn count_eviction(&self) {
        self.count(("evictions_total", "", ""));
    }

    pub fn count_admission(&self, was_set: bool) {
        self.count((
            "admissions_total",
            "outcome",
            if was_set { "set" } else { "unchanged" },
        ));
    }

    /// In Prometheus's text format.
    pub fn text(&self) -> String {
        let (all, mut text) = (self.with(|all| all.clone()), String::new());
        for (family, help) in FAMILIES {
            let kind = if family.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            let _ = writeln!(
                text,
                "# HELP {PREFIX}{family} {help}\n# TYPE {PREFIX}{family} {kind}"
            );
            for ((_, label, value), amount) in all.iter().filter(|(it, _)| it.0 == family) {
                let _ = match label.is_empty() {
                    true => writeln!(text, "{PREFIX}{family} {amount}"),
                    false => writeln!(text, "{PREFIX}{family}{{{label}=\"{value}\"}} {amount}"),
                };
            }
        }
        text
    }

    fn set(&self, family: &'static str, value: f64) {
        self.with(|all| all.insert((family, "", ""), value));
    }

    fn count(&self, series: Series) {
        self.with(|all| *all.entry(series).or_default() += 1.0);
    }

    fn with<R>(&self, look: impl FnOnce(&mut BTreeMap<Series, f64>) -> R) -> R {
        look(
            &mut self
                .0
                .lock()
                .expect("nothing panics while it holds the lock"),
        )
    }
}
