//! `pipe-agent`: the commands that run on the node.

mod attach;
mod demo;
mod doctor;
mod profile;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Shows how long each container waited for a CPU, why, who caused it and what to change.
#[derive(Parser)]
#[command(name = "pipe-agent", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Log details, such as the verifier's reasons for refusing a program
    #[arg(short, long, global = true, env = "PIPE_VERBOSE")]
    #[arg(value_parser = clap::builder::FalseyValueParser::new())]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Measure for a while, then say who waited, why, and what to change
    Profile(profile::Args),
    /// Measure for good, and serve the figures to Prometheus
    Serve(serve::Args),
    /// Say what this kernel grants and what is missing, each with its remedy
    Doctor(doctor::Args),
    /// Run three short experiments in cgroups of its own, and show what Pipe sees of them
    Demo(demo::Args),
    #[command(hide = true)]
    DemoService,
}

/// Runs `pipe-agent`. The status is 0 when done, 1 on failure and 2 on wrong usage.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    super::run::run(cli.verbose, async {
        match cli.command {
            Command::Profile(args) => profile::run(args).await,
            Command::Doctor(args) => doctor::run(&args),
            Command::Serve(args) => serve::run(args).await,
            Command::Demo(args) => demo::run(args).await,
            Command::DemoService => crate::demo::service::serve(),
        }
    })
}
