//! Benchmarks of the built binaries. `cargo xtask bench` builds them for release and runs this.

mod advice;
mod agent;
mod busy_node;
mod control;
mod large_cluster;
mod large_node;
mod look_back;
mod many_cpus;
mod page;
mod rebalance;
mod report;
mod start;
mod switch;
mod targets;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::targets::Targets;

#[derive(Parser)]
#[command(about = "Pipe's benchmarks; without a subcommand, all of them. \
                   Exits 1 unless every stated target is met")]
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
    /// The time that the agent takes to start and to stop, and its peak of memory
    Start,
    /// The agent's CPU and memory on nodes with many CPUs, whose counters are made up
    ManyCpus(many_cpus::Arguments),
    /// The time, memory and page size of a report of a long recording
    Report(report::Arguments),
    /// The memory of the table, the page, the JSON and top with thousands of containers
    LargeNode(large_node::Arguments),
    /// The size of a large node's page, and how quickly it opens and answers in a browser
    Page(page::Arguments),
    /// How far the look-back of a busy node reaches, and what its merging costs
    LookBack(look_back::Arguments),
    /// The time and memory that a rebalance plan for a very large cluster takes
    Rebalance(rebalance::Arguments),
    /// The controller's passes over a very large cluster, and its webhook's latency meanwhile
    Control(control::Arguments),
    /// The clients' p99 of Redis, nginx and Node, before and after Pipe's first action
    Advice(advice::Arguments),
}

impl Benchmark {
    fn run(self, targets: &mut Targets) -> Result<()> {
        match self {
            Self::Switch(arguments) => switch::run(&arguments, targets),
            Self::Agent(arguments) => agent::run(&arguments, targets),
            Self::Start => start::run(targets),
            Self::ManyCpus(arguments) => many_cpus::run(&arguments, targets),
            Self::Report(arguments) => report::run(&arguments, targets),
            Self::LargeNode(arguments) => large_node::run(&arguments, targets),
            Self::Page(arguments) => page::run(&arguments, targets),
            Self::LookBack(arguments) => look_back::run(&arguments, targets),
            Self::Advice(arguments) => advice::run(&arguments, targets),
            Self::Control(arguments) => control::run(&arguments, targets),
            Self::Rebalance(arguments) => rebalance::run(&arguments, targets),
        }
    }
}

fn main() -> ExitCode {
    let command = Arguments::command();
    let mut chosen = Arguments::parse().benchmark;
    let only = command.clone().get_matches();
    let only = only.subcommand_name();

    let mut targets = Targets::default();
    let names = command.get_subcommands().map(clap::Command::get_name);
    for name in names.filter(|&name| only.is_none_or(|only| only == name)) {
        let with_defaults = || Arguments::parse_from(["pipe-bench", name]).benchmark;
        if let Some(benchmark) = chosen.take().or_else(with_defaults)
            && let Err(error) = benchmark.run(&mut targets)
        {
            targets.not_measured(name, &error);
        }
    }
    targets.print();
    ExitCode::from(u8::from(!targets.all_met()))
}
