//! How long `kubectl pipe rebalance` takes to plan for a very large cluster, and in how much memory.
//! Two small servers stand in for the API server and Prometheus.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pipe_tests::{Background, Stub};
use procfs::process::Process;
use serde_json::{Value, json};

use crate::large_cluster::{CORES, PODS_PER_NODE, api_server, namespace_of, plugin, workloads};
use crate::targets::Targets;

#[derive(clap::Args)]
pub struct Arguments {
    /// The number of nodes, each with ten pods
    #[arg(long, default_value_t = 8000)]
    nodes: usize,
    /// The caps on moves to plan with
    #[arg(long, value_delimiter = ',', default_value = "50,100000")]
    max_moves: Vec<usize>,
}

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    let nodes = arguments.nodes;
    let (api, bytes) = api_server(nodes, |_| None);
    let (prometheus, dir) = (prometheus(nodes), tempfile::tempdir()?);
    std::fs::write(dir.path().join("kubeconfig"), api.kubeconfig())?;
    let (pods, megabytes) = (nodes * PODS_PER_NODE, bytes >> 20);
    println!("rebalance: {nodes} nodes and {pods} pods, in {megabytes} MiB of JSON");

    for cap in &arguments.max_moves {
        let mut command = plugin();
        command
            .current_dir(&dir)
            .args(["rebalance", "--kubeconfig=kubeconfig", "--output=json"])
            .args(["--prometheus", &prometheus.url()])
            .arg(format!("--max-moves={cap}"));
        let (started, run) = (Instant::now(), Background::spawn(&mut command));
        let (process, mut peak_kib) = (Process::new(run.pid().cast_signed())?, 0);
        // A process that has ended has no memory to tell of.
        while let Some(kib) = process.status()?.vmhwm {
            peak_kib = kib;
            std::thread::sleep(Duration::from_millis(5));
        }
        let (seconds, finished) = (started.elapsed().as_secs_f64(), run.wait());
        ensure!(finished.status.success(), "{}", finished.stderr);
        let plan: Value = serde_json::from_str(&finished.stdout)?;
        let moves = plan["moves"].as_array().context("no moves")?.len();
        ensure!(moves > 0, "the plan is empty");
        let [before, after] = ["width_points", "predicted_width_points"]
            .map(|field| plan[field].as_f64().unwrap_or(f64::NAN));
        println!(
            "  --max-moves {cap}: {moves} moves, width {before:.1} to {after:.1}, in {seconds:.1} s \
             and {} MiB",
            peak_kib >> 10
        );
        let of = |figure: &str| format!("the {figure} of a plan with --max-moves {cap}");
        targets.at_most(&of("time"), seconds, 10.0, " s");
        targets.at_most(&of("memory"), peak_kib as f64 / 1024.0, 1024.0, " MiB");
    }
    Ok(())
}

/// Tells the queries apart by the metrics and functions that they name.
fn prometheus(nodes: usize) -> Stub {
    let mut random = fastrand::Rng::with_seed(7);
    let (mut pods, mut idle, mut total) = (Vec::new(), Vec::new(), Vec::new());
    let sample =
        |labels: Value, value: f64| json!({"metric": labels, "value": [0, value.to_string()]});
    for at in 0..nodes {
        let (node, typical) = (format!("node-{at}"), 0.65 + 0.75 * random.f64());
        let mut busy = 0.0;
        for pod in at * PODS_PER_NODE..(at + 1) * PODS_PER_NODE {
            let cores = typical * (0.6 + 0.8 * random.f64());
            let namespace = namespace_of(pod % workloads(nodes));
            let labels = json!({"node": node, "namespace": namespace, "pod": format!("pod-{pod}")});
            pods.push(sample(labels, cores));
            busy += cores;
        }
        idle.push(sample(json!({"node": node}), (CORES - busy).max(0.0)));
        total.push(sample(json!({"node": node}), CORES));
    }
    let answer =
        |result: &[Value]| json!({"status": "success", "data": {"result": result}}).to_string();
    let answers = [
        ("topk", answer(&[])),
        ("count_over_time", answer(&[])),
        ("unless", answer(&pods)),
        ("pipe_container_info", answer(&[])),
        ("pipe_caused_wait", answer(&pods[..pods.len() / 10])),
        ("idle", answer(&idle)),
        ("", answer(&total)),
    ];
    Stub::start(move |request| {
        let found = answers
            .iter()
            .find(|(word, _)| request.target.contains(word));
        (200, found.expect("the last matches all").1.clone())
    })
}
