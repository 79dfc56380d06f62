//! `kubectl pipe advise`

use std::collections::HashSet;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use pipe_view::cli::view::to_stdout;

use super::advice::Advice;
use super::advisor::advise;
use super::history::Peaks;
use super::past::SizingArgs;
use super::{patch, print, survey};
use crate::cluster::connection::Connection;
use crate::flags::{PrometheusArgs, print_json};
use crate::patience::waiting_for;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl pipe advise --prometheus http://localhost:9090 -n shop
  kubectl pipe advise --prometheus http://localhost:9090 --peak-rps-file peaks.csv -o patch")]
pub struct Args {
    /// The format
    #[arg(short, long, default_value = "table")]
    output: Format,

    #[command(flatten)]
    sizing: SizingArgs,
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
    let peaks = args.sizing.peaks()?;
    let prometheus = args.prometheus.connect(connection.request_timeout)?;
    let namespace = connection.namespace();
    let past = waiting_for(
        "Prometheus",
        args.sizing.read(&prometheus, namespace, peaks),
    )
    .await?;

    let client = connection.client().await?;
    let survey = waiting_for("the API server", survey::read(&client, namespace)).await?;
    let controllers = &survey.cluster.controllers;
    if survey.is_elsewhere_than(&past.measured_nodes) {
        tracing::warn!(
            "Prometheus knows none of these pods' nodes, so the history may be another cluster's; \
             check --prometheus and --context before you patch"
        );
    }
    let advice = advise(&(args.sizing).inputs((&survey, &past), namespace, SystemTime::now()));
    ensure!(
        !advice.is_empty(),
        "no workload has a pod; check -n and --context"
    );
    warn_of_unused(&past.peaks, &advice, namespace);
    match args.output {
        Format::Table => to_stdout(|out| print::table(&advice, out)),
        Format::Json => print_json(args.sizing.window, print::Document::new(&advice)),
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
