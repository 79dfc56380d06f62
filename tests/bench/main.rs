//! Benchmarks of the built binaries. `cargo xtask bench` builds them for release and runs this.

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(about = "Pipe's benchmarks; without a subcommand, all of them")]
struct Arguments {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
}

#[derive(Subcommand)]
enum Benchmark {}

impl Benchmark {
    fn run(self) -> Result<()> {
        match self {}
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
