//! A report as one page that needs no network.
//!
//! The verdicts and the table are in the markup, so they show where scripts are blocked. Names
//! reach it only through the template's escaping, and the script only sets them as text.

mod charts;

use std::io::{self, Write};

use askama::Template;
use pipe_core::engine::Timeline;
use pipe_core::model::cause::Cause;
use pipe_core::model::report::{Finding, Report, Verdict};

use crate::advice;
use crate::text::{cores, duration, percent, printable};
use charts::Charts;

/// More harmed containers than this are only in the table.
const CARDS: usize = 3;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    report: &'a Report,
    title: String,
    notes: Vec<String>,
    rows: Vec<Row<'a>>,
    harmed: usize,
    charts: Charts,
    style: &'static str,
    script: String,
}

struct Row<'a> {
    finding: &'a Finding,
    name: String,
    node: String,
}

/// `timelines` are in the order of the report's nodes.
pub fn write(
    contents: &crate::contents::Contents,
    timelines: &[&Timeline],
    notes: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let (report, title) = (contents.report, contents.selection.title());
    let mut findings: Vec<_> = report.findings.iter().collect();
    findings.sort_by_key(|finding| !finding.verdict.is_harm());
    let title = match (title, &report.nodes[..]) {
        (Some(title), _) => title.to_owned(),
        (None, [only]) => format!("node {}", only.node.name),
        (None, nodes) => format!("{} nodes", nodes.len()),
    };
    let losses = report.nodes.iter().flat_map(|node| {
        let name = &node.node.name;
        let of_totals =
            (node.losses.iter()).filter(|(loss, _)| loss.reason().starts_with("totals"));
        of_totals
            .map(move |(loss, n)| format!("not counted in full on {name}: {n} {}", loss.reason()))
    });
    let lines = |note: String| note.lines().map(printable).collect::<Vec<_>>().join("\n");
    let page = Page {
        report,
        title: printable(&title),
        notes: notes.iter().cloned().chain(losses).map(lines).collect(),
        rows: (findings.iter())
            .map(|finding| Row {
                finding,
                name: printable(&finding.row.container.label()),
                node: printable(&report.nodes[finding.node].node.name),
            })
            .collect(),
        harmed: findings.iter().filter(|f| f.verdict.is_harm()).count(),
        charts: Charts::new(report, &findings, timelines),
        style: include_str!("page.css"),
        script: [include_str!("charts.js"), include_str!("page.js")].concat(),
    };
    page.write_into(out)
}

impl Page<'_> {
    fn headline(&self) -> String {
        let seen = (self.rows.iter()).any(|row| row.finding.verdict != Verdict::Unknown);
        match (self.harmed, self.rows.len()) {
            (_, 0) => "Nothing that matches ran or waited".into(),
            (0, _) if !seen => "Too little ran to tell".into(),
            (0, _) => "Nothing here was slowed by waiting for a CPU; look elsewhere".into(),
            (1, 1) => "This container was slowed by waiting for a CPU".into(),
            (1, all) => format!("1 of {all} containers was slowed by waiting for a CPU"),
            (harmed, all) => {
                format!("{harmed} of {all} containers were slowed by waiting for a CPU")
            }
        }
    }

    fn started(&self) -> String {
        let time = humantime::format_rfc3339_seconds(self.report.started_at).to_string();
        time.replace('T', " ").replace('Z', " UTC")
    }

    /// The first action's expected result, and its command.
    fn first_action(&self, row: &Row) -> Vec<(&'static str, String)> {
        let node = &self.report.nodes[row.finding.node].node;
        let Some(action) = advice::actions(row.finding).first() else {
            return Vec::new();
        };
        let command = advice::command(action, node).or_else(|| advice::as_writes(action, node));
        let parts = [
            ("expected", advice::expectation(action, row.finding)),
            ("command", command),
        ];
        let parts = parts.into_iter();
        parts
            .filter_map(|(class, text)| Some((class, printable(&text?))))
            .collect()
    }

    fn lacks_settings(&self) -> bool {
        self.report.nodes.iter().any(|node| !node.has_settings)
    }

    fn cards(&self) -> &[Row<'_>] {
        &self.rows[..self.harmed.min(CARDS)]
    }
}

impl Row<'_> {
    fn finding_in_words(&self) -> &'static str {
        match self.finding.verdict {
            Verdict::Harmed(Cause::Throttled) => "Frozen by its CPU limit",
            Verdict::Harmed(Cause::Own) => "Queued behind its own threads",
            Verdict::Harmed(Cause::Neighbor) => "Delayed by a neighbor",
            Verdict::Harmed(Cause::Wakeup) => "Waiting for idle CPUs to wake",
            Verdict::Interrupted => "Slowed by interrupts",
            Verdict::Healthy => "Healthy",
            Verdict::Unknown => "Too little seen",
        }
    }

    /// The name, the percentage of the runnable time, and a tip for each cause that took any.
    fn causes(&self) -> Vec<(&'static str, String, String)> {
        let usage = &self.finding.row.usage;
        let describe = |cause: Cause| {
            let (share, waited) = (usage.waited.share(cause), duration(usage.waited[cause]));
            let width = format!("{:.2}", share * usage.wait_ratio() * 100.0);
            let tip = format!(
                "{}: {waited}, {} of its waiting",
                cause.name(),
                percent(share)
            );
            (cause.name(), width, tip)
        };
        let causes = Cause::ALL
            .into_iter()
            .filter(|&c| !usage.waited[c].is_zero());
        causes.map(describe).collect()
    }

    fn limit(&self) -> String {
        let limit = self.finding.row.container.limit_cores();
        limit.map_or("–".into(), cores)
    }
}
