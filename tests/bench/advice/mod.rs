//! What Pipe's first action does for the clients of real servers.

mod client;
mod programs;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pipe_tests::{Action, Cgroup, Load, Profile};

use self::programs::{SERVER_CPU, Server};
use crate::targets::Targets;

const WARM_UP: Duration = Duration::from_secs(4);

/// A limit this far above a server's average use binds in its busier periods.
const HEADROOM: f64 = 1.3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Of each of a case's three runs: unharmed, harmed, and after the action
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,

    /// Keep each run's recording in this folder
    #[arg(long)]
    keep: Option<PathBuf>,
}

enum Harm {
    Limit,
    /// Four processes at a time on the server's CPU, as of a parallel build, with eight times its weight.
    BatchJob,
}

/// One run of a server.
struct Reading {
    clients_p99_ms: f64,
    stall_p99_ms: f64,
    cores: f64,
    verdict: String,
    actions: Vec<Action>,
}

type Start = fn(&Cgroup) -> Result<Server>;

const CASES: [(&str, Start, Harm); 4] = [
    ("Redis", Server::redis, Harm::Limit),
    ("nginx", Server::nginx, Harm::Limit),
    ("Node", Server::node, Harm::Limit),
    ("Redis", Server::redis, Harm::BatchJob),
];

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    println!(
        "{:34} clients' p99   stall p99  verdict",
        "advice on real servers"
    );
    for (name, start, harm) in CASES {
        if let Err(error) = case(name, start, &harm, arguments, targets) {
            targets.not_measured(name, &error);
        }
    }
    Ok(())
}

fn case(
    name: &str,
    start: Start,
    harm: &Harm,
    arguments: &Arguments,
    targets: &mut Targets,
) -> Result<()> {
    let stage = Cgroup::scratch().with_weight(1000);
    let cgroup = stage.child("server");
    let server = start(&cgroup)?;
    server.load_for(WARM_UP)?;
    let measure = |step: &str| read(&server, &cgroup, &format!("{name} {step}"), arguments);

    let alone = measure("alone")?;
    let (_batch_job, step, verdict) = match harm {
        Harm::Limit => {
            let limit = (alone.cores * HEADROOM * 100.0).ceil() / 100.0;
            cgroup.set_limit(limit);
            (None, format!("under a limit of {limit}"), "throttled")
        }
        Harm::BatchJob => {
            let job = Load::short_lived(Duration::from_millis(200)).threads(4);
            let job = job
                .on_cpus(&[SERVER_CPU])
                .started_in(&stage.child("build").with_weight(800));
            (Some(job), "beside a batch job".to_owned(), "neighbor")
        }
    };
    let before = measure(&step)?;
    let action = before.actions.first().context("Pipe advised nothing")?;
    println!("  {}", action.summary.replace(&stage.path(), ""));
    ensure!(!action.writes.is_empty(), "the first action has no writes");
    action.take(&stage)?;
    let after = measure(&format!("after the action {}", action.kind))?;

    let about = |what: &str| format!("{name} {step}: {what}");
    let offers = |kind: &str| before.actions.iter().any(|action| action.kind == kind);
    // No action can take away the latency that the server has when it is alone.
    let added = |run: &Reading| (run.clients_p99_ms - alone.clients_p99_ms).max(0.0);
    let left = added(&after) / added(&before);
    targets.at_most(
        &about("the share of the added p99 that is left"),
        left,
        0.5,
        "",
    );
    let verdicts = [&alone, &before, &after].map(|run| &*run.verdict);
    let follows = verdicts == ["healthy", verdict, "healthy"];
    targets.holds(&about("the verdict comes and goes with the harm"), follows);
    targets.holds(&about("fewer threads are not advised"), !offers("threads"));
    if matches!(harm, Harm::BatchJob) {
        targets.holds(&about("cpu.idle is among the actions"), offers("idle"));
    }
    Ok(())
}

/// Profiles the server under its traffic, and prints a line.
fn read(server: &Server, cgroup: &Cgroup, title: &str, arguments: &Arguments) -> Result<Reading> {
    let file = format!("{}.pipe", title.replace(' ', "-"));
    let record =
        (arguments.keep.as_ref()).map(|dir| format!("--record={}", dir.join(file).display()));
    let profile = Profile::start(record.as_deref().as_slice());
    let latencies = server.load_for(arguments.duration)?;
    let report = profile.finish();

    let row = report.row(cgroup);
    let p99 = latencies.quantile(0.99).context("the run was too short")?;
    let reading = Reading {
        clients_p99_ms: p99.as_secs_f64() * 1e3,
        stall_p99_ms: row.number("stall.p99_seconds") * 1e3,
        cores: row.number("cpu_seconds") / arguments.duration.as_secs_f64(),
        verdict: row.text("verdict").to_owned(),
        actions: row.actions(),
    };
    println!(
        "{title:34} {:9.1} ms {:8.1} ms  {}",
        reading.clients_p99_ms, reading.stall_p99_ms, reading.verdict
    );
    Ok(reading)
}
