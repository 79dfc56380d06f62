//! An action as the command that the cgroup's owner would give.

use pipe_core::model::action::{Action, Change, Edit, Editor};
use pipe_core::model::identity::PodName;
use pipe_core::model::node::Node;
use serde_json::{Map, json};

use super::cpu_list;
use super::writes::write;

/// One line for a shell. `None` where an owner has no such setting.
pub fn command(action: &Action, node: &Node) -> Option<String> {
    // Without its name, kubectl cannot reach a pod, and the kubelet does nothing in turn.
    let is_unnamed =
        |edit: &Edit| edit.subject.awaits_name() && edit.editor() == Editor::Kubernetes;
    if action.has_command() && action.edits.iter().any(is_unnamed) {
        return as_writes(action, node);
    }
    let by_hand: Vec<_> = action.edits.iter().filter(|edit| !edit.follows).collect();
    let by_owner = by_hand.chunk_by(|a, b| a.cgroup == b.cgroup && a.editor() == b.editor());
    join(by_owner.map(|edits| match edits[0].editor() {
        Editor::Kubernetes => kubectl(edits[0].subject.pod_name()?, edits),
        Editor::Systemd { unit } => {
            let properties = edits.iter().map(|edit| property(edit, node));
            match properties.collect::<Option<Vec<_>>>() {
                Some(properties) => line(["systemctl", "set-property", "--", unit], properties),
                None => join(edits.iter().map(|edit| in_shell(edit, node))),
            }
        }
        Editor::Runtime { name, container_id } => {
            let flags = edits.iter().map(|edit| runtime_flag(edit, node));
            let id = Some(format!("{container_id:.12}"));
            match flags.chain([id]).collect() {
                Some(flags) => line([name, "update"], flags),
                None => join(edits.iter().map(|edit| in_shell(edit, node))),
            }
        }
        Editor::Shell => join(edits.iter().map(|edit| in_shell(edit, node))),
        Editor::Nobody => None,
    }))
}

/// One line for a root shell on the node, which goes behind the owner's back.
pub fn as_writes(action: &Action, node: &Node) -> Option<String> {
    join(action.edits.iter().map(|edit| in_shell(edit, node)))
}

/// On the workload, so that the change outlasts a rollout. Any other pod is resized in place.
fn kubectl(name: &PodName, edits: &[&Edit]) -> Option<String> {
    if edits[0].set_by.is_some() {
        return None;
    }
    let container = name.container.as_deref()?;
    let settings = edits.iter().copied().filter_map(resource);
    let namespace = &*name.namespace;
    if let Some(workload) = name.rolled_out_by() {
        let workload = format!("{}/{}", workload.kind, workload.name);
        let words = [
            "kubectl",
            "set",
            "resources",
            &workload,
            "-n",
            namespace,
            "-c",
            container,
        ];
        return line(
            words,
            settings
                .map(|(field, cpu)| format!("--{field}=cpu={cpu}"))
                .collect(),
        );
    }
    let resources: Map<_, _> = settings
        .map(|(field, cpu)| (field.into(), json!({"cpu": cpu})))
        .collect();
    let patch = json!({"spec": {"containers": [{"name": container, "resources": resources}]}});
    let words = [
        "kubectl",
        "patch",
        "pod",
        &name.pod,
        "-n",
        namespace,
        "--subresource=resize",
        "-p",
    ];
    line(words, vec![patch.to_string()])
}

/// The field of a container's `resources` that an edit sets, and its CPU quantity.
pub fn resource(edit: &Edit) -> Option<(&'static str, String)> {
    let (field, cores) = match edit.change {
        Change::Limit(limit) => ("limits", limit.cores()),
        Change::Weight { request, .. } => ("requests", request?.1),
        _ => return None,
    };
    Some((field, format!("{:.0}m", cores * 1000.0)))
}

/// `None` for what systemd sets only on cgroup v2.
fn property(edit: &Edit, node: &Node) -> Option<String> {
    Some(match (&edit.change, node.cgroup_version) {
        (Change::Limit(limit), _) => {
            format!("CPUQuota={:.0}%", (limit.cores() * 100.0 - 1e-6).ceil())
        }
        (Change::Weight { to, .. }, 1) => format!("CPUShares={to}"),
        (Change::Weight { to, .. }, _) => format!("CPUWeight={to}"),
        (Change::Idle, 2) => "CPUWeight=idle".to_owned(),
        (Change::Cpuset(cpus), 2) => format!("AllowedCPUs={}", cpu_list(cpus)),
        _ => return None,
    })
}

/// `None` for a weight on cgroup v2, which each version of a runtime works out differently.
fn runtime_flag(edit: &Edit, node: &Node) -> Option<String> {
    Some(match &edit.change {
        // `--cpus` also sets the period to its default.
        Change::Limit(limit) if limit.period.as_millis() == 100 => {
            format!("--cpus={}", limit.quota.as_micros() as f64 / 1e5)
        }
        Change::Limit(limit) => format!("--cpu-quota={}", limit.quota.as_micros()),
        &Change::Weight { to, .. } if node.cgroup_version == 1 => format!("--cpu-shares={to}"),
        Change::Cpuset(cpus) => format!("--cpuset-cpus={}", cpu_list(cpus)),
        _ => return None,
    })
}

fn in_shell(edit: &Edit, node: &Node) -> Option<String> {
    match &edit.change {
        Change::Affinity { process_id, cpus } => Some(format!(
            "taskset --all-tasks --cpu-list --pid {} {process_id}",
            cpu_list(cpus)
        )),
        Change::Policy { process_id } => {
            Some(format!("chrt --all-tasks --other --pid 0 {process_id}"))
        }
        _ => {
            let write = write(edit, node)?;
            Some(format!(
                "echo {} > {}",
                quote(&write.value),
                quote(&write.path(node))
            ))
        }
    }
}

fn line<const N: usize>(fixed: [&str; N], more: Vec<String>) -> Option<String> {
    let words = fixed.into_iter().chain(more.iter().map(String::as_str));
    Some(words.map(quote).collect::<Vec<_>>().join(" "))
}

fn join(commands: impl Iterator<Item = Option<String>>) -> Option<String> {
    Some(commands.collect::<Option<Vec<_>>>()?.join(" && "))
}

/// Names come from whoever made the cgroup, and must reach the command as text.
fn quote(word: &str) -> String {
    shell_escape::unix::escape(word.into()).into_owned()
}
