//! Benchmarks of the built binaries. `cargo xtask bench` builds them for release and runs this.

mod agent;
mod busy_node;
mod rebalance;
mod report;
mod switch;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(about = "Pipe's benchmarks; without a subcommand, all of them")]
struct Arguments {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
}

#[derive(Subcommand)]
enum Benchmark {
    /// The cost added to a context switch, beside an empty hook and runqlat
    Switch(switch::Arguments),
    /// The agent's CPU, memory, scrape time and series on a node full of containers
    Agent(agent::Arguments),
    /// The time, memory and page size of a report of a long recording
    Report(report::Arguments),
    /// The time and memory that a rebalance plan for a very large cluster takes
    Rebalance(rebalance::Arguments),
}

impl Benchmark {
    fn run(self) -> Result<()> {
        match self {
            Self::Switch(arguments) => switch::run(&arguments),
            Self::Agent(arguments) => agent::run(&arguments),
            Self::Report(arguments) => report::run(&arguments),
            Self::Rebalance(arguments) => rebalance::run(&arguments),
        }
    }
}

fn main() -> Result<()> {
    if let Some(benchmark) = Arguments::parse().benchmark {
        return benchmark.run();
    }
    for command in <Arguments as clap::CommandFactory>::command().get_subcommands() {
        let with_defaults = Arguments::parse_from(["pipe-bench", command.get_name()]);
        with_defaults.benchmark.map_or(Ok(()), Benchmark::run)?;
    }
    Ok(())
}
