//! A row's advice in words, and as writes and commands.
//!
//! All of it quotes names, so it is not yet safe for a terminal or a page.

mod command;
mod diagnosis;
mod summary;
#[cfg(test)]
mod tests;
mod writes;

use pipe_core::analysis::actions::MAX_ADVISED;
use pipe_core::model::action::{Action, Change};
use pipe_core::model::report::Finding;
use pipe_core::model::scheduling::Cpus;

pub use command::{as_writes, command};
pub use diagnosis::diagnosis;
pub use summary::{expectation, summary};
pub use writes::{Write, writes};

use crate::text::cores;

pub const WITHOUT_SETTINGS: &str = "\
These samples have no weights, bursts, policies or allowed CPUs: the file predates them, or is a
look-back. So the advice knows only limits and requests, and a parent's limit may be in its way.";

/// What is wrong, and the first action.
pub fn sentence(finding: &Finding) -> String {
    let next = match actions(finding).first() {
        Some(action) => Some(summary(action, finding)),
        None => lack_of_actions(finding),
    };
    let parts = [Some(diagnosis(finding)), next].into_iter().flatten();
    parts.collect::<Vec<_>>().join(" ")
}

pub fn actions(finding: &Finding) -> &[Action] {
    finding.advice.actions.as_deref().unwrap_or_default()
}

/// The limit that its best action gives the row's own cgroup, in cores.
pub fn limit_to_try(finding: &Finding) -> Option<f64> {
    let edits = actions(finding).iter().flat_map(|action| &action.edits);
    let mut own = edits.filter(|edit| edit.cgroup == finding.row.container.cgroup);
    own.find_map(|edit| match edit.change {
        Change::Limit(limit) => Some(limit.cores()),
        _ => None,
    })
}

/// Why a row that could have actions has none.
pub fn lack_of_actions(finding: &Finding) -> Option<String> {
    match finding.advice.actions.as_deref() {
        None => Some(format!(
            "Only {MAX_ADVISED} rows get actions; choose this one with --pod or --cgroup."
        )),
        Some([]) if !finding.row.container.is_one_load() => None,
        Some([]) if finding.verdict.is_harm() && finding.advice.diagnosis.may_have_actions() => Some(
            "Pipe has no action for it: it kept too little of its run under its present settings, or \
             no setting helps it without costing a row that is worse off."
                .to_owned(),
        ),
        Some(_) => None,
    }
}

fn in_cores(amount: f64) -> String {
    match cores(amount).as_str() {
        "1" => "1 core".to_owned(),
        amount => format!("{amount} cores"),
    }
}

/// As the kernel writes them: `0-3,8`.
fn cpu_list(cpus: &Cpus) -> String {
    let cpus: Vec<_> = cpus.iter().collect();
    let ranges = cpus.chunk_by(|&a, &b| b - a == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

/// `CPU 1`, `CPUs 0-3`.
fn named_cpus(cpus: &Cpus) -> String {
    let noun = if cpus.len() == 1 { "CPU" } else { "CPUs" };
    format!("{noun} {}", cpu_list(cpus))
}
