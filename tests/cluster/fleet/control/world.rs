//! Simulated time. It writes what the agents would have measured of the pods that really exist into
//! a real Prometheus, and has that evaluate the chart's rules over it.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use pipe_core::model::quantity;
use pipe_tests::cluster::{Prometheus, PrometheusSetup, deploy};
use prost::Message;
use serde_json::Value;

use crate::dashboards::each;
use crate::fleet::made_up_fleet::{CORES, MadeUpFleet, text};

/// In seconds. A rule's five minutes hold two samples.
pub const SCRAPE_INTERVAL: u64 = 150;
const RULE_INTERVAL: u64 = 300;
pub const DAY: u64 = 24 * 3600;
/// Prometheus takes no sample that is more than this older than its newest.
const LONGEST_STEP: u64 = 3600;

#[derive(Clone)]
pub struct Replica {
    pub namespace: String,
    pub workload: String,
    pub pod: String,
    pub node: String,
    pub millicores: i64,
    /// From its label.
    pub uses: f64,
}

/// Each in seconds a second.
#[derive(Clone, Copy)]
pub struct Behaviour {
    pub cores: f64,
    pub waiting: f64,
}

pub struct World<'a> {
    fleet: &'a MadeUpFleet,
    pub prometheus: Prometheus,
    /// In Unix seconds. It starts at a midnight, far enough back that a week does not reach today.
    pub now: u64,
    pub nodes: Vec<String>,
    /// Each counter's value, by the labels that tell it apart.
    totals: HashMap<Vec<String>, f64>,
    rules: Vec<(String, String)>,
}

impl<'a> World<'a> {
    pub fn new(fleet: &'a MadeUpFleet, nodes: usize) -> Result<Self> {
        let nodes = Vec::from_iter((0..nodes).map(|at| format!("n{at}")));
        fleet.add_nodes("all", &Vec::from_iter(nodes.iter().map(String::as_str)))?;
        let setup = PrometheusSetup {
            flags: vec!["--web.enable-remote-write-receiver".to_owned()],
            ..PrometheusSetup::default()
        };
        let rules: Value =
            serde_saphyr::from_str(&std::fs::read_to_string(deploy("chart/rules/fleet.yaml"))?)?;
        let group = each(&rules["groups"]).find(|group| group["name"] == "pipe.workloads");
        let rule = |rule| {
            (
                text(rule, "/record").to_owned(),
                text(rule, "/expr").to_owned(),
            )
        };
        Ok(Self {
            fleet,
            prometheus: Prometheus::start(fleet.plane.network(), setup)?,
            now: (SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / DAY - 9) * DAY,
            nodes,
            totals: HashMap::new(),
            rules: each(&group.context("no such group")?["rules"])
                .map(rule)
                .collect(),
        })
    }

    /// The pods that are on a node.
    pub fn replicas(&self) -> Result<Vec<Replica>> {
        let replica = |pod: &Value| {
            let field = |pointer| text(pod, pointer).to_owned();
            Ok(Replica {
                namespace: field("/metadata/namespace"),
                workload: field("/metadata/labels/app"),
                pod: field("/metadata/name"),
                node: field("/spec/nodeName"),
                millicores: millicores(pod),
                uses: field("/metadata/labels/uses").parse()?,
            })
        };
        (self
            .fleet
            .api
            .list("/api/v1/pods?fieldSelector=spec.nodeName!=")?
            .iter())
        .map(replica)
        .collect()
    }

    /// Lets time pass, in which `behave` says what each replica does at each scrape.
    pub fn advance(
        &mut self,
        length: Duration,
        mut behave: impl FnMut(&[Replica], u64) -> Vec<Behaviour>,
    ) -> Result<()> {
        let (replicas, end) = (self.replicas()?, self.now + length.as_secs());
        while self.now < end {
            let until = end.min(self.now + LONGEST_STEP);
            let times = (self.now + SCRAPE_INTERVAL..=until).step_by(SCRAPE_INTERVAL as usize);
            let scrapes = Vec::from_iter(times.map(|time| (time, behave(&replicas, time))));
            let counters = self.counters(&replicas, &scrapes);
            self.write(counters)?;
            self.write(self.recorded(until)?)?;
            self.now = until;
        }
        Ok(())
    }

    /// The same, but nothing is written.
    pub fn advance_unseen(
        &mut self,
        length: Duration,
        mut behave: impl FnMut(&[Replica], u64) -> Vec<Behaviour>,
    ) -> Result<()> {
        let replicas = self.replicas()?;
        for _ in 0..length.as_secs() / SCRAPE_INTERVAL {
            self.now += SCRAPE_INTERVAL;
            behave(&replicas, self.now);
        }
        Ok(())
    }

