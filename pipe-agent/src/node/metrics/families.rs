//! Every metric: its name, its meaning and where its value comes from.

use std::sync::Arc;
use std::time::Duration;

use pipe_core::model::cause::{ByCause, Cause, ratio};
use pipe_core::model::container::Container;
use pipe_core::model::metrics::{CulpritName, Metrics, Totals};
use pipe_core::model::sample::SLICE;
use pipe_view::text::seconds;

use super::format::Format;
use super::histogram::{BURSTS, EPISODES, STALLS, WAITS, WAKEUP_DELAYS};
use super::proto::{LabelPair, Metric, MetricType, Number};

pub struct Family {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: MetricType,
    pub source: Source,
}

pub enum Source {
    /// Without the labels that name the container.
    Container(fn(&Totals, Format) -> Vec<Metric>),
    Node(fn(&Metrics) -> Vec<Metric>),
}

pub static FAMILIES: &[Family] = &[
    Family {
        name: "pipe_stall_seconds",
        help: "The delay that the scheduler would add to a request, for one request a millisecond.",
        kind: MetricType::Histogram,
        source: Source::Container(|totals, format| {
            unless_dormant(totals, || {
                let (requests, sum) = totals.stalls.of_requests(totals.arrivals);
                STALLS.histogram(&requests, sum, format)
            })
        }),
    },
    Family {
        name: "pipe_interrupted_seconds_total",
        help: "Time for which its threads held a CPU that interrupts or the hypervisor had.",
        kind: MetricType::Counter,
        source: Source::Container(|totals, _| vec![time(&[], totals.interrupted)]),
    },
    Family {
        name: "pipe_runqueue_latency_seconds",
        help: "Waits for a CPU, throttled time included.",
        kind: MetricType::Histogram,
        source: Source::Container(|totals, format| {
            unless_dormant(totals, || {
                WAITS.histogram(&totals.waits, seconds(totals.waited.total()), format)
            })
        }),
    },
    Family {
        name: "pipe_wakeup_delay_seconds",
        help: "From the call that wakes a thread until it runs, less its wait. Only with --wakeups.",
        kind: MetricType::Histogram,
        source: Source::Container(|totals, format| match &totals.wakeup_delays {
            None => Vec::new(),
            Some((counts, sum)) => unless_dormant(totals, || {
                WAKEUP_DELAYS.histogram(counts, seconds(*sum), format)
            }),
        }),
    },
    Family {
        name: "pipe_throttle_duration_seconds",
        help: "Throttle episodes, each on one CPU.",
        kind: MetricType::Histogram,
        source: Source::Container(|totals, format| {
            unless_dormant(totals, || {
                EPISODES.histogram(&totals.episodes, seconds(totals.throttled), format)
            })
        }),
    },
    Family {
        name: "pipe_throttled_wall_seconds_total",
        help: "Wall-clock time with a throttle episode on at least one CPU.",
        kind: MetricType::Counter,
        source: Source::Container(|totals, _| vec![time(&[], totals.throttled_wall)]),
    },
    Family {
        name: "pipe_wait_seconds_total",
        help: "Time spent waiting for a CPU, by cause.",
        kind: MetricType::Counter,
        source: Source::Container(|totals, _| by_cause(totals.waited)),
    },
    Family {
        name: "pipe_neighbor_wait_seconds_total",
        help: "Time spent waiting for neighbors, by who held the CPU.",
        kind: MetricType::Counter,
        source: Source::Container(|totals, _| culprits(totals)),
    },
    Family {
        name: "pipe_caused_wait_seconds_total",
        help: "Waiting inflicted on others.",
        kind: MetricType::Counter,
        source: Source::Container(|totals, _| vec![time(&[], totals.caused)]),
    },
    Family {
        name: "pipe_cpu_usage_seconds_total",
        help: "CPU time used.",
        kind: MetricType::Counter,
        source: Source::Container(|totals, _| vec![time(&[], totals.cpu)]),
    },
    Family {
        name: "pipe_cpu_burst_cores",
        help: "CPU used in each 100 ms, in cores.",
        kind: MetricType::Histogram,
        source: Source::Container(|totals, format| {
            let sum = ratio(totals.cpu_in_bursts, SLICE);
            unless_dormant(totals, || BURSTS.histogram(&totals.bursts, sum, format))
        }),
    },
    Family {
        name: "pipe_cpu_limit_cores",
        help: "The tightest CPU quota that the kernel enforces, ancestors included.",
        kind: MetricType::Gauge,
        source: Source::Container(|totals, _| {
            while_live(totals, |it| Some(gauge(&[], it.limit_cores()?)))
        }),
    },
    Family {
        name: "pipe_cpu_request_cores",
        help: "The CPU request, from the pod's status or spec.",
        kind: MetricType::Gauge,
        source: Source::Container(|totals, _| {
            while_live(totals, |it| Some(gauge(&[], it.request_cores()?)))
        }),
    },
    Family {
        name: "pipe_container_info",
        help: "1 for each container of a pod, for joins.",
        kind: MetricType::Gauge,
        source: Source::Container(|totals, _| {
            while_live(totals, |it| {
                Some(gauge(&[("uid", &it.pod()?.uid), ("qos", it.qos()?)], 1.0))
            })
        }),
    },
    Family {
        name: "pipe_node_cpu_seconds_total",
        help: "The node's CPU time, summed over CPUs.",
        kind: MetricType::Counter,
        source: Source::Node(|Metrics { node_cpu, .. }| {
            vec![
                time(&[("mode", "busy")], node_cpu.busy),
                time(&[("mode", "idle")], node_cpu.idle),
                time(&[("mode", "steal")], node_cpu.steal),
            ]
        }),
    },
    Family {
        name: "pipe_node_wait_seconds_total",
        help: "All waiting for a CPU on the node, finished cgroups included.",
        kind: MetricType::Counter,
        source: Source::Node(|metrics| by_cause(metrics.node_waited)),
    },
    Family {
        name: "pipe_lost_events_total",
        help: "What was not recorded in full. The reason starts with what was lost: detail or totals.",
        kind: MetricType::Counter,
        source: Source::Node(|metrics| {
            let losses = metrics.losses.iter();
            let series = losses.map(|(loss, &n)| counter(&[("reason", loss.reason())], n as f64));
            series.collect()
        }),
    },
    Family {
        name: "pipe_agent_errors_total",
        help: "Errors that the agent outlived, by what it could not read or do.",
        kind: MetricType::Counter,
        source: Source::Node(|metrics| {
            let errors = metrics.agent_errors.iter();
            let series = errors.map(|(kind, &n)| counter(&[("kind", kind)], n as f64));
            series.collect()
        }),
    },
    Family {
        name: "pipe_agent_info",
        help: "1, with the agent's version and how it is attached.",
        kind: MetricType::Gauge,
        source: Source::Node(|Metrics { node, .. }| {
            let labels = [
                ("version", node.agent_version.as_str()),
                ("kernel", &node.kernel),
                ("hooks", node.hooks.name()),
                ("cgroup_version", &node.cgroup_version.to_string()),
            ];
            vec![gauge(&labels, 1.0)]
        }),
    },
];

