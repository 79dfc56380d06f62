//! What `report -o html` costs for a long recording, and for one ten times as long.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pipe_tests::agent;
use procfs::process::Process;

use crate::busy_node;
use crate::targets::Targets;

const CULPRITS_A_SECOND: usize = 12;

pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value_t = 200)]
    containers: usize,

    /// The shorter recording. The longer takes about 1.6 GiB of the temporary folder at 1h
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
    length: Duration,
}

pub struct Cost {
    wall: f64,
    pub cpu: f64,
    pub peak_mib: f64,
}

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    let (containers, dir) = (arguments.containers, tempfile::tempdir()?);
    let (recording, page) = (dir.path().join("busy.pipe"), dir.path().join("busy.html"));
    println!(
        "report -o html of {containers} containers, each with 1,000 waits and 10 episodes a second"
    );
    println!("length  recording      wall       CPU  peak memory      page");

    let mut costs = Vec::new();
    for length in [arguments.length, arguments.length * 10] {
        let file = BufWriter::new(File::create(&recording)?);
        busy_node::write(containers, CULPRITS_A_SECOND, length.as_secs(), file)?;
        let cost = report(&recording, "html", &page)?;
        let mib = |path| fs::metadata(path).map(|file| file.len() as f64 / MIB);
        println!(
            "{:>6} {:6.0} MiB {:7.2} s {:7.2} s {:8.1} MiB {:5.1} MiB",
            humantime::format_duration(length).to_string(),
            mib(&recording)?,
            cost.wall,
            cost.cpu,
            cost.peak_mib,
            mib(&page)?,
        );
        let of = |figure: &str| format!("{figure} for {}", humantime::format_duration(length));
        targets.at_most(&of("a report's memory"), cost.peak_mib, 200.0, " MiB");
        targets.at_most(&of("the page's size"), mib(&page)?, 10.0, " MiB");
        costs.push(cost);
    }
    println!(
        "ten times the length: {:.1} times the CPU, {:.2} times the memory",
        costs[1].cpu / costs[0].cpu,
        costs[1].peak_mib / costs[0].peak_mib
    );
    let container_seconds = containers as u64 * arguments.length.as_secs() * 10;
    let bytes = fs::metadata(&recording)?.len() / container_seconds;
    println!("a busy container takes {bytes} bytes a second");
    Ok(())
}

pub fn report(recording: &Path, format: &str, output: &Path) -> Result<Cost> {
    let mut command = agent(&["report", "-o", format, "--output-file"]);
    let started = Instant::now();
    let mut child = command.args([output, recording]).spawn()?;
    let process = Process::new(child.id().cast_signed())?;

    // The kernel's high-water mark goes when the process ends, and its CPU time when it is reaped.
    let mut peak_kib = 0;
    while let Some(kib) = process.status()?.vmhwm {
        peak_kib = kib;
        std::thread::sleep(Duration::from_millis(2));
    }
    let (wall, stat) = (started.elapsed().as_secs_f64(), process.stat()?);
    ensure!(child.wait()?.success(), "report failed");
    Ok(Cost {
        wall,
        cpu: (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64,
        peak_mib: peak_kib as f64 / 1024.0,
    })
}