    fn counters(&mut self, replicas: &[Replica], scrapes: &[(u64, Vec<Behaviour>)]) -> Vec<Series> {
        let mut all = Vec::new();
        let mut counter = |labels: &[(&str, &str)], rate: &dyn Fn(&[Behaviour]) -> f64| {
            let key = labels
                .iter()
                .map(|(_, value)| (*value).to_owned())
                .collect();
            let total = self.totals.entry(key).or_default();
            let samples = scrapes.iter().map(|(time, behaviours)| {
                *total += rate(behaviours) * SCRAPE_INTERVAL as f64;
                (*time, *total)
            });
            all.push(Series::new(labels.iter().copied().collect(), samples));
        };
        let mut by_node = BTreeMap::from_iter(self.nodes.iter().map(|node| (&**node, Vec::new())));
        for (at, replica) in replicas.iter().enumerate() {
            by_node.entry(&replica.node).or_default().push(at);
            let labels = |name, cause| {
                [
                    ("__name__", name),
                    ("cause", cause),
                    ("container", "app"),
                    ("namespace", &*replica.namespace),
                    ("node", &replica.node),
                    ("pod", &replica.pod),
                    ("workload", &replica.workload),
                    ("workload_type", "deployment"),
                ]
            };
            counter(&labels("pipe_cpu_usage_seconds_total", ""), &|all| {
                all[at].cores
            });
            counter(&labels("pipe_wait_seconds_total", "neighbor"), &|all| {
                all[at].waiting
            });
            counter(&labels("pipe_throttled_wall_seconds_total", ""), &|_| 0.0);
        }
        for (node, here) in by_node {
            let busy =
                |all: &[Behaviour]| here.iter().map(|&at| all[at].cores).sum::<f64>().min(CORES);
            let labels = |mode| {
                [
                    ("__name__", "pipe_node_cpu_seconds_total"),
                    ("mode", mode),
                    ("node", node),
                ]
            };
            counter(&labels("busy"), &busy);
            counter(&labels("idle"), &|all| CORES - busy(all));
        }
        all
    }

    fn recorded(&self, until: u64) -> Result<Vec<Series>> {
        let [start, end, step] =
            [self.now + RULE_INTERVAL, until, RULE_INTERVAL].map(|it| it.to_string());
        let mut all = Vec::new();
        for (name, query) in &self.rules {
            let range = [
                ("query", &**query),
                ("start", &start),
                ("end", &end),
                ("step", &step),
            ];
            for series in each(&self.prometheus.api("query_range", &range)?["result"]) {
                let labels = series["metric"].as_object().into_iter().flatten();
                let labels = labels.filter_map(|(name, value)| Some((&**name, value.as_str()?)));
                let points = each(&series["values"])
                    .filter_map(|it| Some((it[0].as_u64()?, it[1].as_str()?.parse().ok()?)));
                all.push(Series::new(
                    labels.chain([("__name__", &**name)]).collect(),
                    points,
                ));
            }
        }
        Ok(all)
    }

    fn write(&self, series: Vec<Series>) -> Result<()> {
        let body =
            snap::raw::Encoder::new().compress_vec(&WriteRequest { series }.encode_to_vec())?;
        let request = ureq::post(format!("{}/api/v1/write", self.prometheus.url()));
        let request = request
            .content_type("application/x-protobuf")
            .header("Content-Encoding", "snappy");
        request.config().proxy(None).build().send(&body)?;
        Ok(())
    }
}

/// The CPU request of a pod's container `app`.
pub fn millicores(pod: &Value) -> i64 {
    let app = each(&pod["spec"]["containers"]).find(|it| it["name"] == "app");
    let cores = app.and_then(|it| quantity::amount(text(it, "/resources/requests/cpu")));
    (cores.expect("it has no request") * 1000.0).round() as i64
}

/// Prometheus's remote write protocol.
#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(uint64, tag = "2")]
    milliseconds: u64,
}

impl Series {
    fn new(labels: BTreeMap<&str, &str>, points: impl Iterator<Item = (u64, f64)>) -> Self {
        let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
        Self {
            labels: labels
                .map(|(name, value)| Label {
                    name: name.into(),
                    value: value.into(),
                })
                .collect(),
            samples: points
                .map(|(time, value)| Sample {
                    value,
                    milliseconds: time * 1000,
                })
                .collect(),
        }
    }
}
