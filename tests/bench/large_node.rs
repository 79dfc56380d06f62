//! The memory that each output takes on a node where thousands of containers delay one another.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use humantime::format_duration;
use pipe_tests::{Cgroup, Footprint, Load, Terminal, binary};
use procfs::process::Process;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::busy_node;
use crate::report::{MIB, report};
use crate::targets::Targets;

const CULPRITS_A_SECOND: usize = 5;
const TARGET_MIB: f64 = 200.0;

/// The JSON keeps every pair of victim and culprit, of which 2,500 containers have six million.
const JSON_TARGET_MIB: f64 = 300.0;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value_t = 2500)]
    containers: usize,

    /// The lengths of the recordings. An hour takes about 1.3 GiB of the temporary folder
    #[arg(long, default_value = "10m,1h", value_delimiter = ',')]
    #[arg(value_parser = humantime::parse_duration)]
    lengths: Vec<Duration>,

    /// How long to run `top` for, or 0s for not at all. It keeps at most 160 s
    #[arg(long, default_value = "3m", value_parser = humantime::parse_duration)]
    top: Duration,
}

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    let (containers, dir) = (arguments.containers, tempfile::tempdir()?);
    let (recording, file) = (dir.path().join("large.pipe"), dir.path().join("output"));
    println!("\n{containers} containers, each with {CULPRITS_A_SECOND} random culprits a second");
    println!("length  output       CPU  peak memory");
    for &length in &arguments.lengths {
        let out = BufWriter::new(File::create(&recording)?);
        busy_node::write(containers, CULPRITS_A_SECOND, length.as_secs(), out)?;
        let length = format_duration(length).to_string();
        for (format, output, target) in [
            ("table", &*file, TARGET_MIB),
            ("html", &*file, TARGET_MIB),
            ("json", Path::new("/dev/null"), JSON_TARGET_MIB),
        ] {
            let cost = report(&recording, format, output)?;
            let (cpu, peak) = (cost.cpu, cost.peak_mib);
            println!("{length:>6}  {format:<6} {cpu:7.1} s {peak:8.1} MiB");
            let what = format!("the memory of -o {format} for {length} of a large node");
            targets.at_most(&what, peak, target, " MiB");
        }
        let page = fs::metadata(&file)?.len() as f64 / MIB;
        println!("{length:>6}  the page takes {page:.1} MiB");
        let what = format!("the page's size for {length} of a large node");
        targets.at_most(&what, page, 10.0, " MiB");
    }
    if !arguments.top.is_zero() {
        top(containers, arguments.top, dir.path(), targets)?;
    }
    Ok(())
}

/// `top` cannot replay, so it watches real cgroups, which each wake ten times a second. It is paused
/// at the end, because it then holds a second copy of its history.
fn top(containers: usize, length: Duration, dir: &Path, targets: &mut Targets) -> Result<()> {
    // Each load holds a descriptor.
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors)?;
    let scratch = Cgroup::scratch();
    let (work, gap) = (Duration::from_micros(20), Duration::from_millis(100));
    let load = |n: u64| Load::bursty(n, work, gap).parked_in(&scratch.child(n.to_string()));
    let loads = Vec::from_iter((0..containers as u64).map(load));

    let pid_file = dir.join("pid");
    let terminal = Terminal::run(&format!(
        "echo $$ > '{}'; exec '{}' top",
        pid_file.display(),
        binary("pipe-agent").display()
    ));
    terminal.screen_with("slowed");
    loads.iter().for_each(Load::start);
    let pid: u32 = fs::read_to_string(pid_file)?.trim().parse()?;
    let peak = || -> Result<f64> {
        let status = Process::new(pid.cast_signed())?.status()?;
        let resident = status.vmhwm.context("top has ended")? as f64 / 1024.0;
        Ok(resident + Footprint::of(pid).maps)
    };
    for third in 1..=3 {
        sleep(length / 3);
        let so_far = format_duration(length / 3 * third).to_string();
        println!("{so_far:>6}  top {:21.1} MiB", peak()?);
    }
    terminal.press(&["p"]);
    terminal.screen_with("PAUSED");
    let peak = peak()?;
    println!("paused  top {peak:21.1} MiB, with its kernel maps");
    targets.at_most(
        "the memory of top on a large node",
        peak,
        TARGET_MIB,
        " MiB",
    );
    Ok(())
}
