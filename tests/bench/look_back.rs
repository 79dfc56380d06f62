//! How far the look-back reaches on a busy node, and what merging costs. The samples are fed in.
//!
//! It is the hard case: every container is throttled in every second, so no second is quiet, and
//! the culprits are drawn at random, so they hardly add up.

use std::fs::{self, File};
use std::io::{BufWriter, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use cpu_time::ThreadTime;
use humantime::format_duration;
use pipe_core::model::sample::Sample;
use pipe_core::recording::encoder::{NodeEncoder, end_frame};
use pipe_core::recording::frame::{Kind, file_header};
use pipe_core::recording::look_back::{LookBack, MAX_BYTES};
use pipe_core::recording::{Decoder, FrameCounts, Message, NodeIndex, Writer};
use pipe_tests::agent;
use serde_json::{Value, json};

use crate::busy_node;
use crate::report::MIB;
use crate::targets::Targets;

const CULPRITS_A_SECOND: usize = 12;
const HISTORY: Duration = Duration::from_hours(1);
const INCIDENT_SECONDS: u64 = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// Each is a number of containers, and the time to feed in
    #[arg(
        long,
        default_value = "250=1h,1000=15m,2500=15m",
        value_delimiter = ','
    )]
    #[arg(value_parser = parse_node)]
    nodes: Vec<(usize, Duration)>,
}

fn parse_node(text: &str) -> Result<(usize, Duration)> {
    let (containers, length) = text.split_once('=').unwrap_or((text, "1h"));
    Ok((containers.parse()?, humantime::parse_duration(length)?))
}

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    println!(
        "\nThe look-back of a busy node, with an incident of {INCIDENT_SECONDS} s after a sixth of the time"
    );
    println!(
        "containers   fed  held  peak MiB  single seconds  CPU to encode  to keep  longest pause"
    );
    for &(containers, length) in &arguments.nodes {
        measure(containers, length, targets)?;
    }
    Ok(())
}

fn measure(containers: usize, length: Duration, targets: &mut Targets) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let [calm, whole, merged] = ["calm", "whole", "merged"].map(|name| dir.path().join(name));
    let seconds = length.as_secs();
    let out = BufWriter::new(File::create(&calm)?);
    busy_node::write(containers, CULPRITS_A_SECOND, seconds, out)?;

    let mut writer = Writer::new(BufWriter::new(File::create(&whole)?))?;
    let (mut encoder, mut look_back) = (None, LookBack::new(HISTORY, MAX_BYTES));
    let (mut now, mut peak, mut incident) = (0, 0, Vec::new());
    let [mut encoding, mut keeping, mut pause] = [Duration::ZERO; 3];
    read(&calm, |mut message| {
        match (&mut message, &mut encoder) {
            (Message::Node(_, node), _) => {
                encoder = Some(NodeEncoder::new(NodeIndex(0), node.clone()))
            }
            (Message::Sample(_, sample), Some(encoder)) => {
                if (seconds / 6..seconds / 6 + INCIDENT_SECONDS).contains(&now) {
                    hold_up_one_container(sample);
                    incident.push(sample.clone());
                }
                now += 1;
                let started = ThreadTime::now();
                let frames = encoder.encode(sample)?;
                encoding += started.elapsed();
                let started = ThreadTime::now();
                look_back.push(sample, &frames);
                keeping += started.elapsed();
                pause = pause.max(started.elapsed());
                peak = peak.max(look_back.bytes());
            }
            _ => {}
        }
        Ok(writer.write(&message)?)
    })?;
    drop(writer.finish()?);

    let (excerpt, mut counts) = (look_back.last(length), FrameCounts::default());
    (excerpt.frames.iter()).for_each(|frame| counts.add(Kind::of(frame)));
    let frames = [
        vec![file_header()],
        excerpt.frames,
        vec![end_frame(&counts)?],
    ];
    fs::write(&merged, frames.concat().concat())?;
    let mut single = 0;
    read(&merged, |message| {
        if let Message::Sample(_, sample) = message {
            single += u32::from(sample.merged.is_none());
            incident.retain(|second| *second != sample);
        }
        Ok(())
    })?;

    let of_a_core = |time: Duration| 100.0 * time.div_duration_f64(length);
    let (fed, held) = (format_duration(length), format_duration(excerpt.duration));
    println!(
        "{containers:10} {:>5} {:>5} {:9.1} {single:15} {:13.2}% {:7.2}% {:11} ms",
        fed.to_string(),
        held.to_string(),
        peak as f64 / MIB,
        of_a_core(encoding),
        of_a_core(keeping),
        pause.as_millis(),
    );
    let of = |what: &str| format!("the look-back of {containers} containers {what}");
    targets.at_most(&of("in bytes"), peak as f64 / MIB, 16.0, " MiB");
    targets.holds(
        &of(&format!("reaches {fed}")),
        excerpt.duration == length.min(HISTORY),
    );
    targets.holds(&of("has an incident's seconds"), incident.is_empty());
    targets.holds(&of("has exact totals"), totals(&merged)? == totals(&whole)?);
    Ok(())
}

/// The first container waits twenty times 20 ms more, for one that it waited for anyway.
fn hold_up_one_container(sample: &mut Sample) {
    let (victim, each) = (&mut sample.activity[0], Duration::from_millis(20));
    for _ in 0..20 {
        victim.waits.record(each);
        (victim.waited.holders.last_mut().into_iter()).for_each(|(_, held)| *held += each);
    }
}

fn read(recording: &Path, mut take: impl FnMut(Message) -> Result<()>) -> Result<()> {
    let (mut file, mut decoder) = (File::open(recording)?, Decoder::default());
    let mut buffer = vec![0; 1 << 20];
    while let length @ 1.. = file.read(&mut buffer)? {
        decoder.push(&buffer[..length]);
        while let Some(message) = decoder.next_message()? {
            take(message)?;
        }
    }
    Ok(())
}

/// Of each row, as `report` gives them.
fn totals(recording: &Path) -> Result<Vec<Value>> {
    let run = agent(&["report", "-o=json", "--max-culprits=0"])
        .arg(recording)
        .output()?;
    ensure!(
        run.status.success() && run.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&run.stderr)
    );
    let report: Value = serde_json::from_slice(&run.stdout)?;
    let keys = [
        "name",
        "cpu_seconds",
        "wait",
        "throttle",
        "caused_wait_seconds",
    ];
    let rows = report["cgroups"].as_array().into_iter().flatten();
    let rows = Vec::from_iter(rows.map(|row| json!(keys.map(|key| &row[key]))));
    ensure!(!rows.is_empty(), "the report has no rows");
    Ok(rows)
}
