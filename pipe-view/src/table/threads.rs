//! The busiest threads of a harmed row, and of its culprit.

use pipe_core::model::advice::Diagnosis;
use pipe_core::model::report::Finding;
use pipe_core::model::snapshot::{Row, Snapshot};

use crate::text::{columns, printable};
use crate::threads;

const SHOWN: usize = 3;

pub fn of_victim_and_culprit(finding: &Finding, node: &Snapshot) -> Vec<String> {
    let culprit = match &finding.advice.diagnosis {
        Diagnosis::HeldUp { by: Some(by) } => Some(&by.container),
        Diagnosis::Frozen { by: Some(by), .. } => by.spender.as_ref().map(|it| &it.0),
        _ => None,
    };
    let culprit = node.rows.iter().find(|it| Some(&it.container) == culprit);
    let of_culprit = culprit.into_iter().flat_map(|it| lines("culprit's", it));
    lines("threads", &finding.row).chain(of_culprit).collect()
}

/// Those that ran most, and those that waited most: they need not be the same.
fn lines(topic: &'static str, row: &Row) -> impl Iterator<Item = String> + use<> {
    let noticeable = row.usage.runnable() / 200;
    let mut shown = Vec::from_iter(row.threads.iter().take(SHOWN));
    let longest_waiting = row.threads.iter().max_by_key(|it| it.waited);
    shown.extend(longest_waiting.filter(|it| !shown.contains(it)));
    shown.retain(|it| it.cpu + it.waited >= noticeable);
    let cells = |it: &&_| Vec::from_iter(threads::cells(it, row).iter().map(|it| printable(it)));
    let table = Vec::from_iter(
        columns(shown.iter().map(cells), 4)
            .lines()
            .map(str::to_owned),
    );
    let topics = std::iter::once(topic).chain(std::iter::repeat(""));
    let lines = table.into_iter().take(shown.len()).zip(topics);
    lines.map(|(line, topic)| format!("  {topic:10}{line}"))
}
