//! Each container's threads, and its stacks as a tree for the flame graph.

use std::cmp::Reverse;
use std::collections::HashMap;

use pipe_core::model::snapshot::Row;
use pipe_core::model::threads::StackKey;
use serde::Serialize;

use super::charts::json_bytes;
use crate::text::printable;
use crate::threads;

/// What threads and stacks may take of the page.
const MOST_BYTES: usize = 4 << 20;
/// A graph has no room to draw more boxes than this.
const MOST_ITEMS: usize = 1 << 13;
/// A container that stands out keeps this many times as much as another.
const PRIORITY: usize = 32;

#[derive(Default, Serialize)]
pub struct Code {
    names: Vec<String>,
    /// One for each party. `None` where it has neither threads nor stacks.
    of: Vec<Option<Container>>,
}

#[derive(Serialize)]
struct Container {
    threads: Vec<Vec<String>>,
    /// How many more groups of threads the JSON has.
    unlisted: usize,
    flaws: Vec<String>,
    /// Each caller comes before what it calls: its depth, its position in `names`, and its samples.
    boxes: Vec<(usize, usize, u64)>,
}

struct Call {
    depth: usize,
    name: String,
    samples: u64,
}

impl Code {
    /// Each party's row, and whether it stands out. The rarest calls are left out until all fits;
    /// their samples still count for their callers.
    pub fn new(parties: &[Option<(&Row, bool)>]) -> Self {
        let tree =
            |party: &Option<(&Row, bool)>| party.map_or(Vec::new(), |(row, _)| calls(&row.stacks));
        let trees = Vec::from_iter(parties.iter().map(tree));
        let mut most = MOST_ITEMS * PRIORITY;
        loop {
            let code = Self::with_at_most(most, parties, &trees);
            if most == 0 || json_bytes(&code) <= MOST_BYTES {
                return code;
            }
            most /= 4;
        }
    }

    fn with_at_most(most: usize, parties: &[Option<(&Row, bool)>], trees: &[Vec<Call>]) -> Self {
        let (mut code, mut positions) = (Self::default(), HashMap::new());
        for (party, tree) in parties.iter().zip(trees) {
            let Some((row, stands_out)) =
                party.filter(|(row, _)| row.threads.len() + tree.len() > 0)
            else {
                code.of.push(None);
                continue;
            };
            let most = MOST_ITEMS.min(if stands_out { most } else { most / PRIORITY });
            let boxes = busiest(tree, most).into_iter().map(|call| {
                let position = *positions.entry(&call.name).or_insert_with(|| {
                    code.names.push(printable(&call.name));
                    code.names.len() - 1
                });
                (call.depth, position, call.samples)
            });
            let as_text = |texts: Vec<String>| Vec::from_iter(texts.iter().map(|it| printable(it)));
            let container = Container {
                boxes: boxes.collect(),
                threads: (row
                    .threads
                    .iter()
                    .take(most)
                    .map(|it| as_text(threads::cells(it, row))))
                .collect(),
                unlisted: row.threads.len().saturating_sub(most),
                flaws: as_text(threads::about_flaws(row).into_iter().take(most).collect()),
            };
            code.of.push(Some(container));
        }
        code
    }
}

/// Stacks that begin alike are next to one another, so each shares its callers with the one before.
fn calls(stacks: &[(StackKey, u64)]) -> Vec<Call> {
    let (mut calls, mut path) = (Vec::<Call>::new(), Vec::<usize>::new());
    for (stack, samples) in stacks {
        let period = if stack.is_throttled {
            "throttled periods"
        } else {
            "other periods"
        };
        let thread = threads::name(&stack.name);
        let names = [period, &thread]
            .into_iter()
            .chain(stack.frames.iter().map(|it| &**it));
        for (depth, name) in names.enumerate() {
            if path.get(depth).is_none_or(|&at| calls[at].name != name) {
                path.truncate(depth);
                path.push(calls.len());
                calls.push(Call {
                    depth,
                    name: name.to_owned(),
                    samples: 0,
                });
            }
            calls[path[depth]].samples += samples;
        }
    }
    calls
}

/// A caller has at least the samples of what it calls, and comes first, so none is orphaned.
fn busiest(calls: &[Call], most: usize) -> Vec<&Call> {
    let mut kept = Vec::from_iter(0..calls.len());
    kept.sort_by_key(|&at| Reverse(calls[at].samples));
    kept.truncate(most);
    kept.sort_unstable();
    kept.into_iter().map(|at| &calls[at]).collect()
}

#[cfg(test)]
mod tests {
    use pipe_core::model::detail::ThreadName;

    use super::*;

    #[test]
    fn a_caller_keeps_the_samples_of_calls_that_are_left_out() {
        let stack = |frames: &str, samples| {
            let name = ThreadName {
                process: "app".into(),
                thread: "app".into(),
            };
            let frames = frames.split(' ').map(Into::into).collect();
            (
                StackKey {
                    is_throttled: true,
                    name,
                    frames,
                },
                samples,
            )
        };
        let calls = calls(&[
            stack("main", 1),
            stack("main a", 2),
            stack("main b", 5),
            stack("x a", 1),
        ]);
        let kept = busiest(&calls, 4)
            .into_iter()
            .map(|it| (it.depth, &*it.name, it.samples));
        assert_eq!(
            Vec::from_iter(kept),
            [
                (0, "throttled periods", 9),
                (1, "app", 9),
                (2, "main", 8),
                (3, "b", 5)
            ]
        );
    }
}
