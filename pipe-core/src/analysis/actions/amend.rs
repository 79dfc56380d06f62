//! Makes an action surer, by adding one change at a time.
//!
//! What a weight gains may depend on luck, and what it costs a neighbor on a hidden demand. A limit
//! on that neighbor, for example, leaves no doubt about either.

use super::tried::Tried;
use super::{limits, placement, priority};
use crate::analysis::draft::Draft;
use crate::model::action::Kind;

/// An action with this [chance](Tried::chance) is left as it is.
const LIKELY: f64 = 0.95;
/// So many changes are added at most.
const MOST_CHANGES: usize = 2;
/// Each must add this much [merit](Tried::merit), so that none is added for the luck of a few plays.
const WORTH_A_CHANGE: f64 = 0.04;

pub fn is_likely(tried: &Tried) -> bool {
    tried.chance() >= LIKELY && tried.helps() && tried.is_fair()
}

/// `None` if it is likely to work as it is, or if no change makes it better.
pub fn amended<'a>(start: &Tried<'a>) -> Option<Tried<'a>> {
    let mut steps = Vec::new();
    while steps.len() < MOST_CHANGES {
        let last = Some(steps.last().unwrap_or(start)).filter(|it| !is_likely(it));
        match last.and_then(with_one_more) {
            Some(better) => steps.push(better),
            None => break,
        }
    }
    // A later change may have made an earlier one needless.
    Some(
        steps
            .into_iter()
            .rfind(Tried::helps)?
            .pruned(|full, simpler| {
                simpler.merit() >= full.merit() && simpler.helps() && is_as_fair(simpler, full)
            }),
    )
}

fn is_as_fair(tried: &Tried, base: &Tried) -> bool {
    let wronged = base.services_wronged();
    tried.is_fair() && (tried.services_wronged().iter()).all(|it| wronged.contains(it))
}

fn with_one_more<'a>(base: &Tried<'a>) -> Option<Tried<'a>> {
    let (is_first, keeps_command) = (base.draft.edits().is_empty(), base.draft.has_command());
    let best = changes(&base.draft)
        .filter(|(_, draft)| draft.scene != base.draft.scene && draft.has_writes())
        .filter(|(_, draft)| draft.has_command() || !keeps_command)
        .map(|(kind, draft)| {
            let names_it = is_first || kind == Kind::Cpus;
            let kind = if names_it { kind } else { base.kind };
            base.run.try_out(kind, limits::raised(draft))
        })
        .filter(|it| is_as_fair(it, base))
        .max_by(|a, b| a.merit().total_cmp(&b.merit()))?;
    let is_better = best.merit() > base.merit() + WORTH_A_CHANGE || !base.is_fair();
    is_better.then_some(best)
}

fn changes<'a>(base: &Draft<'a>) -> impl Iterator<Item = (Kind, Draft<'a>)> {
    let is_moved = base.scene.loads != base.model.scene.loads;
    let elsewhere = placement::onto_other_cpus(base).into_iter();
    let elsewhere = elsewhere.filter(move |_| !is_moved);
    (priority::adjustments(base).into_iter()).chain(elsewhere.map(|it| (Kind::Cpus, it)))
}
