//! The sentences that the table, the page and `top` share, apart from the advice.

use std::time::Duration;

use pipe_core::model::cause::Cause;
use pipe_core::model::comparison::{Compared, Load, Outcome};
use pipe_core::model::focus::Selection;
use pipe_core::model::incident::Incident;
use pipe_core::model::range::Interval;
use pipe_core::model::report::{Finding, Verdict};
use pipe_core::model::sample::Loss;

use crate::advice;
use crate::contents::{Contents, Line};
use crate::text::{counted, duration, percent, printable, timestamp};

const NAMES_SHOWN: usize = 3;

pub fn headline(contents: &Contents) -> String {
    let count = |holds: fn(&Line) -> bool| contents.lines().filter(holds).count();
    let (all, harmed) = (count(|_| true), count(|it| it.finding.verdict.is_harm()));
    let briefly = count(|it| it.has_suffered()) - harmed;
    let were = |count| match (count, all) {
        (1, 1) => "This container was".to_owned(),
        (1, _) => format!("1 of {all} containers was"),
        _ => format!("{count} of {all} containers were"),
    };
    match (harmed, briefly) {
        _ if all == 0 => "Nothing that matches ran or waited".into(),
        (0, 0) if count(|it| it.finding.verdict != Verdict::Unknown) == 0 => {
            "Too little ran to tell".into()
        }
        (0, 0) if contents.comparison.is_some() => {
            "Nothing here was slowed by waiting for a CPU".into()
        }
        (0, 0) => "Nothing here was slowed by waiting for a CPU; look elsewhere".into(),
        (0, _) => format!("{} slowed, but only for a while", were(briefly)),
        (_, 0) => format!("{} slowed by waiting for a CPU", were(harmed)),
        _ => format!(
            "{} slowed by waiting for a CPU, and {briefly} more for a while",
            were(harmed)
        ),
    }
}

/// Which rows were asked for, as in `deployment shop/cart, pod cart-0`. `None` if all were.
pub fn selection(selection: &Selection) -> Option<String> {
    let filter = &selection.filter;
    let parts = [
        selection.narrowing_title().map(String::from),
        (filter.namespace.as_ref()).map(|it| format!("namespace {it}")),
        (filter.pod.as_ref()).map(|it| format!("pod {it}")),
        (filter.cgroup.as_ref().filter(|it| it.as_os_str() != "/"))
            .map(|it| format!("cgroup {}", it.display())),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| printable(&parts.join(", ")))
}

pub fn about_selection(contents: &Contents) -> Option<String> {
    let all: usize = contents.snapshots.iter().map(|node| node.rows.len()).sum();
    let (shown, selection) = (
        contents.report.findings.len(),
        selection(contents.selection)?,
    );
    Some(format!(
        "Showing only {selection}: {shown} of {}.",
        counted(all, "container")
    ))
}

/// Why a row that loses much of its time is healthy all the same.
pub fn about_high_ratio(finding: &Finding) -> Option<String> {
    let ratio = finding.row.usage.wait_ratio();
    (finding.verdict == Verdict::Healthy && ratio >= 0.25).then(|| {
        format!(
            "It waited for {} of its runnable time, but it seldom has work, and long waits are rare.",
            percent(ratio)
        )
    })
}

/// The advice in one paragraph.
pub fn sentence(finding: &Finding) -> String {
    let incidents = &finding.row.incidents.listed;
    if !finding.verdict.is_harm() && !incidents.is_empty() {
        let action = advice::actions(finding).first();
        let action =
            action.map(|it| format!(" To end its throttling: {}", advice::summary(it, finding)));
        return format!(
            "It was not harmed on the whole, but had {}. A report of one's range gives advice.{}",
            counted(incidents.len(), "incident"),
            action.unwrap_or_default()
        );
    }
    let parts = [Some(advice::sentence(finding)), about_high_ratio(finding)];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

/// Spelled like a verdict.
pub fn cause(incident: &Incident) -> &'static str {
    let verdict = incident.cause.map_or(Verdict::Interrupted, Verdict::Harmed);
    verdict.name()
}

/// What stood in the way. Safe for a terminal.
pub fn culprit(incident: &Incident) -> String {
    match (&incident.culprit, incident.cause) {
        (Some(culprit), _) => printable(&culprit.label_in_prose()),
        (_, Some(Cause::Throttled)) => "a CPU limit".into(),
        (_, Some(Cause::Own)) => "its own threads".into(),
        (_, Some(Cause::Neighbor)) => "many neighbors".into(),
        (_, Some(Cause::Wakeup)) => "idle CPUs".into(),
        (_, None) => "interrupts or steal".into(),
    }
}

