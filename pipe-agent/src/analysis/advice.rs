//! One sentence for each row: what to change, and to what.

use super::verdict::{Harm, harm, verdict};
use super::what_if::{advised_limit, cpus_stopped_at_once};
use crate::model::cause::{Cause, ratio};
use crate::model::report::{AdvisedLimit, Verdict};
use crate::model::snapshot::{Row, Snapshot, Usage};
use crate::output::text::{cores, duration, percent};

/// A container that uses exactly its request measures a little over it half of the time.
const REQUEST_TOLERANCE: f64 = 1.05;

pub fn advice(row: &Row, node: &Snapshot) -> String {
    let Some(harm) = harm(row) else {
        return match verdict(row) {
            Verdict::Unknown => "It hardly ran; profile for longer, or while it has work.",
            _ => "It waited too little for a CPU to be slowed by it; look elsewhere.",
        }
        .to_owned();
    };
    if row.container.is_other() {
        return "These cgroups were past the limit on their number or gone before they could be \
                identified; raise --max-cgroups if the node has more than that."
            .to_owned();
    }
    let advice = match harm.usage.waited.largest() {
        Cause::Throttled => throttled(row),
        Cause::Own if row.container.cgroup == "/" => "Kernel threads and processes in no other \
            cgroup queued behind one another; put a load in a cgroup of its own to see it apart"
            .to_owned(),
        Cause::Own => own(&harm.usage),
        Cause::Neighbor => neighbor(row, &harm, node),
        Cause::Wakeup => "It waited for idle CPUs to wake up; check the node for deep idle states \
                          and, in a virtual machine, for steal time"
            .to_owned(),
    };
    match harm.spike_ended_at {
        None => format!("{advice}."),
        Some(end) => {
            let end = humantime::format_rfc3339_seconds(end);
            format!("{advice} (in a spike, at its worst just before {end}).")
        }
    }
}

fn throttled(row: &Row) -> String {
    let limit = match &row.container.limit {
        Some(limit) if limit.set_on == row.container.cgroup => {
            format!("Its limit of {}", in_cores(limit.cores()))
        }
        Some(limit) => format!(
            "The limit of {} on {}",
            in_cores(limit.cores()),
            limit.set_on
        ),
        None => "A limit that is now gone, or set on a cgroup inside it,".to_owned(),
    };
    let longest = if row.episodes.count > 0 {
        row.episodes.max
    } else {
        row.waits.max
    };
    let froze = format!("{limit} froze it for up to {} at a time", duration(longest));
    let Some(present) = row.container.limit_cores() else {
        return format!("{froze}; raise or remove that limit if it is still there");
    };

    let cpus = cpus_stopped_at_once(row).round();
    let raise = match advised_limit(row) {
        AdvisedLimit::Cores(enough) if enough > present => {
            format!("raise the limit to {}", in_cores(enough))
        }
        _ if cpus > present => format!(
            "raise the limit: it hid the demand, which may be as high as {}",
            in_cores(cpus)
        ),
        _ => "raise or remove the limit, which hid the demand".to_owned(),
    };
    let threads = ratio(row.usage.waited[Cause::Throttled], row.throttled_wall).round();
    if threads >= 2.0 * present.ceil() {
        format!(
            "{froze}; fewer threads ({} instead of about {threads}) would shorten the freezes, \
             but only more CPU adds throughput, so {raise}",
            present.ceil()
        )
    } else {
        format!("{froze}; {raise}")
    }
}

fn own(usage: &Usage) -> String {
    let per_cpu = ratio(usage.cpu + usage.waited[Cause::Own], usage.cpu);
    let crowd = if per_cpu >= 1.05 {
        format!(", {per_cpu:.1} to a CPU")
    } else {
        String::new()
    };
    format!(
        "Its own threads queued behind one another{crowd}; run fewer threads, or let it use more CPUs"
    )
}

fn neighbor(row: &Row, harm: &Harm, node: &Snapshot) -> String {
    let raise = raise_claim(row, &harm.usage);
    let Some(top) = &harm.top_culprit else {
        return format!("Neighbors held its CPUs; {raise}");
    };
    let name = match top.container.cgroup.as_str() {
        "/" => "The root cgroup (kernel threads and processes in no other)".to_owned(),
        _ if top.container.is_other() => "Unidentified cgroups".to_owned(),
        _ => top.container.label(),
    };
    let share = percent(ratio(top.held, harm.usage.waited[Cause::Neighbor]));
    let blame = format!("{name} caused {share} of its waiting for neighbors");
    let used = node.row(top.id).map_or(0.0, |row| row.sustained_cores);
    match top.container.request_cores() {
        Some(request) if used <= request * REQUEST_TOLERANCE => format!(
            "{blame} but stayed within its own request of {}, so it is not at fault; {raise}",
            in_cores(request)
        ),
        Some(request) => format!(
            "{blame}, using {} on a request of {}; make that request match its use, or limit or \
             move it",
            in_cores(used),
            cores(request)
        ),
        None => format!("{blame}; limit or move that load, or {raise}"),
    }
}

/// CPU is shared out in proportion to requests, so the request grows by what was lost, at most
/// twofold in one step.
fn raise_claim(row: &Row, usage: &Usage) -> String {
    if row.container.pod().is_none() {
        return "raise this cgroup's CPU weight".to_owned();
    }
    let base = (row.container.request_cores().unwrap_or(0.0)).max(usage.cores());
    let growth = 1.0 / (1.0 - usage.wait_ratio()).max(0.5);
    let request = ((base * growth * 20.0).ceil() / 20.0).max(0.05);
    match row.container.limit_cores() {
        Some(limit) if request > limit => format!(
            "raise this container's request and limit to {}",
            in_cores(request)
        ),
        _ => format!("raise this container's request to {}", in_cores(request)),
    }
}

fn in_cores(amount: f64) -> String {
    match cores(amount).as_str() {
        "1" => "1 core".to_owned(),
        amount => format!("{amount} cores"),
    }
}
