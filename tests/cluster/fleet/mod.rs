//! `kubectl pipe fleet`, `advise`, `rebalance` and `control`.

mod access;
mod acting;
mod advise;
mod control;
mod convergence;
mod faults;
mod guards;
mod history;
mod kubectl;
mod made_up_fleet;
mod replacements;
mod safety;
mod scheduling;
mod servers;
mod width;

use std::process::Command;

use anyhow::Result;
use pipe_tests::cluster::{Network, stdout};
use pipe_tests::{Background, binary};
use serde_json::Value;

/// `kubectl pipe`, which finds no cluster unless it is given one.
fn kubectl_pipe(network: &Network, arguments: &[&str]) -> Command {
    let mut command = network.command(binary("kubectl-pipe"));
    command
        .env("KUBECONFIG", "/dev/null")
        .env_remove("KUBERNETES_SERVICE_HOST")
        .args(arguments);
    command
}

fn json_of(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_str(&stdout(
        command.arg("--output=json"),
    )?)?)
}

fn number(value: &Value) -> f64 {
    (value.as_f64()).unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, message: &str) {
    let finished = Background::spawn(command).wait();
    assert_eq!(finished.status.code(), Some(status), "{finished:?}");
    assert!(finished.stderr.contains(message), "{finished:?}");
}

/// p95 − p5, by linear interpolation between ranks.
fn width(utilizations: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted = Vec::from_iter(utilizations);
    sorted.sort_by(f64::total_cmp);
    let percentile = |percent: usize| {
        let hundredths = percent * (sorted.len() - 1);
        let (rank, weight) = (hundredths / 100, (hundredths % 100) as f64 / 100.0);
        sorted[rank] * (1.0 - weight) + sorted[rank + 1] * weight
    };
    percentile(95) - percentile(5)
}
