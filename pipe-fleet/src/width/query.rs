//! Recent use of CPU by nodes and pods, from the agents' own metrics.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::usage::{NodeUsage, PodUsage, PodUsages, PoolUsage};
use crate::prometheus::{Error, Prometheus, SeriesLabels, ensure_alike, names_a_cluster, span};

const NODE_CPU: &str = "pipe_node_cpu_seconds_total";

const CONTAINER: &str = "(node, namespace, pod, container)";

/// A node that gave no data for this long is silent. It is Prometheus's own look-back.
const RECENT: Duration = Duration::from_mins(5);

/// A pod counts as delaying its neighbors once it makes them wait this many seconds a second.
const DELAYING: f64 = 0.01;

/// Returns the names of the nodes that Prometheus knows. Refuses data from several clusters, and
/// data in which a node appears twice.
pub async fn ensure_one_cluster(
    prometheus: &Prometheus,
    window: Duration,
) -> Result<HashSet<String>, Error> {
    let idle = prometheus.series(NODE_CPU, r#"mode="idle""#);
    let all = format!("last_over_time({idle}[{}])", span(window));
    let all = prometheus.instant(&all).await?;
    ensure_alike(all.iter().map(|(labels, _)| labels), names_a_cluster)?;

    // A node also appears twice while its agent is being replaced, but only for a few minutes. So
    // only series that exist now and existed five minutes ago are counted.
    let lasting = format!("({idle} and {idle} offset {})", span(RECENT));
    let twice = format!("{lasting} and on (node) topk(1, count by (node) {lasting} > 1)");
    let twice = prometheus.instant(&twice).await?;
    let named = twice.iter().map(|(labels, _)| labels);
    ensure_alike(named.filter(|each| !each.get("node").is_empty()), |_| true)?;
    Ok(all
        .into_iter()
        .map(|(mut labels, _)| labels.take("node"))
        .collect())
}

/// With `all_are_static`, every node is taken to run the static CPU manager.
pub async fn nodes(
    prometheus: &Prometheus,
    window: Duration,
    all_are_static: bool,
) -> Result<PoolUsage, Error> {
    ensure_one_cluster(prometheus, window).await?;
    let owners = owners(prometheus, all_are_static);
    let owners_use = owners_use(prometheus, window, all_are_static);
    let all = prometheus.series(NODE_CPU, r#"node!="""#);
    let idle = prometheus.series(NODE_CPU, r#"node!="",mode="idle""#);
    let up = prometheus.series("up", r#"node!="""#);
    let [idle_rate, total] =
        [&idle, &all].map(|it| format!("sum by (node) ({})", average(it, window)));
    let (recent, window) = (span(window.min(RECENT)), span(window));
    let lately = format!("sum by (node) (rate({all}[{recent}]))");
    // The slope is right even for a node that has too few samples to fill the range.
    let slope = format!("max by (node) (sum without (mode) (deriv({all}[{recent}])))");
    let fullest = format!("max_over_time({lately}[{window}:{recent}])");
    let (idle_rate, total, lately, slope, owned, owners_use, fullest, known) = futures::try_join!(
        by_node(prometheus, idle_rate),
        by_node(prometheus, total),
        by_node(prometheus, lately),
        by_node(prometheus, slope),
        by_node(prometheus, format!("sum by (node) ({owners})")),
        by_node(prometheus, format!("sum by (node) ({owners_use})")),
        by_node(prometheus, fullest),
        by_node(
            prometheus,
            format!(
                "group by (node) (last_over_time({idle}[{window}]) \
                 or {up} and on (job) last_over_time({idle}[{window}]))"
            )
        ),
    )?;

    let mut usage = PoolUsage {
        all_are_static,
        ..PoolUsage::default()
    };
    for name in known.into_keys() {
        match (idle_rate.get(&name), total.get(&name), lately.get(&name)) {
            (Some(idle), Some(&total), Some(&lately)) if lately > 0.0 && total > 0.0 => {
                // The modes add up to one second per CPU and second; a gap only lowers the sum.
                let sums = [fullest.get(&name), slope.get(&name)].into_iter().flatten();
                let cores = sums.fold(lately, |a, &b| a.max(b));
                let cores = cores.round().max(1.0);
                // The kubelet always keeps some CPU in the shared pool.
                let exclusive_cores = owned.get(&name).map_or(0.0, |it| it.min(cores - 1.0));
                let busy = total - idle - owners_use.get(&name).unwrap_or(&0.0);
                let shared = total * (1.0 - exclusive_cores / cores);
                let node = NodeUsage {
                    utilization: 100.0 * (busy / shared).clamp(0.0, 1.0),
                    cores,
                    exclusive_cores,
                    cores_seen: total,
                };
                usage.nodes.insert(name, node);
            }
            _ => drop(usage.silent.insert(name)),
        }
    }
    if usage.nodes.is_empty() {
        return Err(Error::NoData {
            series: all,
            remedy: "check that it scrapes Pipe's agents, that their series gain the label \
                     `node`, and that --window spans several scrapes",
        });
    }
    Ok(usage)
}

/// A counter's growth a second over the whole window, even if it was there for only a part. That is
/// what Prometheus's `rate` gives, but VictoriaMetrics's divides by the part.
fn average(series: &str, window: Duration) -> String {
    format!(
        "increase({series}[{}]) / {}",
        span(window),
        window.as_secs()
    )
}

/// The request of each container that owns CPUs: whole cores, in a Guaranteed pod, on a node with
/// the static CPU manager. Only the kubelet's own metrics tell which nodes those are.
fn owners(prometheus: &Prometheus, all_are_static: bool) -> String {
    let requests = prometheus.series("pipe_cpu_request_cores", r#"container!="""#);
    let guaranteed = prometheus.series("pipe_container_info", r#"qos="guaranteed""#);
    let whole = format!("({requests} >= 1 and {requests} % 1 == 0)");
    let owners = format!("max by {CONTAINER} ({whole} and on {CONTAINER} {guaranteed})");
    let pinned = prometheus.series("kubelet_cpu_manager_exclusive_cpu_allocation_count", "");
    match all_are_static {
        true => owners,
        false => format!("({owners} and on (node) {pinned} > 0)"),
    }
}

fn owners_use(prometheus: &Prometheus, window: Duration, all_are_static: bool) -> String {
    let used = prometheus.series("pipe_cpu_usage_seconds_total", r#"container!="""#);
    let owners = owners(prometheus, all_are_static);
    format!("{} and on {CONTAINER} {owners}", average(&used, window))
}

/// The cores that the containers on each node request.
pub async fn requests(prometheus: &Prometheus) -> Result<HashMap<String, f64>, Error> {
    let requests = prometheus.series("pipe_cpu_request_cores", r#"container!="""#);
    let query = format!("sum by (node) (max by {CONTAINER} ({requests}))");
    by_node(prometheus, query).await
}

/// What each pod used of the shared CPUs.
pub async fn pods(
    prometheus: &Prometheus,
    window: Duration,
    all_are_static: bool,
) -> Result<PodUsages, Error> {
    const BY_POD: &str = "by (node, namespace, pod)";
    let used = prometheus.series("pipe_cpu_usage_seconds_total", r#"pod!="""#);
    let caused = prometheus.series("pipe_caused_wait_seconds_total", r#"pod!="""#);
    let idle = prometheus.series(NODE_CPU, r#"mode="idle""#);
    let owners = owners(prometheus, all_are_static);
    let shared = format!("{} unless on {CONTAINER} {owners}", average(&used, window));
    let cores = format!("sum by (node, namespace, pod, workload_type) ({shared})");
    let (caused, window) = (average(&caused, window), span(window));
    // These two return the exceptions alone, which keeps a large cluster's answers small.
    let partly_present = format!(
        "max {BY_POD} (sum by (node, namespace, pod, container) (count_over_time({used}[{window}]))) \
         / on (node) group_left sum by (node) (count_over_time({idle}[{window}])) < 0.98"
    );
    let delaying = format!("sum {BY_POD} ({caused}) > {DELAYING}");
    let (cores, partly_present, delaying) = futures::try_join!(
        prometheus.instant(&cores),
        prometheus.instant(&partly_present),
        prometheus.instant(&delaying),
    )?;

    // An agent that cannot watch pods knows no workloads.
    let knows_workloads: HashSet<_> = (cores.iter())
        .filter(|(labels, _)| !labels.get("workload_type").is_empty())
        .map(|(labels, _)| labels.get("node").to_owned())
        .collect();
    let mut usages = PodUsages::new();
    for (mut labels, cores) in cores {
        let unseen = PodUsage {
            cores: 0.0,
            presence: 1.0,
            delays_others: false,
            is_passing: knows_workloads.contains(labels.get("node")),
        };
        let node = usages.entry(labels.take("node")).or_default();
        let name = (labels.take("namespace"), labels.take("pod"));
        let usage = node.entry(name).or_insert(unseen);
        usage.cores += cores;
        usage.is_passing &= !matches!(labels.get("workload_type"), "deployment" | "statefulset");
    }
    for (labels, presence) in partly_present {
        if let Some(usage) = find(&mut usages, labels) {
            usage.presence = presence;
        }
    }
    for (labels, _) in delaying {
        if let Some(usage) = find(&mut usages, labels) {
            usage.delays_others = true;
        }
    }
    Ok(usages)
}

fn find(usages: &mut PodUsages, mut labels: SeriesLabels) -> Option<&mut PodUsage> {
    let node = usages.get_mut(labels.get("node"))?;
    node.get_mut(&(labels.take("namespace"), labels.take("pod")))
}

async fn by_node(prometheus: &Prometheus, query: String) -> Result<HashMap<String, f64>, Error> {
    let series = prometheus.instant(&query).await?.into_iter();
    Ok(series
        .map(|(mut labels, value)| (labels.take("node"), value))
        .collect())
}
