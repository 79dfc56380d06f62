//! A report as JSON, described in docs/json.md.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use pipe_core::model::cause::{ByCause, Cause};
use pipe_core::model::comparison::Compared;
use pipe_core::model::container::Container;
use pipe_core::model::identity::Owner;
use pipe_core::model::incident;
use pipe_core::model::range::Interval;
use pipe_core::model::report::{AdvisedLimit, Finding, Report, ReportedNode};
use pipe_core::model::snapshot::{self, Distribution, Row, Snapshot};
use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};

mod advice;
mod baseline;
mod threads;

use crate::contents::{Contents, Line};
use crate::text::seconds;
use crate::words;
use advice::{Action, Trial, WhatIf};
use baseline::Change;
use threads::{Threads, WakeupDelay};

/// Gives the culprits to list for a row.
pub type CulpritsOf<'a> = &'a dyn Fn(&Finding) -> Vec<snapshot::Culprit>;

pub fn write(contents: &Contents, culprits_of: CulpritsOf, out: &mut dyn Write) -> io::Result<()> {
    let report = contents.report;
    let mut incidents = contents.incidents();
    incidents.sort_by_key(|(_, incident)| incident.during.start);
    let document = Document {
        schema: 1,
        started_at: humantime::format_rfc3339_seconds(report.started_at).to_string(),
        duration_seconds: seconds(report.duration),
        stall_budget_seconds: seconds(report.stall_budget),
        baseline: contents.comparison.as_ref().map(|it| BaselineRun {
            started_at: humantime::format_rfc3339_seconds(it.started_at).to_string(),
            duration_seconds: seconds(it.duration),
            gone: Vec::from_iter(it.gone.iter().map(|it| Names::new(&it.row.container))),
        }),
        nodes: (report.nodes.iter().zip(contents.snapshots).map(Node::new)).collect(),
        incidents: Vec::from_iter(incidents.into_iter().map(|it| Incident::new(it, report))),
        unlisted_incidents: contents.unlisted_incidents(),
        cgroups: Cgroups(contents, culprits_of),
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
    baseline: Option<BaselineRun<'a>>,
    nodes: Vec<Node<'a>>,
    incidents: Vec<Incident<'a>>,
    unlisted_incidents: usize,
    cgroups: Cgroups<'a>,
}

#[derive(Serialize)]
struct BaselineRun<'a> {
    started_at: String,
    duration_seconds: f64,
    gone: Vec<Names<'a>>,
}

#[derive(Serialize)]
struct Range {
    from: String,
    to: String,
}

impl Range {
    fn new(interval: &Interval) -> Self {
        let [from, to] = [interval.start, interval.end]
            .map(|time| humantime::format_rfc3339_millis(time.max(UNIX_EPOCH)).to_string());
        Self { from, to }
    }
}

#[derive(Serialize)]
struct Incident<'a> {
    #[serde(flatten)]
    range: Range,
    duration_seconds: f64,
    merged: bool,
    node: &'a str,
    #[serde(flatten)]
    names: Names<'a>,
    cause: &'static str,
    culprit: Option<Names<'a>>,
    lost_seconds: f64,
    max_wait_seconds: f64,
}

impl<'a> Incident<'a> {
    fn new((finding, incident): (&'a Finding, &'a incident::Incident), report: &'a Report) -> Self {
        Self {
            range: Range::new(&incident.during),
            duration_seconds: seconds(incident.during.length()),
            merged: incident.is_merged,
            node: &report.nodes[finding.node].node.name,
            names: Names::new(&finding.row.container),
            cause: words::cause(incident),
            culprit: incident.culprit.as_deref().map(Names::new),
            lost_seconds: seconds(incident.lost),
            max_wait_seconds: seconds(incident.longest_wait),
        }
    }
}

/// Makes each row only as it is written: on a large node, all rows together list millions of culprits.
struct Cgroups<'a>(&'a Contents<'a>, CulpritsOf<'a>);

impl Serialize for Cgroups<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(contents, culprits_of), report) = (self, self.0.report);
        let mut rows = serializer.serialize_seq(Some(report.findings.len()))?;
        for line in contents.lines() {
            rows.serialize_element(&Cgroup::new(line, &culprits_of(line.finding), report))?;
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
    threads_seconds: f64,
    stacks_seconds: f64,
    merged: Vec<Range>,
    lost_events: u64,
    lost_events_by_reason: BTreeMap<&'a str, u64>,
}

impl<'a> Node<'a> {
    fn new((reported, snapshot): (&'a ReportedNode, &Snapshot)) -> Self {
        let (node, losses) = (&reported.node, &reported.losses);
        Self {
            name: &node.name,
            kernel: &node.kernel,
            hooks: node.hooks.name(),
            has_settings: reported.has_settings,
            threads_seconds: seconds(snapshot.coverage.threads),
            stacks_seconds: seconds(snapshot.coverage.stacks),
            merged: snapshot.merged.iter().map(Range::new).collect(),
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
    wakeup_delay: Option<WakeupDelay>,
    interrupted_seconds: Option<f64>,
    threads: Vec<Threads<'a>>,
    culprits: Vec<Culprit<'a>>,
    caused_wait_seconds: f64,
    verdict: &'a str,
    advice: String,
    actions: Vec<Action<'a>>,
    advised_limit_cores: Option<f64>,
    advised_limit_above_cores: Option<f64>,
    what_if: Vec<WhatIf>,
    trials: Vec<Trial<'a>>,
    baseline: Option<Baseline<'a>>,
}

impl<'a> Cgroup<'a> {
    fn new(line: Line<'a>, culprits: &'a [snapshot::Culprit], report: &'a Report) -> Self {
        let (finding, row) = (line.finding, &line.finding.row);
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
            stall: Stall::new(finding),
            wait: Wait::new(row),
            throttle: Throttle::new(row),
            wakeup_delay: row.wakeup_delays.as_ref().map(WakeupDelay::new),
            interrupted_seconds: row.interrupted.map(seconds),
            threads: row.threads.iter().map(Threads::new).collect(),
            culprits: culprits.collect(),
            caused_wait_seconds: seconds(row.caused),
            verdict: finding.verdict.name(),
            advice: crate::advice::sentence(finding),
            actions: actions.map(|it| Action::new(it, finding, node)).collect(),
            advised_limit_cores,
            advised_limit_above_cores,
            what_if: outlooks().filter_map(WhatIf::new).collect(),
            trials: outlooks().filter_map(Trial::new).collect(),
            baseline: line.compared.map(Baseline::new),
        }
    }
}

#[derive(Serialize)]
struct Baseline<'a> {
    node: &'a str,
    name: String,
    duration_seconds: f64,
    cpu_seconds: f64,
    limit_cores: Option<f64>,
    stall: Stall,
    wait: Wait,
    throttle: Throttle,
    verdict: &'a str,
    change: Change,
}

impl<'a> Baseline<'a> {
    fn new(compared: &'a Compared) -> Self {
        let (finding, row) = (&compared.before, &compared.before.row);
        Self {
            node: &compared.node,
            name: row.container.label(),
            duration_seconds: seconds(row.usage.elapsed),
            cpu_seconds: seconds(row.usage.cpu),
            limit_cores: row.container.limit_cores(),
            stall: Stall::new(finding),
            wait: Wait::new(row),
            throttle: Throttle::new(row),
            verdict: finding.verdict.name(),
            change: Change::new(compared),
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

impl Stall {
    fn new(finding: &Finding) -> Self {
        Self {
            p99_seconds: seconds(finding.row.stall.p99),
            by_cause: finding.row.stall.by_cause,
            backlog: finding.has_backlog,
        }
    }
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
