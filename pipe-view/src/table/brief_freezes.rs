//! The rows that a limit stops without harming them. A node may have many, so each gets one line.

use std::collections::BTreeSet;

use pipe_core::model::action::{Change, Edit, Editor};
use pipe_core::model::advice::Diagnosis;
use pipe_core::model::report::Finding;

use super::layout::short_name;
use crate::advice;
use crate::contents::Contents;
use crate::text::{columns, percent, printable};

pub fn brief_freezes(contents: &Contents) -> Option<String> {
    let findings = &contents.report.findings;
    let brief = findings.iter().filter_map(|it| match it.advice.diagnosis {
        Diagnosis::BrieflyFrozen {
            throttled_period_ratio,
        } => Some((it, throttled_period_ratio)),
        _ => None,
    });
    let mut brief = Vec::from_iter(brief);
    brief.sort_by(|a, b| new_limit(b.0).total_cmp(&new_limit(a.0)));

    // Of two commands for one setting the later would win, so a harmed row's stands, or the highest.
    let harmed = findings.iter().filter(|it| it.verdict.is_harm());
    let mut taken = BTreeSet::from_iter(harmed.flat_map(settings));
    let rows = brief.iter().filter_map(|&(finding, ratio)| {
        let action = advice::actions(finding).first()?;
        let command = advice::command(action, &contents.snapshots[finding.node].node);
        settings(finding).all(|it| taken.insert(it)).then(|| {
            vec![
                short_name(contents, finding),
                format!("{} of periods", percent(ratio)),
                printable(&command.unwrap_or_else(|| advice::summary(action, finding))),
            ]
        })
    });
    let rows = Vec::from_iter(rows);
    let rest = match (rows.len(), brief.len() - rows.len()) {
        (0, _) => return None,
        (_, 0) => String::new(),
        (_, more) => format!("\nAnd {more} more, which --pod or --cgroup can choose."),
    };
    let header = ["HEALTHY, BUT", "THROTTLED IN", "TO END THAT, IF YOU WISH"];
    let header = Vec::from(header.map(String::from));
    Some(columns([header].into_iter().chain(rows), 3) + &rest)
}

fn edits_by_hand(finding: &Finding) -> impl Iterator<Item = &Edit> {
    let first = advice::actions(finding).first().into_iter();
    first.flat_map(|it| &it.edits).filter(|it| !it.follows)
}

fn new_limit(finding: &Finding) -> f64 {
    let limits = edits_by_hand(finding).filter_map(|edit| match edit.change {
        Change::Limit(limit) => Some(limit.cores()),
        _ => None,
    });
    limits.fold(0.0, f64::max)
}

/// Names what its first action changes. The replicas of a workload share their settings.
fn settings(finding: &Finding) -> impl Iterator<Item = String> {
    edits_by_hand(finding).map(|edit| {
        let template = edit.subject.template();
        let template = template.filter(|_| edit.editor() == Editor::Kubernetes);
        let of_workload = template.map(|it| it.join("/"));
        of_workload.unwrap_or_else(|| format!("{}:{}", finding.node, edit.cgroup))
    })
}