pub fn loss(loss: Loss, count: u64) -> String {
    let times = counted(count as usize, "time");
    match loss {
        Loss::RingFull => format!(
            "{times}, the ring buffer was full, so a wait's length was rounded; the totals are exact"
        ),
        Loss::RateCap => format!(
            "{times}, long waits came too fast to time, so a length was rounded; the totals are exact"
        ),
        Loss::CpuSlices => {
            format!("{times}, the agent was held up and missed bursts of CPU; the totals are exact")
        }
        Loss::CgroupLimit => {
            format!("{times}, a cgroup was past --max-cgroups, and was summed in \"other\"")
        }
        Loss::WakeTime => {
            format!("{times}, the kernel lost when a thread woke, so its wait counts as instant")
        }
        Loss::ThreadState => format!(
            "{times}, a thread changed CPUs before Pipe knew it, so the waiting may be too low"
        ),
    }
}

/// What merged samples cannot give, if there are any.
pub fn about_merging(contents: &Contents) -> Option<String> {
    let nodes = || contents.snapshots.iter().map(|node| &node.merged);
    let last_end = nodes().flatten().map(|it| it.end).max()?;
    let merged = nodes().map(|all| all.iter().map(|it| it.length()).sum::<Duration>());
    let report = contents.report;
    let rest = Interval {
        start: last_end,
        end: report.started_at + report.duration,
    };
    let remedy = match rest.length().as_secs() {
        0..2 => "For those, profile again, or choose a range that has its seconds.".to_owned(),
        _ => format!(
            "For those, every second is kept in {}.",
            contents.range_flags(rest)
        ),
    };
    Some(format!(
        "The look-back merged {} of this into longer samples. Their totals are exact, but their \
         stall is an estimate, and they give no bursts, what-if or advised limit. {remedy}",
        duration(merged.max()?.min(report.duration))
    ))
}

/// One sentence for each outcome, such as `Better: a, b.`
pub fn outcomes(contents: &Contents) -> Vec<String> {
    let Some(comparison) = &contents.comparison else {
        return Vec::new();
    };
    let lines = contents.lines_by_harm();
    let with = |outcome| {
        let has_it = |it: &&Line| it.compared.map(|it| it.outcome) == outcome;
        Vec::from_iter((lines.iter().filter(has_it)).map(|it| contents.brief_name(it.finding)))
    };
    let gone = (comparison.gone.iter()).map(|it| printable(&it.row.container.label()));
    let groups = [
        ("Worse", with(Some(Outcome::Worse))),
        (
            "Better in one way, worse in another",
            with(Some(Outcome::Mixed)),
        ),
        ("Better", with(Some(Outcome::Better))),
        ("Within noise", with(Some(Outcome::WithinNoise))),
        ("Too little seen to compare", with(Some(Outcome::Unknown))),
        ("Not in the baseline", with(None)),
        ("Harmed in the baseline, and not seen now", gone.collect()),
    ];
    let groups = groups.into_iter().filter(|(_, names)| !names.is_empty());
    (groups.map(|(outcome, names)| format!("{outcome}: {}.", some_of(names)))).collect()
}

/// How a row's load differed from the baseline's.
pub fn load_change(compared: &Compared) -> Option<String> {
    let said = |who: &str, load: Load| {
        let (before, after) = (load.before, load.after);
        (load.differs).then(|| format!("{who} used {before:.2} cores before, and {after:.2} now"))
    };
    said("it", compared.cores).or(said("the rest of its node", compared.neighbor_cores))
}

/// A warning, if any row's load differed from the baseline's.
pub fn about_load(contents: &Contents) -> Option<String> {
    let mut changed = contents
        .lines_by_harm()
        .into_iter()
        .filter_map(|line| Some((line.finding, load_change(line.compared?)?)));
    let (first, how) = changed.next()?;
    let others = match changed.count() {
        0 => String::new(),
        count => format!(" Nor was it for {}.", counted(count, "more container")),
    };
    Some(format!(
        "the load of {} was not the same as in the baseline: {how}.{others} That alone may explain \
         a change.",
        contents.name(first)
    ))
}

/// A comparison is of whole runs, in which one short incident weighs next to nothing.
pub fn about_diluted_incident(contents: &Contents) -> Option<String> {
    contents.lines().find_map(|line| {
        let compared = (line.compared).filter(|it| it.outcome == Outcome::WithinNoise)?;
        let (before, after) = (&compared.before, line.finding);
        let (harmed, run, flag) = match (before.verdict.is_harm(), after.verdict.is_harm()) {
            (true, false) => (before, "the baseline", "--baseline-"),
            (false, true) => (after, "this run", "--"),
            _ => return None,
        };
        harmed.advice.spike_ended_at?;
        let incidents = harmed.row.incidents.listed.iter();
        let Interval { start, end } = incidents.max_by_key(|it| it.lost)?.during;
        Some(format!(
            "{} had an incident in {run} that is too short to show in the averages. To compare \
             that alone, add {flag}from {} {flag}to {}",
            contents.name(after),
            timestamp(start),
            timestamp(end)
        ))
    })
}

/// An amount of time in each second.
pub fn per_second(seconds: f64) -> String {
    duration(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn some_of(mut names: Vec<String>) -> String {
    let rest = names.split_off(names.len().min(NAMES_SHOWN)).len();
    match rest {
        0 => names.join(", "),
        _ => format!("{} and {rest} more", names.join(", ")),
    }
}
