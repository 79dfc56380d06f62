//! The rows that a limit stops without harming them. A node may have many, so each gets one line.

use pipe_core::model::advice::Diagnosis;

use super::layout::short_name;
use crate::advice;
use crate::contents::Contents;
use crate::text::{columns, percent, printable};

pub fn brief_freezes(contents: &Contents) -> Option<String> {
    let rows = contents.report.findings.iter().filter_map(|finding| {
        let Diagnosis::BrieflyFrozen {
            throttled_period_ratio,
        } = finding.advice.diagnosis
        else {
            return None;
        };
        let action = advice::actions(finding).first()?;
        let node = &contents.snapshots[finding.node].node;
        let command = advice::command(action, node).or_else(|| advice::as_writes(action, node))?;
        Some(vec![
            short_name(contents, finding),
            format!("{} of periods", percent(throttled_period_ratio)),
            printable(&command),
        ])
    });
    let rows = Vec::from_iter(rows);
    let header = [
        "NOT SLOWED, BUT",
        "THROTTLED IN",
        "TO END THAT, IF YOU WISH",
    ];
    let header = Vec::from(header.map(String::from));
    (!rows.is_empty()).then(|| columns([header].into_iter().chain(rows), 3))
}
