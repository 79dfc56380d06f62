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
use super::plan::{Outcome, Plan};
use super::planning::{Planned, PlanningArgs};
use super::print;
use crate::clock::Clock;
use crate::cluster::connection::Connection;
use crate::flags::{Format, PrometheusArgs};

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

    /// With --apply, how long a replacement may take to be ready
    #[arg(long, default_value = "5m", value_parser = parse_length, requires = "apply")]
    timeout: Duration,

    /// The format of the plan
    #[arg(short, long, default_value = "table")]
    output: Format,

    #[command(flatten)]
    prometheus: PrometheusArgs,
    #[command(flatten)]
    planning: PlanningArgs,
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

    let prometheus = args.prometheus.connect(connection.request_timeout)?;
    let policy = args.planning.policy(namespace);
    let planned = (args.planning).plan((&client, &prometheus), policy, Timestamp::now());
    let Planned { plan, found_taints } = planned.await?;
    if found_taints {
        tracing::warn!("nodes are tainted by a run that is under way or crashed; see --undo");
    }
    let json = serde_json::to_string_pretty(&plan)? + "\n";
    if let Some(path) = &args.save {
        std::fs::write(path, &json).with_context(|| format!("cannot write {}", path.display()))?;
    }
    to_stdout(|out| match args.output {
        Format::Json => out.write_all(json.as_bytes()),
        Format::Table if plan.moves.is_empty() => print::write(&plan, out),
        Format::Table => {
            print::write(&plan, out)?;
            if plan.predicted_width_points > args.planning.max_width {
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
            clock: Clock::default(),
            deadline: None,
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
