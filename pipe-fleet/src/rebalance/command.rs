//! `kubectl pipe rebalance`

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use pipe_view::cli::progress::parse_length;
use pipe_view::cli::stop::Stop;
use pipe_view::cli::view::to_stdout;
use pipe_view::text::counted;

use super::apply::exclusive::exclusively;
use super::apply::run::{Options, apply};
use super::apply::{lease, taints};
use super::inputs::{Observed, Policy};
use super::plan::{Allowed, Outcome, Plan};
use super::{planner, print};
use crate::cluster::connection::Connection;
use crate::cluster::reader::Reader;
use crate::flags::{Format, PoolArgs, PrometheusArgs, parse_percent};
use crate::patience::waiting_for;
use crate::width::command::NO_DATA;
use crate::width::query;

/// A saved plan is applied as it was reviewed, so nothing that would shape one goes with it.
const PLANNING: [&str; 8] = [
    "Allowed",
    "PrometheusArgs",
    "PoolArgs",
    "save",
    "max_width",
    "max_moves",
    "max_moves_per_node",
    "output",
];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl pipe rebalance --prometheus http://localhost:9090 --save plan.json
  kubectl pipe rebalance --apply plan.json")]
#[command(mut_arg("prometheus", |flag| {
    flag.required(false).required_unless_present_any(["apply", "undo"])
}))]
pub struct Args {
    /// Also write the plan to this file, for --apply
    #[arg(long, value_name = "PLAN")]
    save: Option<PathBuf>,

    /// Evict the pods of a saved plan
    #[arg(long, value_name = "PLAN", conflicts_with_all = PLANNING)]
    apply: Option<PathBuf>,

    /// Remove the taints that a run which crashed left behind
    #[arg(long, conflicts_with_all = PLANNING, conflicts_with = "apply")]
    undo: bool,

    /// The widest band that needs no moves
    #[arg(long, value_name = "POINTS", default_value = "15")]
    #[arg(value_parser = |text: &str| parse_percent(text, 1.0, 100.0))]
    max_width: f64,

    /// The most pods that one run evicts
    #[arg(long, value_name = "N", default_value = "50")]
    max_moves: usize,

    /// The most pods that one run evicts from one node
    #[arg(long, value_name = "N", default_value = "3")]
    max_moves_per_node: usize,

    /// With --apply, how long a replacement may take to be ready
    #[arg(long, default_value = "5m", value_parser = parse_length, requires = "apply")]
    timeout: Duration,

    /// The format of the plan
    #[arg(short, long, default_value = "table")]
    output: Format,

    #[command(flatten)]
    allowed: Allowed,
    #[command(flatten)]
    prometheus: PrometheusArgs,
    #[command(flatten)]
    pool: PoolArgs,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let namespace = connection.namespace();
    if let Some(path) = &args.apply {
        let plan =
            load(path).with_context(|| format!("cannot use {} as a plan", path.display()))?;
        let mut namespaces = plan.moves.iter().map(|step| &step.workload.namespace);
        ensure!(
            namespace.is_none_or(|only| namespaces.all(|each| each == only)),
            "the plan moves pods of other namespaces than -n names; give -n when making it"
        );
        return carry_out(&plan, &connection.client().await?, args.timeout).await;
    }
    let client = connection.client().await?;
    if args.undo {
        let ((), left) = exclusively(&client, async |_| Ok(())).await?;
        return to_stdout(|out| writeln!(out, "Removed the taint from {}.", counted(left, "node")));
    }

