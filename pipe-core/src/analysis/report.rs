//! Judges the snapshots of one or more nodes and ranks their rows together.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use super::{diagnosis, verdict, what_if};
use crate::model::filter::Filter;
use crate::model::report::{Finding, Report, ReportedNode};
use crate::model::snapshot::Snapshot;

/// Quick, and without actions or trials: [`advise`](super::actions::advise) and
/// [`try_out`](super::what_if::try_out) add those.
pub fn report(snapshots: &[Snapshot], filter: &Filter, stall_budget: Duration) -> Report {
    let mut findings = Vec::new();
    for (node, snapshot) in snapshots.iter().enumerate() {
        let shown = (snapshot.rows.iter()).filter(|row| filter.matches(&row.container));
        findings.extend(shown.map(|row| {
            let verdict = verdict::verdict(row, snapshot, stall_budget);
            Finding {
                node,
                row: row.clone(),
                verdict,
                has_backlog: verdict::has_backlog(row, snapshot, verdict),
                advice: diagnosis::advice(row, snapshot, verdict, stall_budget),
                advised_limit: what_if::advised_limit(row),
                outlooks: Vec::new(),
            }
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
        has_settings: snapshot.excerpt.cpus().is_some(),
    });
    Report {
        started_at,
        duration: ends.max().unwrap_or_default(),
        nodes: nodes.collect(),
        findings,
        stall_budget,
        trials: Vec::new(),
    }
}
