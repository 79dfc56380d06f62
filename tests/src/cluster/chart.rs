//! The Helm chart, as the release `pipe` in the namespace `pipe`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{ControlPlane, deploy, stdout};

/// `values` are as for `--set`.
pub fn install(plane: &ControlPlane, values: &[&str]) -> Result<()> {
    let mut helm = plane.command("helm");
    stdout(release(&mut helm, "install", values).arg("--create-namespace")).map(drop)
}

pub fn render(values: &[&str]) -> Result<String> {
    stdout(release(&mut Command::new("helm"), "template", values).env("KUBECONFIG", "/dev/null"))
}

/// The objects of this kind.
pub fn objects(kind: &str, values: &[&str]) -> Result<Vec<Value>> {
    let mut all: Vec<Value> = serde_saphyr::from_multiple(&render(values)?)?;
    all.retain(|object| object["kind"] == kind);
    Ok(all)
}

/// The files in one of the chart's folders, such as `rules`.
pub fn files(folder: &str) -> Result<Vec<PathBuf>> {
    let entries = deploy("chart").join(folder).read_dir()?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// The scrape job that the Prometheus operator makes of the chart's PodMonitor.
pub fn scrape_config(plane: &ControlPlane) -> Result<Value> {
    let monitor = objects("PodMonitor", &["podMonitor.enabled=true"])?;
    let spec = &monitor.first().context("no PodMonitor")?["spec"];
    let endpoint = &spec["podMetricsEndpoints"][0];
    let meta = |name: &str| {
        [format!(
            "__meta_kubernetes_{}",
            name.replace(['.', '/'], "_")
        )]
    };
    let keep =
        |name: &str, value| json!({"action": "keep", "source_labels": meta(name), "regex": value});
    let copy = |name, label| json!({"source_labels": meta(name), "target_label": label});

    let selector = spec["selector"]["matchLabels"].as_object();
    let mut steps: Vec<_> = (selector.into_iter().flatten())
        .map(|(label, value)| keep(&format!("pod_label_{label}"), value))
        .collect();
    steps.extend([
        keep("pod_container_port_name", &endpoint["port"]),
        copy("namespace", "namespace"),
        copy("pod_name", "pod"),
        copy("pod_container_name", "container"),
        json!({"target_label": "endpoint", "replacement": endpoint["port"]}),
    ]);
    let own_steps = (endpoint["relabelings"].to_string())
        .replace("sourceLabels", "source_labels")
        .replace("targetLabel", "target_label");
    steps.extend(serde_json::from_str::<Vec<Value>>(&own_steps)?);
    Ok(json!({
        "job_name": "podMonitor/pipe/pipe/0",
        "honor_labels": endpoint["honorLabels"],
        "scrape_classic_histograms": spec["scrapeClassicHistograms"],
        "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": plane.kubeconfig()}],
        "relabel_configs": steps,
    }))
}

fn release<'a>(helm: &'a mut Command, action: &str, values: &[&str]) -> &'a mut Command {
    helm.args([action, "pipe", "--namespace=pipe"])
        .arg(deploy("chart"))
        .args(values.iter().map(|value| format!("--set={value}")))
}
