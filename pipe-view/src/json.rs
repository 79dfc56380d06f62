//! A report as JSON, described in docs/json.md.

use std::collections::BTreeMap;
use std::io::{self, Write};

use pipe_core::model::cause::{ByCause, Cause};
use pipe_core::model::container::Container;
use pipe_core::model::identity::Owner;
use pipe_core::model::report::{AdvisedLimit, Finding, Report, ReportedNode};
use pipe_core::model::snapshot::{self, Distribution, Row};
use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};

mod advice;

use crate::text::seconds;
use advice::{Action, Trial, WhatIf};

/// Gives the culprits to list for a row.
pub type CulpritsOf<'a> = &'a dyn Fn(&Finding) -> Vec<snapshot::Culprit>;

pub fn write(report: &Report, culprits_of: CulpritsOf, out: &mut dyn Write) -> io::Result<()> {
    let document = Document {
        schema: 1,
        started_at: humantime::format_rfc3339_seconds(report.started_at).to_string(),
        duration_seconds: seconds(report.duration),
        stall_budget_seconds: seconds(report.stall_budget),
        nodes: report.nodes.iter().map(Node::new).collect(),
        cgroups: Cgroups(report, culprits_of),
    };
    serde_json::to_writer_pretty(&mut *out, &document)?;
    writeln!(out)
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    started_at: String,
    duration_seconds: f64,
    stall_budget_seconds: f64,
    nodes: Vec<Node<'a>>,
    cgroups: Cgroups<'a>,
}

/// Makes each row only as it is written: on a large node, all rows together list millions of culprits.
struct Cgroups<'a>(&'a Report, CulpritsOf<'a>);

impl Serialize for Cgroups<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(report, culprits_of) = self;
        let mut rows = serializer.serialize_seq(Some(report.findings.len()))?;
        for finding in &report.findings {
            rows.serialize_element(&Cgroup::new(finding, &culprits_of(finding), report))?;
        }
        rows.end()
    }
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    kernel: &'a str,
    hooks: &'a str,
    has_settings: bool,
    lost_events: u64,
    lost_events_by_reason: BTreeMap<&'a str, u64>,
}

impl<'a> Node<'a> {
    fn new(
        ReportedNode {
            node,
            losses,
            has_settings,
        }: &'a ReportedNode,
    ) -> Self {
        Self {
            name: &node.name,
            kernel: &node.kernel,
            hooks: node.hooks.name(),
            has_settings: *has_settings,
            lost_events: losses.values().fold(0, |sum, &n| sum.saturating_add(n)),
            lost_events_by_reason: losses.iter().map(|(loss, &n)| (loss.reason(), n)).collect(),
        }
    }
}

#[derive(Serialize)]
struct Names<'a> {
    name: String,
    cgroup: &'a str,
    namespace: Option<&'a str>,
    pod: Option<&'a str>,
    container: Option<&'a str>,
}

impl<'a> Names<'a> {
    fn new(container: &'a Container) -> Self {
        let name = container.pod_name();
        Self {
            name: container.label(),
            cgroup: &container.cgroup,
            namespace: name.map(|name| &*name.namespace),
            pod: name.map(|name| &*name.pod),
            container: name.and_then(|name| name.container.as_deref()),
        }
    }
}

#[derive(Serialize)]
struct Cgroup<'a> {
    node: &'a str,
    #[serde(flatten)]
    names: Names<'a>,
    workload: Option<&'a str>,
    workload_type: Option<&'a str>,
    pod_uid: Option<&'a str>,
    container_id: Option<&'a str>,
    qos: Option<&'a str>,
    runtime: Option<&'a str>,
    process: Option<&'a str>,
    cpu_seconds: f64,
    request_cores: Option<f64>,
    limit_cores: Option<f64>,
    limited_by: Option<&'a str>,
    stall: Stall,
    wait: Wait,
    throttle: Throttle,
    interrupted_seconds: Option<f64>,
    culprits: Vec<Culprit<'a>>,
    caused_wait_seconds: f64,
    verdict: &'a str,
    advice: String,
    actions: Vec<Action<'a>>,
    advised_limit_cores: Option<f64>,
    advised_limit_above_cores: Option<f64>,
    what_if: Vec<WhatIf>,
    trials: Vec<Trial<'a>>,
}

