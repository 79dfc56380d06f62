//! The paragraph of one harmed row: why, and what to do.

use pipe_core::model::cause::{Cause, ratio};
use pipe_core::model::report::Finding;
use pipe_core::model::snapshot::Snapshot;

use super::layout::paragraph;
use crate::advice;
use crate::text::{percent, printable};

const CULPRITS_SHOWN: usize = 3;
const ACTIONS_SHOWN: usize = 3;

pub fn explanation(finding: &Finding, snapshot: &Snapshot) -> String {
    let (row, node) = (&finding.row, &snapshot.node);
    let waited = row.usage.waited;
    let mut causes = Cause::ALL.map(|cause| (waited.share(cause), cause.name().to_owned()));
    causes.sort_by(|a, b| b.0.total_cmp(&a.0));
    let culprits = row.culprits.iter().take(CULPRITS_SHOWN).map(|culprit| {
        let share = ratio(culprit.held, waited.total());
        (share, culprit.container.label())
    });

    let topics = [("causes", shares(causes)), ("culprits", shares(culprits))];
    let conclusions = [
        ("why", advice::diagnosis(finding)),
        (
            "advice",
            advice::lack_of_actions(finding).unwrap_or_default(),
        ),
    ];
    let paragraphs = |topics: [(&'static str, String); 2]| {
        let topics = topics.into_iter().filter(|(_, text)| !text.is_empty());
        topics.map(|(topic, text)| paragraph(topic, &text))
    };
    let threads = super::threads::of_victim_and_culprit(finding, snapshot);
    let lines = paragraphs(topics).chain(threads);
    let mut lines = Vec::from_iter(lines.chain(paragraphs(conclusions)));
    for (at, action) in advice::actions(finding)
        .iter()
        .take(ACTIONS_SHOWN)
        .enumerate()
    {
        let words = [
            Some(advice::summary(action, finding)),
            advice::expectation(action, finding),
        ];
        let words = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
        lines.push(paragraph(if at == 0 { "advice" } else { "or" }, &words));
        // On one line however long, so that it can be pasted.
        let command = advice::command(action, node).or_else(|| advice::as_writes(action, node));
        lines.extend(command.map(|command| format!("{:14}{}", "", printable(&command))));
    }
    lines.join("\n")
}

/// `throttled 98%, neighbor 2%`, without what rounds to nothing.
fn shares(shares: impl IntoIterator<Item = (f64, String)>) -> String {
    let shown = shares.into_iter().filter(|&(share, _)| share > 0.005);
    let shown = shown.map(|(share, name)| format!("{name} {}", percent(share)));
    shown.collect::<Vec<_>>().join(", ")
}
