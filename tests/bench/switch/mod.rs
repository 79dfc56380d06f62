//! What each profiler adds to a context switch. docs/performance.md explains the method.

mod observer;
mod workload;

use std::fs::File;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::sys::{Stats, enable_stats};
use clap::ValueEnum;
use rustix::thread::{CpuSet, sched_setaffinity};

use self::observer::Observer;
use self::workload::Workload;
use crate::targets::Targets;

/// The most that Pipe may add to a switch, as a share of what runqlat adds.
const TARGET: f64 = 0.25;
const TARGET_WITH_STACKS: f64 = 0.75;

/// The load has this CPU to itself. The benchmark and the profilers' processes use the next.
const LOADED_CPU: usize = 0;

const BATCHES: usize = 300;
const BATCH: Duration = Duration::from_millis(1);
const BEST_ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "pair,ring,contended,hackbench"
    )]
    loads: Vec<Workload>,
    #[arg(long, default_value_t = 25, value_parser = clap::value_parser!(u32).range(3..))]
    rounds: u32,
    /// Also measure this other build of pipe-agent, to see what a change costs
    #[arg(long, value_name = "PATH")]
    against: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    let mut own = CpuSet::new();
    own.set(LOADED_CPU + 1);
    let before = rustix::thread::sched_getaffinity(None)?;
    sched_setaffinity(None, &own).context("the benchmark needs two CPUs")?;
    let result = arguments
        .loads
        .iter()
        .try_for_each(|&load| compare(load, arguments, targets));
    sched_setaffinity(None, &before)?;
    result
}

fn compare(workload: Workload, arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    let rounds = arguments.rounds;
    let other = arguments.against.as_deref().map(Observer::OtherPipe);
    let observers: Vec<_> = Observer::USUAL.into_iter().chain(other).collect();
    let name = workload.to_possible_value().context("a load has no name")?;
    eprintln!("{}: {rounds} rounds", name.get_name());
    let running = workload.start();
    let switches = Switches(File::open("/proc/stat")?);

    let mut whole = vec![Vec::new(); observers.len()];
    let mut inside = whole.clone();
    for _ in 0..rounds {
        for (index, observer) in observers.iter().enumerate() {
            let attached = observer.attach()?;
            sleep(observer.settling_time());
            whole[index].push(switches.lowest_decile()?);

            // Timing a program costs more than a small one does, so it is a pass of its own.
            let _timing = enable_stats(Stats::RunTime)?;
            let (ran, switched) = (attached.run_time(), switches.count()?);
            sleep(BATCH * BATCHES as u32);
            let ran = (attached.run_time() - ran).as_nanos() as f64;
            inside[index].push(ran / (switches.count()? - switched) as f64);
        }
    }

    let [whole, inside] = [whole, inside].map(|it| Vec::from_iter(it.into_iter().map(Best::of)));
    let (bare, runqlat) = (whole[0], whole[2]);
    println!(
        "\n{}: {}; a switch takes {bare} ns",
        name.get_name(),
        running.describe()
    );
    println!(
        "{:<12}{:>16}{:>12}{:>22}{:>12}",
        "", "added, ns", "of runqlat", "inside programs, ns", "of runqlat"
    );
    for (index, observer) in observers.iter().enumerate().skip(1) {
        let added = Best {
            mean: whole[index].mean - bare.mean,
            ..whole[index]
        };
        println!(
            "{:<12}{:>16}{:>12.2}{:>22}{:>12.2}",
            observer.name(),
            added.to_string(),
            added.mean / (runqlat.mean - bare.mean),
            inside[index].to_string(),
            inside[index].mean / inside[2].mean,
        );
    }

    // hackbench works for so long between switches that it hides what any profiler adds.
    for (at, how, target) in [(3, "", TARGET), (4, ", with stacks", TARGET_WITH_STACKS)] {
        let (cost, share) = match workload {
            Workload::Hackbench => ("time inside programs", inside[at].share_of(inside[2])),
            _ => (
                "added time",
                whole[at].less(bare).share_of(runqlat.less(bare)),
            ),
        };
        let what = format!("the {cost} per switch under {}{how}", name.get_name());
        targets.at_most_within(&what, share, target, " of runqlat's");
    }
    Ok(())
}

/// Noise only adds time, and comes in spells, so the best rounds are the ones to compare.
#[derive(Clone, Copy)]
struct Best {
    mean: f64,
    spread: f64,
}

impl Best {
    fn of(mut rounds: Vec<f64>) -> Self {
        rounds.sort_by(f64::total_cmp);
        let best = &rounds[..BEST_ROUNDS];
        Self {
            mean: best.iter().sum::<f64>() / BEST_ROUNDS as f64,
            spread: (best[BEST_ROUNDS - 1] - best[0]) / 2.0,
        }
    }

    fn less(self, other: Self) -> Self {
        Self {
            mean: self.mean - other.mean,
            spread: self.spread.hypot(other.spread),
        }
    }

    /// The least and the most that the ratio can be, given both spreads.
    fn share_of(self, whole: Self) -> RangeInclusive<f64> {
        if whole.mean <= whole.spread {
            return 0.0..=f64::INFINITY;
        }
        let least = (self.mean - self.spread) / (whole.mean + whole.spread);
        least..=(self.mean + self.spread) / (whole.mean - whole.spread)
    }
}

impl std::fmt::Display for Best {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:.0} ± {:.0}", self.mean, self.spread)
    }
}

/// The machine's count of context switches, nearly all of which are the load's.
struct Switches(File);

impl Switches {
    fn count(&self) -> Result<u64> {
        let mut buffer = vec![0; 1 << 16];
        let length = self.0.read_at(&mut buffer, 0)?;
        let line = str::from_utf8(&buffer[..length])?
            .lines()
            .find_map(|it| it.strip_prefix("ctxt "));
        Ok(line.context("/proc/stat has no ctxt")?.parse()?)
    }

    /// Nanoseconds per switch.
    fn lowest_decile(&self) -> Result<f64> {
        let mut before = (self.count()?, Instant::now());
        let mut batches = Vec::new();
        for _ in 0..BATCHES {
            sleep(BATCH);
            let now = (self.count()?, Instant::now());
            batches.push((now.1 - before.1).as_nanos() as f64 / (now.0 - before.0) as f64);
            before = now;
        }
        batches.sort_by(f64::total_cmp);
        Ok(batches[BATCHES / 10])
    }
}