    let plan = make(&args, &client, connection).await?;
    let json = serde_json::to_string_pretty(&plan)? + "\n";
    if let Some(path) = &args.save {
        std::fs::write(path, &json).with_context(|| format!("cannot write {}", path.display()))?;
    }
    to_stdout(|out| match args.output {
        Format::Json => out.write_all(json.as_bytes()),
        Format::Table if plan.moves.is_empty() => print::write(&plan, out),
        Format::Table => {
            print::write(&plan, out)?;
            if plan.predicted_width_points > args.max_width {
                let why =
                    "Caps, budgets or a lack of room keep this plan from reaching --max-width";
                writeln!(out, "\n{why}; another may go further.")?;
            }
            let next = match &args.save {
                Some(path) => format!("--apply {}", path.display()),
                None => "--save PLAN, then --apply PLAN".to_owned(),
            };
            writeln!(out, "\nNothing was changed. To act on this: {next}")
        }
    })
}

async fn make(args: &Args, client: &Client, connection: &Connection) -> Result<Plan> {
    // Taken first, so that a run which acts while this one reads makes the plan stale.
    let now = Timestamp::now();
    let prometheus = args.prometheus.connect(connection.request_timeout)?;
    let (window, is_static) = (args.pool.window, args.pool.exclusive_cpus);
    let node_selector = args.pool.node_selector.as_deref();
    let usage = async {
        let nodes = query::nodes(&prometheus, window, is_static);
        Ok(futures::try_join!(
            nodes,
            query::pods(&prometheus, window, is_static)
        )?)
    };
    let cluster = async { Ok(Reader::all(client).pool(node_selector).await?) };
    let ((nodes, pods), cluster, history) = futures::try_join!(
        waiting_for("Prometheus", usage),
        waiting_for("the API server", cluster),
        lease::history(client),
    )?;
    ensure!(
        cluster.nodes.iter().any(|node| !node.outside_pool),
        "the pool has no node; check --node-selector"
    );
    if cluster.nodes.iter().any(taints::is_tainted) {
        tracing::warn!("nodes are tainted by a run that is under way or crashed; see --undo");
    }
    let observed = Observed {
        cluster: &cluster,
        nodes: &nodes,
        pods: &pods,
        history: &history,
        window,
        now,
    };
    let policy = Policy {
        target_utilization: args.pool.target_utilization,
        max_width: args.max_width,
        max_moves: args.max_moves,
        max_moves_per_node: args.max_moves_per_node,
        namespace: connection.namespace(),
        node_selector,
        allowed: &args.allowed,
    };
    let plan = planner::plan(&observed, policy);
    ensure!(!plan.nodes.is_empty(), NO_DATA);
    Ok(plan)
}

fn load(path: &Path) -> Result<Plan> {
    let plan: Plan = serde_json::from_reader(BufReader::new(File::open(path)?))
        .context("it is not as `kubectl pipe rebalance --save` writes it")?;
    ensure!(
        plan.schema == 1,
        "it is of schema {}, which another version wrote",
        plan.schema
    );
    Ok(plan)
}

async fn carry_out(plan: &Plan, client: &Client, timeout: Duration) -> Result<()> {
    // Losing the reader of the output is no reason to stop halfway through a move.
    let say = |line: String| drop(writeln!(std::io::stdout(), "{line}"));
    let ((outcomes, width), left) = exclusively(client, async |lease| {
        let mut stop = Stop::listen_to_all()?;
        let options = Options {
            timeout,
            stop: pin!(stop.requested()),
            report: &|step, outcome| say(print::outcome(step, outcome)),
        };
        apply(client, lease, plan, options).await
    })
    .await?;

    if left > 0 {
        say(format!(
            "Removed an earlier run's taint from {}.",
            counted(left, "node")
        ));
    }
    let count = |is: fn(&&Outcome) -> bool| outcomes.iter().filter(is).count();
    let moved = count(|outcome| matches!(outcome, Outcome::Moved(_)));
    let (planned, before) = (counted(plan.moves.len(), "pod"), plan.width_points);
    say(format!(
        "Moved {moved} of {planned}. The width should go from {before:.1} to {width:.1} points."
    ));
    let missing = count(|outcome| matches!(outcome, Outcome::Pending | Outcome::NotReady));
    ensure!(
        missing == 0,
        "{} did not become ready",
        counted(missing, "replacement")
    );
    Ok(())
}
