//! A report for a terminal: who was harmed and what to do, then when, and then every row. Its width
//! is the same whatever the terminal, so it can be pasted.

mod baseline;
mod brief_freezes;
mod harm;
mod incidents;
mod layout;
mod threads;
mod what_if;

use std::io::{self, Write};

use pipe_core::model::report::{Finding, Report, Verdict};

use crate::contents::{Contents, Line};
use crate::text::{columns, cores, duration, percent, printable, timestamp};
use crate::{advice, words};
use layout::{headings, short_name, wrapped};

const LEGEND: &str = "\
(STALL is the p99 of the delay to a request that arrives at a random instant. RATIO is the share of
runnable time spent waiting. P99 and MAX are of single waits. CPU and LIMIT are in cores.)";

const HIGH_RATIO: &str = "\
(A healthy row can have a high RATIO if it seldom has work, and its long waits are rare.)";

/// If `is_folded`, the rows of which there is nothing to say take one line together.
pub fn write(contents: &Contents, is_folded: bool, out: &mut dyn Write) -> io::Result<()> {
    let report = contents.report;
    writeln!(out, "{}", heading(report))?;
    if let Some(selection) = words::about_selection(contents) {
        writeln!(out, "{}", wrapped(&selection))?;
    }
    writeln!(out, "\n{}.", words::headline(contents))?;
    let mut section = |text: Option<String>| text.map_or(Ok(()), |it| writeln!(out, "\n{it}"));

    let mut lines = contents.lines_by_harm();
    let standing_out = lines.partition_point(Line::stands_out);
    // One row takes no more room than the line that would stand for it.
    let folded = match is_folded && lines.len() > standing_out + 1 {
        true => lines.split_off(standing_out),
        false => Vec::new(),
    };
    section(baseline::baseline(contents, &lines))?;
    if report.findings.is_empty() {
        return section(Some(
            "--cgroup takes a path below the mount, such as /system.slice.".into(),
        ));
    }

    let harmed = || report.findings.iter().filter(|it| it.verdict.is_harm());
    for finding in harmed() {
        let explanation = harm::explanation(finding, &contents.snapshots[finding.node]);
        section(Some(format!("{}\n{explanation}", contents.name(finding))))?;
    }
    section(brief_freezes::brief_freezes(contents))?;
    section(incidents::incidents(contents, is_folded))?;
    section(Some(overview(contents, &lines, &folded)))?;
    section((!report.trials.is_empty()).then(|| what_if::what_if(contents)))?;

    section(words::about_merging(contents).map(|it| wrapped(&it)))?;
    let is_advised = |it: &&Finding| it.verdict.is_harm() || !advice::actions(it).is_empty();
    let mut advised = report.findings.iter().filter(is_advised);
    let lacks_settings = advised.any(|it| !report.nodes[it.node].has_settings);
    section(lacks_settings.then(|| advice::WITHOUT_SETTINGS.to_owned()))?;
    let lacks_threads = harmed().any(|it| contents.snapshots[it.node].coverage.threads.is_zero());
    section(lacks_threads.then(|| crate::threads::WITHOUT_THREADS.to_owned()))?;
    for node in report.nodes.iter().filter(|node| !node.losses.is_empty()) {
        let losses = node.losses.iter();
        let losses = losses.map(|(&loss, &count)| format!("\n  {}.", words::loss(loss, count)));
        let (name, losses) = (printable(&node.node.name), String::from_iter(losses));
        section(Some(format!("Not recorded in full on {name}:{losses}")))?;
    }
    Ok(())
}

fn heading(report: &Report) -> String {
    let place = match &report.nodes[..] {
        [only] => {
            let node = &only.node;
            let hooks = node.hooks.name();
            format!("{} (kernel {}, {hooks} hooks)", node.name, node.kernel)
        }
        nodes => format!("{} nodes", nodes.len()),
    };
    let start = timestamp(report.started_at);
    let length = duration(report.duration);
    format!("{length} from {start} on {}", printable(&place))
}

fn overview(contents: &Contents, lines: &[Line], folded: &[Line]) -> String {
    let header = headings("CONTAINER VERDICT STALL WAITED RATIO P99 MAX THROTTLED CPU LIMIT");
    let rows = lines.iter().map(|Line { finding, .. }| {
        let row = &finding.row;
        vec![
            short_name(contents, finding),
            finding.verdict.name().to_owned(),
            duration(row.stall.p99),
            duration(row.usage.waited.total()),
            percent(row.usage.wait_ratio()),
            duration(row.waits.p99),
            duration(row.waits.max),
            duration(row.throttled_wall),
            format!("{:.2}", row.usage.cores()),
            row.container.limit_cores().map_or("-".to_owned(), cores),
        ]
    });
    let has_rows = !lines.is_empty();
    let has_high_ratio = (lines.iter()).any(|it| words::about_high_ratio(it.finding).is_some());
    let parts = [
        has_rows.then(|| columns([header].into_iter().chain(rows), 2)),
        (!folded.is_empty()).then(|| fold(folded)),
        has_rows.then(|| LEGEND.to_owned()),
        has_high_ratio.then(|| HIGH_RATIO.to_owned()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n")
}

fn fold(lines: &[Line]) -> String {
    let is_healthy = |it: &&Line| it.finding.verdict == Verdict::Healthy;
    let healthy = lines.iter().filter(is_healthy).count();
    let counts = [
        (healthy, "healthy"),
        (lines.len() - healthy, "that hardly ran"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let counts = Vec::from_iter(counts.map(|(count, kind)| format!("{count} {kind}")));
    format!(
        "Not shown: {}. --all shows every row.",
        counts.join(", and ")
    )
}
