//! A report as one page that needs no network.
//!
//! The verdicts and the tables are in the markup, so they show where scripts are blocked. Names
//! reach it only through the template's escaping, and the script only sets them as text.

mod blame;
mod charts;
mod code;
mod data;
mod row;

use std::io::{self, Write};
use std::time::SystemTime;

use askama::Template;
use pipe_core::engine::Timeline;
use pipe_core::model::cause::Cause;
use pipe_core::model::incident::Incident;
use pipe_core::model::report::Report;

use crate::contents::Contents;
use crate::text::{counted, duration, percent, printable, timestamp};
use crate::{advice, words};
use data::Data;
use row::Row;

/// Beyond these, a row is found through the table.
const CARDS: usize = 3;
const INCIDENTS: usize = 12;
const COMPARED: usize = 12;

const SCRIPTS: [&str; 7] = [
    include_str!("script/common.js"),
    include_str!("script/plot.js"),
    include_str!("script/charts.js"),
    include_str!("script/blame.js"),
    include_str!("script/code.js"),
    include_str!("script/detail.js"),
    include_str!("script/page.js"),
];

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    contents: &'a Contents<'a>,
    report: &'a Report,
    title: String,
    notes: Vec<String>,
    rows: Vec<Row<'a>>,
    harmed: usize,
    data: Data,
    style: &'static str,
    script: String,
}

/// `timelines` are in the order of the report's nodes.
pub fn write(
    contents: &Contents,
    timelines: &[&Timeline],
    notes: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let report = contents.report;
    let title = match (contents.selection.title(), &report.nodes[..]) {
        (Some(title), _) => title.to_owned(),
        (None, [only]) => format!("node {}", only.node.name),
        (None, nodes) => format!("{} nodes", nodes.len()),
    };
    let losses = report.nodes.iter().flat_map(|node| {
        let name = &node.node.name;
        let of_totals =
            (node.losses.iter()).filter(|(loss, _)| loss.reason().starts_with("totals"));
        of_totals.map(move |(&loss, &count)| format!("on {name}, {}", words::loss(loss, count)))
    });
    let lines = |note: String| note.lines().map(printable).collect::<Vec<_>>().join("\n");
    let rows = contents.lines_by_harm().into_iter();
    let rows: Vec<_> = rows.map(|line| Row::new(line, contents)).collect();
    let page = Page {
        contents,
        report,
        title: printable(&title),
        notes: notes.iter().cloned().chain(losses).map(lines).collect(),
        harmed: rows.partition_point(|row| row.finding.verdict.is_harm()),
        data: Data::new(contents, &rows, timelines),
        rows,
        style: include_str!("page.css"),
        script: SCRIPTS.concat(),
    };
    page.write_into(out)
}

impl Page<'_> {
    fn date(&self, time: &SystemTime) -> String {
        timestamp(*time).replace('T', " ").replace('Z', " UTC")
    }

    fn has_nodes(&self) -> bool {
        self.report.nodes.len() > 1
    }

    fn lacks_settings(&self) -> bool {
        self.report.nodes.iter().any(|node| !node.has_settings)
    }

    fn lacks_threads(&self) -> bool {
        (self.contents.snapshots.iter()).any(|node| node.coverage.threads.is_zero())
    }

    fn cards(&self) -> &[Row<'_>] {
        &self.rows[..self.harmed.min(CARDS)]
    }

    /// The worst, oldest first, each with its row and that row's position.
    fn incidents(&self) -> Vec<(usize, &Row<'_>, &Incident)> {
        let mut worst = self.contents.incidents();
        worst.truncate(INCIDENTS);
        worst.sort_by_key(|(_, incident)| incident.during.start);
        let with_rows = worst.into_iter().filter_map(|(finding, incident)| {
            let at = (self.rows.iter()).position(|row| std::ptr::eq(row.finding, finding))?;
            Some((at, &self.rows[at], incident))
        });
        with_rows.collect()
    }

    fn incidents_left_out(&self) -> usize {
        self.contents.incidents().len().saturating_sub(INCIDENTS)
    }

    /// Those that changed first, each with its position.
    fn compared(&self) -> Vec<(usize, &Row<'_>)> {
        let rows = self.rows.iter().enumerate();
        let mut rows: Vec<_> = rows.filter(|(_, row)| row.compared.is_some()).collect();
        rows.sort_by_key(|(_, row)| row.compared.map(|it| it.outcome));
        rows.truncate(COMPARED);
        rows
    }
}
