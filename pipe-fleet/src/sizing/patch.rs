//! The steps as strategic merge patches: for `kubectl patch`, or for Kustomize.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use pipe_view::text::printable;
use serde_json::{Value, json};

use super::advice::Advice;
use super::words::sentence;
use crate::cluster::model::{Allowance, Container, Controller, Role, WorkloadId};

type Controllers = HashMap<WorkloadId, Controller>;

/// A shell script with one `kubectl patch` for each workload. `flags` say which cluster.
pub fn script(
    advice: &[Advice],
    controllers: &Controllers,
    flags: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    comments(advice, out)?;
    for (workload, patch) in patches(advice, controllers) {
        let target = format!("{}/{}", workload.kind, workload.name);
        let words = ["kubectl", "patch", &target, "-n", &workload.namespace].into_iter();
        let words = words.chain(flags.iter().map(String::as_str));
        let line = shell_words::join(words.chain(["--patch", &patch.to_string()]));
        writeln!(out, "{line}")?;
    }
    Ok(())
}

/// One YAML document for each workload.
pub fn yaml(advice: &[Advice], controllers: &Controllers, out: &mut dyn Write) -> io::Result<()> {
    comments(advice, out)?;
    for (workload, mut patch) in patches(advice, controllers) {
        let (version, kind) = workload.api_kind();
        (patch["apiVersion"], patch["kind"]) = (json!(version), json!(kind));
        patch["metadata"] = json!({"namespace": workload.namespace, "name": workload.name});
        let text = serde_saphyr::to_string(&patch).map_err(io::Error::other)?;
        write!(out, "---\n{text}")?;
    }
    Ok(())
}

fn comments(advice: &[Advice], out: &mut dyn Write) -> io::Result<()> {
    for each in advice {
        for note in &each.notes {
            let (workload, name) = (&each.workload, &each.container.name);
            let comment = format!("{workload} {name}: {}", sentence(note));
            writeln!(out, "# {}", printable(&comment))?;
        }
    }
    Ok(())
}

fn patches<'a>(
    advice: &'a [Advice],
    controllers: &Controllers,
) -> impl Iterator<Item = (&'a WorkloadId, Value)> {
    let mut all: BTreeMap<_, HashMap<_, _>> = BTreeMap::new();
    for (each, step) in advice.iter().filter_map(|it| Some((it, it.step?))) {
        let steps = all.entry(&each.workload).or_default();
        steps.insert(&each.container.name, step);
    }
    all.into_iter().map(|(workload, steps)| {
        let mut spec = json!({});
        for (list, is_main) in [("initContainers", false), ("containers", true)] {
            // A patch puts the containers that it names first, so it names them all, in order.
            let all = controllers[workload].template.containers.iter();
            let all = all.filter(|it| (it.role == Role::Main) == is_main);
            if all.clone().any(|it| steps.contains_key(&it.name)) {
                spec[list] = all.map(|it| entry(it, steps.get(&it.name))).collect();
            }
        }
        let patch = json!({"spec": {"template": {"spec": spec}}});
        match workload.kind.as_str() {
            "cronjob" => (workload, json!({"spec": {"jobTemplate": patch}})),
            _ => (workload, patch),
        }
    })
}

fn entry(container: &Container, step: Option<&Allowance>) -> Value {
    let (mut entry, step) = (json!({"name": container.name}), step.copied());
    let Allowance { request, limit } = step.unwrap_or_default();
    for (field, amount) in [("requests", request), ("limits", limit)] {
        if let Some(millicores) = amount {
            entry["resources"][field] = json!({"cpu": format!("{millicores}m")});
        }
    }
    entry
}
