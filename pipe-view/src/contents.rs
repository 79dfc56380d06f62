//! All that the table, the JSON and the page show.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use pipe_core::model::comparison::{Compared, Comparison};
use pipe_core::model::container::Container;
use pipe_core::model::focus::Selection;
use pipe_core::model::incident::Incident;
use pipe_core::model::range::Interval;
use pipe_core::model::report::{Finding, Report};
use pipe_core::model::snapshot::Snapshot;

use crate::text::{clock, printable, timestamp};

pub struct Contents<'a> {
    pub report: &'a Report,
    /// In the order of the report's nodes. They also have the rows that are not shown.
    pub snapshots: &'a [Snapshot],
    pub selection: &'a Selection,
    pub comparison: Option<Comparison>,
    /// The start of the recording, which may be long before the range that is reported.
    pub origin: SystemTime,
    namesakes: HashSet<String>,
}

/// A row, with its baseline.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub finding: &'a Finding,
    pub compared: Option<&'a Compared>,
}

impl Line<'_> {
    /// Whether it was harmed, if only for a while.
    pub fn has_suffered(&self) -> bool {
        self.finding.verdict.is_harm() || !self.finding.row.incidents.listed.is_empty()
    }

    /// Whether there is anything to say of it.
    pub fn stands_out(&self) -> bool {
        let has_changed = |it: &Compared| it.outcome.is_change() || it.before.verdict.is_harm();
        self.has_suffered() || self.compared.is_some_and(has_changed)
    }
}

impl<'a> Contents<'a> {
    pub fn new(
        report: &'a Report,
        snapshots: &'a [Snapshot],
        selection: &'a Selection,
        comparison: Option<Comparison>,
    ) -> Self {
        Self {
            report,
            snapshots,
            selection,
            comparison,
            origin: report.started_at,
            namesakes: namesakes(report),
        }
    }

    /// Longest total wait first.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let findings = self.report.findings.iter().enumerate();
        findings.map(|(at, finding)| Line {
            finding,
            compared: (self.comparison.as_ref()).and_then(|it| it.rows[at].as_ref()),
        })
    }

    /// The harmed rows first, then the others that stand out.
    pub fn lines_by_harm(&self) -> Vec<Line<'_>> {
        let mut lines: Vec<_> = self.lines().collect();
        lines.sort_by_key(|it| Reverse((it.finding.verdict.is_harm(), it.stands_out())));
        lines
    }

    /// Those that cost most first.
    pub fn incidents(&self) -> Vec<(&'a Finding, &'a Incident)> {
        let of = |it: &'a Finding| it.row.incidents.listed.iter().map(move |one| (it, one));
        let mut incidents: Vec<_> = self.report.findings.iter().flat_map(of).collect();
        incidents.sort_by_key(|(_, incident)| Reverse(incident.lost));
        incidents
    }

    pub fn unlisted_incidents(&self) -> usize {
        let findings = self.report.findings.iter();
        findings.map(|it| it.row.incidents.unlisted).sum()
    }

    /// With its node, where there are several. Safe for a terminal.
    pub fn name_of(&self, container: &Container, node: usize) -> String {
        printable(&match &self.report.nodes[..] {
            [_] => container.label(),
            nodes => format!("{} on {}", container.label(), nodes[node].node.name),
        })
    }

    pub fn name(&self, finding: &Finding) -> String {
        self.name_of(&finding.row.container, finding.node)
    }

    /// A pod spends room on its node only where another node has a pod of the same name.
    pub fn brief_name(&self, finding: &Finding) -> String {
        let (container, label) = (&finding.row.container, finding.row.container.label());
        match container.pod_name().is_some() && !self.namesakes.contains(&label) {
            true => printable(&label),
            false => self.name(finding),
        }
    }

    /// A time as `--from` and `--to` take it. In a long run, a time of day would not say which day.
    pub fn time(&self, time: SystemTime) -> String {
        match self.has_dates() {
            true => timestamp(time),
            false => clock(time),
        }
    }

    pub fn has_dates(&self) -> bool {
        self.report.started_at + self.report.duration >= self.origin + Duration::from_hours(12)
    }

    pub fn range_flags(&self, range: Interval) -> String {
        // Times are given in whole seconds, and the two must differ.
        let end = range.end.max(range.start + Duration::from_secs(1));
        let (from, to) = (self.time(range.start), self.time(end));
        format!("--from {from} --to {to}")
    }
}

/// The labels that more than one row has.
pub fn namesakes(report: &Report) -> HashSet<String> {
    let mut seen = HashSet::new();
    let labels = report.findings.iter().map(|it| it.row.container.label());
    labels.filter(|label| !seen.insert(label.clone())).collect()
}
