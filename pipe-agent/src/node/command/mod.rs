//! `pipe-agent`: the commands that run on the node.

mod attach;
mod demo;
mod doctor;
mod look_back;
mod profile;
mod serve;
mod top;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use pipe_view::cli::{completions, report};

use super::kernel::{self, holder};

/// Shows how long each container waited for a CPU, why, who caused it and what to change.
#[derive(Parser)]
#[command(name = "pipe-agent", version)]
#[command(after_help = "Examples:
  pipe-agent top
  pipe-agent profile --duration 30s --record spike.pipe
  pipe-agent profile --since 30m
  pipe-agent report spike.pipe -o html --output-file spike.html")]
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
    Profile(Box<profile::Args>),
    /// Print a recording, as `profile` printed it or in another format; needs no privileges
    #[command(after_help = report::examples("pipe-agent"))]
    Report(report::Args),
    /// Watch live who waits, and why
    Top(top::Args),
    /// Measure for good, and serve the figures to Prometheus
    Serve(serve::Args),
    /// Say what this kernel grants and what is missing, each with its remedy
    Doctor(doctor::Args),
    /// Run three short experiments in cgroups of its own, and show what Pipe sees of them
    Demo(demo::Args),
    #[command(hide = true)]
    DemoService,
    #[command(hide = true)]
    HoldHooks(holder::Args),
    #[command(hide = true)]
    FindSymbols,
    /// Print a shell's completion script
    #[command(after_help = completions::examples("pipe-agent"))]
    Completions(completions::Args),
}

/// Runs `pipe-agent`. The status is 0 when done, 1 on failure and 2 on wrong usage.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    pipe_view::cli::run::run(cli.verbose, async {
        let outcome = match cli.command {
            Command::Profile(args) => profile::run(*args).await,
            Command::Doctor(args) => doctor::run(&args).await,
            Command::Report(args) => report::run(args),
            Command::Top(args) => top::run(args).await,
            Command::Completions(args) => completions::run::<Cli>(args),
            Command::Serve(args) => serve::run(args).await,
            Command::Demo(args) => demo::run(args).await,
            Command::HoldHooks(args) => holder::run(&args),
            Command::FindSymbols => super::detail::symbols::child::run(),
            Command::DemoService => crate::node::demo::service::serve(),
        };
        // Whichever step opens one file too many, the remedy is the same.
        outcome.map_err(|error| kernel::Error::lack_of_files(&*error).map_or(error, Into::into))
    })
}
