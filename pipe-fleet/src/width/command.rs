//! `kubectl pipe fleet`

use anyhow::{Result, ensure};
use kube::api::ListParams;
use pipe_view::cli::view::to_stdout;

use super::{band, print, query};
use crate::cluster::connection::Connection;
use crate::cluster::reader::Reader;
use crate::flags::{Format, PoolArgs, PrometheusArgs, print_json};
use crate::patience::waiting_for;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl pipe fleet --prometheus http://localhost:9090
  kubectl pipe fleet --prometheus http://localhost:9090 --node-selector pool=web -o json")]
pub struct Args {
    /// The format
    #[arg(short, long, default_value = "table")]
    output: Format,
    #[command(flatten)]
    prometheus: PrometheusArgs,
    #[command(flatten)]
    pool: PoolArgs,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let (prometheus, pool) = (
        args.prometheus.connect(connection.request_timeout)?,
        &args.pool,
    );
    let (mut nodes, requests) = waiting_for("Prometheus", async {
        let nodes = query::nodes(&prometheus, pool.window, pool.exclusive_cpus).await?;
        anyhow::Ok((nodes, query::requests(&prometheus).await?))
    })
    .await?;
    if let Some(selector) = &args.pool.node_selector {
        let (client, which) = (connection.client().await?, ListParams::default());
        let pool = Reader::all(&client).nodes(which.labels(selector));
        let pool = waiting_for("the API server", pool).await?;
        ensure!(
            !pool.is_empty(),
            "no node matches --node-selector {selector}"
        );
        nodes.restrict_to(pool.into_iter().map(|node| node.name).collect());
        ensure!(!nodes.nodes.is_empty(), NO_DATA);
    }
    let fleet = band::fleet(nodes, &requests, args.pool.target_utilization);
    match args.output {
        Format::Table => to_stdout(|out| print::write(&fleet, out)),
        Format::Json => print_json(args.pool.window, fleet),
    }
}

pub const NO_DATA: &str = "Prometheus has no data on any of the pool's nodes; check that \
                           --prometheus and --context mean the same cluster";