/// A series, and the container whose labels come before its own.
pub struct Series {
    pub container: Option<Arc<Container>>,
    pub metric: Metric,
}

impl Series {
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let own = (self.metric.label.iter()).map(|it| (it.name.as_str(), it.value.as_str()));
        self.container
            .iter()
            .flat_map(|it| labels_of(it))
            .chain(own)
    }

    pub fn into_metric(mut self) -> Metric {
        let first = self.container.iter().flat_map(|it| labels_of(it));
        (self.metric.label).splice(..0, first.map(|(name, value)| label(name, value)));
        self.metric
    }
}

fn labels_of(container: &Container) -> impl Iterator<Item = (&str, &str)> {
    let name = container.pod_name();
    let workload = name.and_then(|name| name.workload.as_ref());
    let labels = [
        ("cgroup", name.is_none().then_some(&container.cgroup)),
        ("namespace", name.map(|name| &name.namespace)),
        ("pod", name.map(|name| &name.pod)),
        ("container", name.and_then(|name| name.container.as_ref())),
        ("workload", workload.map(|workload| &workload.name)),
        ("workload_type", workload.map(|workload| &workload.kind)),
    ];
    (labels.into_iter()).filter_map(|(name, value)| Some((name, value?.as_str())))
}

/// A pause container runs once, for milliseconds. Its histograms would double its pod's series.
fn unless_dormant(totals: &Totals, histogram: impl FnOnce() -> Metric) -> Vec<Metric> {
    const STARTING_UP: Duration = Duration::from_millis(250);
    let is_sandbox = (totals.container.pod_name()).is_some_and(|name| name.container.is_none());
    let is_dormant = is_sandbox && totals.cpu + totals.waited.total() < STARTING_UP;
    (!is_dormant).then(histogram).into_iter().collect()
}

/// Gauges describe the present. Left standing beside a successor's, they would also break joins.
fn while_live(totals: &Totals, series: impl Fn(&Container) -> Option<Metric>) -> Vec<Metric> {
    let live = (!totals.finished).then_some(&*totals.container);
    live.and_then(series).into_iter().collect()
}

fn by_cause(waited: ByCause) -> Vec<Metric> {
    let series = Cause::ALL.map(|cause| time(&[("cause", cause.name())], waited[cause]));
    series.into()
}

fn culprits(totals: &Totals) -> Vec<Metric> {
    let named = totals.culprits.iter().map(|(name, held)| match &**name {
        CulpritName::Workload { namespace, name } => time(
            &[("culprit_namespace", namespace), ("culprit_workload", name)],
            *held,
        ),
        CulpritName::Cgroup(path) => time(&[("culprit_cgroup", path)], *held),
    });
    let others = [("culprit_cgroup", Container::OTHER)];
    named
        .chain([time(&others, totals.other_culprits)])
        .collect()
}

fn time(labels: &[(&str, &str)], time: Duration) -> Metric {
    counter(labels, seconds(time))
}

fn counter(labels: &[(&str, &str)], value: f64) -> Metric {
    Metric {
        counter: Some(Number { value }),
        ..series(labels)
    }
}

fn gauge(labels: &[(&str, &str)], value: f64) -> Metric {
    Metric {
        gauge: Some(Number { value }),
        ..series(labels)
    }
}

fn series(labels: &[(&str, &str)]) -> Metric {
    let labels = labels.iter().map(|(name, value)| label(name, value));
    Metric {
        label: labels.collect(),
        ..Metric::default()
    }
}

fn label(name: &str, value: &str) -> LabelPair {
    LabelPair {
        name: name.to_owned(),
        value: value.to_owned(),
    }
}
