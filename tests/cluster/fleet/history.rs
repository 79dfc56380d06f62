//! Made-up past samples, as the agents would have given them.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use pipe_tests::cluster::{Flavor, Network, Prometheus, PrometheusSetup, deploy};
use serde_json::Value;

use crate::dashboards::each;

#[derive(Clone)]
pub struct History {
    text: String,
    /// In Unix seconds. Series that are added from now on have a sample at each.
    pub times: Vec<u64>,
}

impl History {
    /// It ends a moment ago, so that Prometheus can go on from there.
    pub fn of(length: Duration, step_seconds: u64) -> Self {
        let end = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 1;
        let steps = (0..=length.as_secs() / step_seconds).rev();
        Self {
            text: String::new(),
            times: steps.map(|back| end - back * step_seconds).collect(),
        }
    }

    pub fn gauge(&mut self, series: &str, mut value: impl FnMut(u64) -> f64) {
        for &time in &self.times {
            writeln!(self.text, "{series} {} {time}", value(time)).unwrap();
        }
    }

    pub fn counter(&mut self, series: &str, mut rate: impl FnMut(u64) -> f64) {
        let (mut total, mut last) = (0.0, self.times[0]);
        self.gauge(series, |time| {
            total += rate(time) * (time - std::mem::replace(&mut last, time)) as f64;
            total
        });
    }

    pub fn node(&mut self, labels: &str, cores: f64, busy_cores: f64) {
        for (mode, rate) in [
            ("busy", busy_cores),
            ("idle", cores - busy_cores),
            ("steal", 0.0),
        ] {
            let series = format!(r#"pipe_node_cpu_seconds_total{{{labels},mode="{mode}"}}"#);
            self.counter(&series, |_| rate);
        }
    }

    /// Adds what the chart's rules for workloads would have recorded, as this server evaluates them.
    pub fn with_workload_rules(mut self, network: &Network, flavor: Flavor) -> Result<Self> {
        let setup = PrometheusSetup {
            flavor,
            ..self.setup()
        };
        let raw = Prometheus::start(network, setup)?;
        let rules = std::fs::read_to_string(deploy("chart/rules/fleet.yaml"))?;
        let rules: Value = serde_saphyr::from_str(&rules)?;
        let group = each(&rules["groups"]).find(|group| group["name"] == "pipe.workloads");
        let (first, last) = (self.times[0], self.times[self.times.len() - 1]);
        let [start, end, step] = [first, last, self.times[1] - first].map(|n| n.to_string());
        for rule in each(&group.context("no such group")?["rules"]) {
            let [name, query] = ["record", "expr"].map(|key| rule[key].as_str().unwrap());
            let range = [
                ("query", query),
                ("start", &start),
                ("end", &end),
                ("step", &step),
            ];
            for series in each(&raw.api("query_range", &range)?["result"]) {
                let labels = series["metric"].as_object().into_iter().flatten();
                let labels = Vec::from_iter(labels.map(|(name, value)| format!("{name}={value}")));
                let labels = labels.join(",");
                for point in each(&series["values"]) {
                    let (time, value) = (&point[0], point[1].as_str().context("no value")?);
                    writeln!(self.text, "{name}{{{labels}}} {value} {time}")?;
                }
            }
        }
        Ok(self)
    }

    pub fn setup(&self) -> PrometheusSetup {
        PrometheusSetup {
            history: Some(format!("{}# EOF\n", self.text)),
            ..PrometheusSetup::default()
        }
    }

    pub fn serve(&self, network: &Network) -> Result<Prometheus> {
        Prometheus::start(network, self.setup())
    }
}
