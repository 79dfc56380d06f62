//! `kubectl pipe`: the commands that run on an operator's machine.

mod advise;
mod connection;
mod fleet;
mod metrics;
mod rebalance;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use connection::Connection;

/// Shows how long containers waited for a CPU, why, and what to change.
#[derive(Parser)]
#[command(name = "kubectl-pipe", bin_name = "kubectl pipe", version)]
struct Cli {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show how wide the band of the nodes' CPU utilization is
    Fleet(fleet::Args),
    /// Advise a CPU request and limit for each workload; changes nothing
    Advise(advise::Args),
    /// Plan moves off hot nodes; only --apply evicts
    Rebalance(rebalance::Args),
}

/// Runs `kubectl-pipe`. The status is 0 when done, 1 on failure and 2 on wrong usage.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    super::run::run(false, run(cli))
}

async fn run(cli: Cli) -> anyhow::Result<()> {
    match cli.command {
        Command::Fleet(args) => fleet::run(args, &cli.connection).await,
        Command::Advise(args) => advise::run(args, &cli.connection).await,
        Command::Rebalance(args) => rebalance::run(args, &cli.connection).await,
    }
}