impl<'a> Cgroup<'a> {
    fn new(finding: &'a Finding, culprits: &'a [snapshot::Culprit], report: &'a Report) -> Self {
        let row = &finding.row;
        let container = &*row.container;
        let workload = container.pod_name().and_then(|name| name.workload.as_ref());
        let standalone = match &container.owner {
            Owner::Standalone(standalone) => Some(standalone),
            _ => None,
        };
        let (advised_limit_cores, advised_limit_above_cores) = match finding.advised_limit {
            AdvisedLimit::Unknown => (None, None),
            AdvisedLimit::Cores(cores) => (Some(cores), None),
            AdvisedLimit::Above(cores) => (None, Some(cores)),
        };
        let culprits = culprits.iter().map(|culprit| Culprit {
            names: Names::new(&culprit.container),
            seconds: seconds(culprit.held),
        });
        let node = &report.nodes[finding.node].node;
        let actions = crate::advice::actions(finding).iter();
        let outlooks = || report.trials.iter().zip(&finding.outlooks);
        Self {
            node: &node.name,
            names: Names::new(container),
            workload: workload.map(|workload| &*workload.name),
            workload_type: workload.map(|workload| &*workload.kind),
            pod_uid: container.pod().map(|pod| &*pod.uid),
            container_id: container.container_id(),
            qos: container.qos(),
            runtime: standalone.map(|standalone| &*standalone.runtime),
            process: standalone.and_then(|standalone| standalone.process.as_deref()),
            cpu_seconds: seconds(row.usage.cpu),
            request_cores: container.request_cores(),
            limit_cores: container.limit_cores(),
            limited_by: container.limit.as_ref().map(|limit| &*limit.set_on),
            stall: Stall {
                p99_seconds: seconds(row.stall.p99),
                by_cause: row.stall.by_cause,
                backlog: finding.has_backlog,
            },
            wait: Wait::new(row),
            throttle: Throttle::new(row),
            interrupted_seconds: row.interrupted.map(seconds),
            culprits: culprits.collect(),
            caused_wait_seconds: seconds(row.caused),
            verdict: finding.verdict.name(),
            advice: crate::advice::sentence(finding),
            actions: actions.map(|it| Action::new(it, finding, node)).collect(),
            advised_limit_cores,
            advised_limit_above_cores,
            what_if: outlooks().filter_map(WhatIf::new).collect(),
            trials: outlooks().filter_map(Trial::new).collect(),
        }
    }
}

#[derive(Serialize)]
struct Stall {
    p99_seconds: f64,
    #[serde(serialize_with = "by_cause")]
    by_cause: ByCause,
    backlog: bool,
}

#[derive(Serialize)]
struct Wait {
    count: u64,
    seconds: f64,
    ratio: f64,
    #[serde(flatten)]
    quantiles: Quantiles,
    #[serde(serialize_with = "by_cause")]
    by_cause: ByCause,
}

impl Wait {
    fn new(row: &Row) -> Self {
        Self {
            count: row.waits.count,
            seconds: seconds(row.usage.waited.total()),
            ratio: row.usage.wait_ratio(),
            quantiles: Quantiles::new(&row.waits),
            by_cause: row.usage.waited,
        }
    }
}

fn by_cause<S: Serializer>(waited: &ByCause, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(Cause::ALL.map(|cause| (cause.name(), seconds(waited[cause]))))
}

#[derive(Serialize)]
struct Throttle {
    count: u64,
    seconds: f64,
    wall_seconds: f64,
    #[serde(flatten)]
    quantiles: Quantiles,
}

impl Throttle {
    fn new(row: &Row) -> Self {
        Self {
            count: row.episodes.count,
            seconds: seconds(row.throttled),
            wall_seconds: seconds(row.throttled_wall),
            quantiles: Quantiles::new(&row.episodes),
        }
    }
}

#[derive(Serialize)]
struct Quantiles {
    p50_seconds: f64,
    p99_seconds: f64,
    max_seconds: f64,
}

impl Quantiles {
    fn new(distribution: &Distribution) -> Self {
        Self {
            p50_seconds: seconds(distribution.p50),
            p99_seconds: seconds(distribution.p99),
            max_seconds: seconds(distribution.max),
        }
    }
}

#[derive(Serialize)]
struct Culprit<'a> {
    #[serde(flatten)]
    names: Names<'a>,
    seconds: f64,
}
