//! An action in words, and what to expect of it.

use pipe_core::model::action::{Action, Change, Edit, Editor, SetBy};
use pipe_core::model::identity::Qos;
use pipe_core::model::report::Finding;

use super::command::resource;
use super::{in_cores, named_cpus};
use crate::text::{cores, duration, percent};

pub fn summary(action: &Action, finding: &Finding) -> String {
    // The row's own settings are named first, though their ancestors' are written first.
    let by_hand = action.edits.iter().rev().filter(|edit| !edit.follows);
    let clauses: Vec<_> = by_hand.map(|edit| clause(edit, finding)).collect();
    let mut words = clauses.join(", and ") + ".";
    words[..1].make_ascii_uppercase();
    if action.is_guess {
        words += " The limit hid how much it wants, so profile again afterwards.";
    }
    if action.expected.is_none() {
        words += " The run cannot tell the gain, since interrupts may follow it.";
    }
    let unsettable = |edit: &&Edit| edit.is_cgroup_write() && edit.editor() == Editor::Nobody;
    if let Some(edit) = action
        .edits
        .iter()
        .filter(|it| !it.follows)
        .find(unsettable)
    {
        words += why_no_command(edit);
    }
    words + &where_to_set(action).unwrap_or_default()
}

/// For a container whose resources kubectl cannot set.
fn where_to_set(action: &Action) -> Option<String> {
    let edits = action.edits.iter();
    let edits = edits.filter(|it| !it.follows && it.editor() == Editor::Kubernetes);
    let first = edits.clone().find(|it| it.set_by.is_some())?;
    let annotations = |limit: &str, request: &str| {
        let settings = edits
            .filter(|it| it.cgroup == first.cgroup)
            .filter_map(resource);
        let pairs = settings.map(|(field, cpu)| match field {
            "limits" => format!("{limit}={cpu}"),
            _ => format!("{request}={cpu}"),
        });
        pairs.collect::<Vec<_>>().join(" and ")
    };
    let words = match first.set_by? {
        SetBy::Istio => format!(
            " Istio injects the proxy, so annotate the pod template with {}. That drops the \
             proxy's default resources, so annotate its other requests and limits too.",
            annotations(
                "sidecar.istio.io/proxyCPULimit",
                "sidecar.istio.io/proxyCPU"
            )
        ),
        SetBy::Linkerd => format!(
            " Linkerd injects the proxy, so annotate the pod template with {}.",
            annotations(
                "config.linkerd.io/proxy-cpu-limit",
                "config.linkerd.io/proxy-cpu-request"
            )
        ),
        SetBy::StaticManifest => " A static pod is changed in its manifest on the node.".to_owned(),
    };
    Some(words + " A plain write lasts only until the kubelet undoes it.")
}

/// `Expect a stall of 3.0ms (now 68ms) and a wait ratio of 4% (now 70%). …`
pub fn expectation(action: &Action, finding: &Finding) -> Option<String> {
    let (expected, row) = (action.expected?, &finding.row);
    let lead = match action.is_guess {
        true => "At a guess,",
        false => "Expect",
    };
    // The stall is of the whole run, in which a spike does not show.
    let stall = match finding.advice.spike_ended_at {
        Some(_) => String::new(),
        None => format!(
            " a stall of {} (now {}) and",
            duration(expected.stall_p99),
            duration(row.stall.p99)
        ),
    };
    let (when, now) = match action.worst_wait_ratio {
        Some(worst) => (" in its worst seconds", worst),
        None => ("", row.usage.wait_ratio()),
    };
    let mut words = format!(
        "{lead}{stall} a wait ratio of {}{when} (now {}).",
        percent(expected.wait_ratio),
        percent(now),
    );
    if let Some((low, high)) = action.wait_ratio_range {
        words += &format!(" It could be from {} to {}.", percent(low), percent(high));
    }
    let costs = action.costs.iter();
    for cost in costs
        .filter(|it| it.expected_wait_ratio > it.wait_ratio)
        .take(2)
    {
        words += &format!(
            " That of {} rises from {} to {}.",
            cost.container.label(),
            percent(cost.wait_ratio),
            percent(cost.expected_wait_ratio)
        );
    }
    Some(words)
}

fn clause(edit: &Edit, finding: &Finding) -> String {
    let is_own = edit.cgroup == finding.row.container.cgroup;
    let name = match edit.cgroup == edit.subject.cgroup {
        true => edit.subject.label_in_prose(),
        false => edit.cgroup.clone(),
    };
    let (it, of) = match is_own {
        true => ("it".to_owned(), String::new()),
        false => (name.clone(), format!(" of {name}")),
    };
    let verb = |is_higher| if is_higher { "raise" } else { "lower" };
    match &edit.change {
        Change::Limit(limit) => {
            let to = limit.cores();
            match limit.from {
                None => format!("limit {it} to {}", in_cores(to)),
                Some(from) => {
                    let (verb, from) = (verb(to > from), cores(from));
                    format!("{verb} the limit{of} from {from} to {}", in_cores(to))
                }
            }
        }
        Change::Burst(burst) => format!("give the limit{of} a burst of {}", duration(*burst)),
        &Change::Weight {
            request: Some((from, to)),
            ..
        } => {
            let (verb, from) = (verb(to > from), cores(from));
            format!("{verb} the request{of} from {from} to {}", in_cores(to))
        }
        Change::Weight { from, to, .. } => {
            format!("{} the CPU weight{of} from {from} to {to}", verb(to > from))
        }
        Change::Idle if edit.cgroup != edit.subject.cgroup => format!(
            "set cpu.idle on {it}, so that all in it, now and later, runs only on spare CPU time"
        ),
        Change::Idle => format!("set cpu.idle on {it}, so that it runs only on spare CPU time"),
        Change::Cpuset(cpus) => format!("change the cpuset{of} to {}", named_cpus(cpus)),
        Change::Affinity { process_id, cpus } => {
            let cpus = named_cpus(cpus);
            format!("let its process {process_id}, like any other that is busy, run on {cpus}")
        }
        Change::Policy { process_id } => format!(
            "change process {process_id} in {name}, like any other there, from a real-time policy \
             to the normal one"
        ),
        Change::Threads { from, to } => format!(
            "run fewer threads ({to} instead of about {from}), in the program's own settings; \
             that shortens its stalls, but only more CPU adds throughput"
        ),
        Change::Move => format!("move {it} to another node"),
    }
}

fn why_no_command(edit: &Edit) -> &'static str {
    match edit.subject.pod() {
        Some(pod) if pod.qos == Qos::BestEffort && edit.change != Change::Idle => {
            " Kubernetes has no such setting for a BestEffort pod: a request or a limit would make \
             it Burstable."
        }
        Some(_) => {
            " Kubernetes has no setting for this, so the write lasts only until the kubelet \
            undoes it or the pod is replaced."
        }
        None => " Its owner has no setting for this, so the write lasts only until it restarts.",
    }
}
