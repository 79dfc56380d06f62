//! Stacks for other tools.

pub mod folded;
pub mod pprof;

use pipe_core::model::threads::StackKey;

use crate::contents::Contents;

/// Each stack of each row that is shown, with the row's name and its samples.
fn all<'a>(contents: &'a Contents) -> impl Iterator<Item = (String, &'a StackKey, u64)> {
    contents.report.findings.iter().flat_map(|finding| {
        let name = contents.name(finding);
        (finding.row.stacks.iter()).map(move |(stack, samples)| (name.clone(), stack, *samples))
    })
}

pub fn period(stack: &StackKey) -> &'static str {
    match stack.is_throttled {
        true => "throttled",
        false => "unthrottled",
    }
}
