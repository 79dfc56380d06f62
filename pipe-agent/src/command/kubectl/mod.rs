//! `kubectl pipe`: the commands that run on an operator's machine.

mod connection;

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
enum Command {}

/// Runs `kubectl-pipe`. The status is 0 when done, 1 on failure and 2 on wrong usage.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| runtime.block_on(run(cli)));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(cli: Cli) -> anyhow::Result<()> {
    match cli.command {}
}
