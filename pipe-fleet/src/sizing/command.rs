//! `kubectl pipe advise`

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use pipe_view::cli::view::to_stdout;

use super::advice::Advice;
use super::advisor::{Inputs, advise};
use super::history::Peaks;
use super::query::Scope;
use super::{patch, peaks, print, survey};
use crate::cluster::connection::Connection;
use crate::flags::{PrometheusArgs, parse_percent, parse_window, print_json};
use crate::patience::waiting_for;
use crate::width::query::ensure_one_cluster;

const SELECTOR: &str = "$selector";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl pipe advise --prometheus http://localhost:9090 -n shop
  kubectl pipe advise --prometheus http://localhost:9090 --peak-rps-file peaks.csv -o patch")]
pub struct Args {
    /// How far back to look
    #[arg(long, default_value = "7d", value_parser = parse_window)]
    window: Duration,

    /// What to add to the measured need
    #[arg(long, value_name = "PERCENT", default_value = "15")]
    #[arg(value_parser = |text: &str| parse_percent(text, 0.0, 1000.0))]
    headroom: f64,

    /// Size for these peaks: a CSV with the columns namespace, workload and peak_rps
    #[arg(long, value_name = "FILE")]
    peak_rps_file: Option<PathBuf>,

    /// PromQL for requests per second by namespace and workload; $selector stands for
    /// --prometheus-selector
    #[arg(long, value_name = "PROMQL", requires = "peak_rps_file")]
    #[arg(
        default_value = "sum by (namespace, workload) (rate(http_requests_total{$selector}[5m]))"
    )]
    rps_query: String,

    /// The format
    #[arg(short, long, default_value = "table")]
    output: Format,

    #[command(flatten)]
    prometheus: PrometheusArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
    /// One `kubectl patch` command for each workload
    Patch,
    /// The same patches, for Kustomize
    Yaml,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let peaks = match &args.peak_rps_file {
        Some(path) => {
            peaks::read(path).with_context(|| format!("cannot read {}", path.display()))?
        }
        None => Peaks::new(),
    };
    let prometheus = args.prometheus.connect(connection.request_timeout)?;
    let namespace = connection.namespace();
    let rps_query = args.rps_query.replace(SELECTOR, prometheus.selector());
    ensure!(
        peaks.is_empty() || rps_query.contains(prometheus.selector()),
        "--rps-query would count other clusters' requests; put {SELECTOR} among its label matchers"
    );
    let scope = Scope {
        prometheus: &prometheus,
        namespace,
        window: args.window,
    };
    let (measured_nodes, histories) = waiting_for("Prometheus", async {
        let nodes = ensure_one_cluster(&prometheus, Duration::from_mins(5)).await?;
        let mut histories = scope.histories().await?;
        if !peaks.is_empty() {
            scope.add_load(&mut histories, &rps_query, &peaks).await?;
        }
        anyhow::Ok((nodes, histories))
    })
    .await?;

    let client = connection.client().await?;
    let survey = waiting_for("the API server", survey::read(&client, namespace)).await?;
    let (pods, controllers) = (&survey.cluster.pods, &survey.cluster.controllers);
    let nodes: HashSet<_> = pods.iter().filter_map(|pod| pod.node.clone()).collect();
    if !nodes.is_empty() && !measured_nodes.is_empty() && nodes.is_disjoint(&measured_nodes) {
        tracing::warn!(
            "Prometheus knows none of these pods' nodes, so the history may be another cluster's; \
             check --prometheus and --context before you patch"
        );
    }
    let advice = advise(&Inputs {
        cluster: &survey.cluster,
        namespace,
        revisions: &survey.revisions,
        autoscalers: &survey.autoscalers,
        unread: &survey.unread,
        histories: &histories,
        peaks: &peaks,
        window: args.window,
        headroom: args.headroom / 100.0,
        now: SystemTime::now(),
    });
    ensure!(
        !advice.is_empty(),
        "no workload has a pod; check -n and --context"
    );
    warn_of_unused(&peaks, &advice, namespace);
    match args.output {
        Format::Table => to_stdout(|out| print::table(&advice, out)),
        Format::Json => print_json(args.window, print::Document::new(&advice)),
        Format::Csv => to_stdout(|out| print::csv(&advice, out)),
        Format::Patch => {
            to_stdout(|out| patch::script(&advice, controllers, &connection.flags(), out))
        }
        Format::Yaml => to_stdout(|out| patch::yaml(&advice, controllers, out)),
    }
}

fn warn_of_unused(peaks: &Peaks, advice: &[Advice], only: Option<&str>) {
    let workloads = advice.iter().map(|each| &each.workload);
    let known: HashSet<_> = workloads.map(|id| (&id.namespace, &id.name)).collect();
    for (namespace, name) in peaks.keys() {
        if only.is_none_or(|only| only == namespace) && !known.contains(&(namespace, name)) {
            tracing::warn!("--peak-rps-file names {namespace}/{name}, which has no pod");
        }
    }
}
