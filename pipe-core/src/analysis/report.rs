//! Judges the snapshots of one or more nodes and ranks their rows together.

use std::cmp::Reverse;
use std::time::SystemTime;

use super::{advice, verdict, what_if};
use crate::model::filter::Filter;
use crate::model::report::{Finding, Report, ReportedNode};
use crate::model::snapshot::Snapshot;

pub fn report(snapshots: &[Snapshot], filter: &Filter) -> Report {
    let mut findings = Vec::new();
    for (node, snapshot) in snapshots.iter().enumerate() {
        let shown = (snapshot.rows.iter()).filter(|row| filter.matches(&row.container));
        findings.extend(shown.map(|row| Finding {
            node,
            row: row.clone(),
            verdict: verdict::verdict(row),
            advice: advice::advice(row, snapshot),
            advised_limit: what_if::advised_limit(row),
        }));
    }
    findings.sort_by_key(|finding| Reverse(finding.row.usage.waited.total()));

    let seen = || snapshots.iter().filter(|node| !node.duration.is_zero());
    let started_at = seen().map(|node| node.started_at).min();
    let started_at = started_at.unwrap_or(SystemTime::UNIX_EPOCH);
    let lateness = |node: &Snapshot| node.started_at.duration_since(started_at);
    let ends = seen().map(|node| lateness(node).unwrap_or_default() + node.duration);
    let nodes = snapshots.iter().map(|snapshot| ReportedNode {
        node: snapshot.node.clone(),
        losses: snapshot.losses.clone(),
    });
    Report {
        started_at,
        duration: ends.max().unwrap_or_default(),
        nodes: nodes.collect(),
        findings,
    }
}
