//! Who delayed whom, in both directions, with true totals.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use pipe_core::model::container::{Container, ContainerId};
use pipe_core::model::report::Finding;
use pipe_core::model::snapshot::Row;
use serde::Serialize;

use super::charts::seconds;
use crate::contents::Contents;
use crate::text::printable;

const LISTED: usize = 6;

/// A container and its node's position. Two nodes may have containers of one name.
type Key = (usize, ContainerId);

/// The position of a party, and seconds.
pub type Share = (usize, f64);

/// A name, and all the waiting that it caused.
#[derive(Serialize)]
pub struct Party(String, f64);

pub struct Blame<'a> {
    contents: &'a Contents<'a>,
    /// The page's rows in their order, and then those that are only culprits or victims.
    pub parties: Vec<Party>,
    /// Each party's row, if it has one.
    pub rows: Vec<Option<&'a Row>>,
    positions: HashMap<Key, usize>,
    /// Each culprit's greatest victims, among all the rows of its node.
    victims: HashMap<Key, Vec<(ContainerId, &'a Container, Duration)>>,
}

impl<'a> Blame<'a> {
    pub fn new(contents: &'a Contents, rows: impl Iterator<Item = &'a Finding>) -> Self {
        let mut victims = HashMap::<_, Vec<_>>::new();
        for (node, snapshot) in contents.snapshots.iter().enumerate() {
            for row in &snapshot.rows {
                for culprit in &row.culprits {
                    let list = victims.entry((node, culprit.id)).or_default();
                    list.push((row.id, &*row.container, culprit.held));
                    list.sort_by_key(|victim| Reverse(victim.2));
                    list.truncate(LISTED);
                }
            }
        }
        let mut blame = Self {
            contents,
            parties: Vec::new(),
            rows: Vec::new(),
            positions: HashMap::new(),
            victims,
        };
        for Finding { node, row, .. } in rows {
            blame.position((*node, row.id), &row.container);
        }
        blame
    }

    pub fn culprits(&mut self, of: &Finding) -> Vec<Share> {
        let culprits = of.row.culprits.iter().take(LISTED);
        (culprits.map(|it| {
            (
                self.position((of.node, it.id), &it.container),
                seconds(it.held),
            )
        }))
        .collect()
    }

    pub fn victims(&mut self, of: &Finding) -> Vec<Share> {
        let victims = self.victims.remove(&(of.node, of.row.id));
        let victims = victims.into_iter().flatten();
        (victims.map(|(id, it, held)| (self.position((of.node, id), it), seconds(held)))).collect()
    }

    fn position(&mut self, (node, id): Key, container: &Container) -> usize {
        *self.positions.entry((node, id)).or_insert_with(|| {
            let mut name = container.label_in_prose();
            if let nodes @ [_, _, ..] = &self.contents.report.nodes[..] {
                name += &format!(" on {}", nodes[node].node.name);
            }
            let row = self.contents.snapshots[node].row(id);
            let caused = row.map(|row| row.caused);
            self.rows.push(row);
            (self.parties).push(Party(printable(&name), seconds(caused.unwrap_or_default())));
            self.parties.len() - 1
        })
    }
}
