//! `kubectl pipe`: the commands that run on an operator's machine.

use std::process::ExitCode;

use crate::cluster::connection::Connection;
use crate::remote::{profile, top};
use crate::{complete, control, rebalance, sizing, width};
use clap::{CommandFactory, Parser, Subcommand};
use pipe_view::cli::{completions, report};

/// Shows how long containers waited for a CPU, why, and what to change.
#[derive(Parser)]
#[command(name = "kubectl-pipe", bin_name = "kubectl pipe", version)]
#[command(after_help = "Examples:
  kubectl pipe top deploy/cart -n shop
  kubectl pipe profile deploy/cart --since 10m -o html --output-file spike.html")]
struct Cli {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch live which of a target's containers wait, and why
    Top(top::Args),
    /// Measure a target, or look back, then say who waited, why, and what to change
    Profile(profile::Args),
    /// Print a recording, as `profile` printed it or in another format; needs no cluster
    #[command(after_help = report::examples("kubectl pipe"))]
    Report(report::Args),
    /// Show how wide the band of the nodes' CPU utilization is
    Fleet(width::command::Args),
    /// Advise a CPU request and limit for each workload; changes nothing
    Advise(sizing::command::Args),
    /// Plan moves off hot nodes; only --apply evicts
    Rebalance(rebalance::command::Args),
    /// Keep the requests of enrolled namespaces right, and the pool level, without end
    Control(Box<control::command::Args>),
    /// Print a shell's completion script
    #[command(after_help = completions::examples("kubectl-pipe"))]
    Completions(completions::Args),
}

/// Runs `kubectl-pipe`. The status is 0 when done, 1 on failure and 2 on wrong usage.
pub fn main() -> ExitCode {
    if complete::is_asked_for() {
        return pipe_view::cli::run::run(false, async { complete::run(Cli::command()) });
    }
    let cli = Cli::parse();
    pipe_view::cli::run::run(false, run(cli))
}

async fn run(cli: Cli) -> anyhow::Result<()> {
    match cli.command {
        Command::Top(args) => top::run(args, &cli.connection).await,
        Command::Profile(args) => profile::run(args, &cli.connection).await,
        Command::Report(args) => report::run(args),
        Command::Completions(args) => completions::run::<Cli>(args),
        Command::Fleet(args) => width::command::run(args, &cli.connection).await,
        Command::Advise(args) => sizing::command::run(args, &cli.connection).await,
        Command::Control(args) => control::command::run(*args, &cli.connection).await,
        Command::Rebalance(args) => rebalance::command::run(args, &cli.connection).await,
    }
}
