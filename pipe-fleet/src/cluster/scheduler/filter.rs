//! The rules of one pod, worked out once so that trying a node is cheap.

use std::collections::{BTreeMap, HashSet};
use std::ptr;
use std::rc::Rc;

use super::Scheduler;
use super::nodes::{Counts, Reach};
use crate::cluster::model::{Node, Pod};
use crate::cluster::rules::{Spread, Term, matches};

/// What has become of a pod when its replacement is scheduled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    Gone,
    /// It is stopping, or has just stopped. The replacement must be allowed in either case.
    Terminating,
    Running,
}

pub struct Filter<'a> {
    nodes: &'a [Node],
    pod: &'a Pod,
    reach: Rc<Reach>,
    /// A node's domain must have none of these pods.
    shunned: Vec<Counts>,
    /// It must have the label, and the number of these pods in its domain must be in the range.
    bounded: Vec<(Counts, u32, u32)>,
    preferred_pods: Vec<(i32, Counts)>,
    preferred_spread: Vec<Counts>,
}

impl<'a> Scheduler<'a> {
    /// For the pod that will replace this one.
    pub fn filter(&self, pod: &'a Pod, overlap: Overlap) -> Filter<'a> {
        let (rules, reach) = (&pod.rules, self.nodes.reach(&pod.rules.nodes));
        let census = Census {
            scheduler: self,
            pod,
            overlap,
        };
        let running = |term: &Term| self.nodes.count(&term.topology_key, census.running(term));
        Filter {
            nodes: &self.cluster.nodes,
            pod,
            shunned: census.shunned(),
            bounded: (census.affinity().into_iter())
                .chain(census.spread(&reach))
                .collect(),
            preferred_pods: (rules.preferred_pods.iter())
                .map(|(weight, term)| (*weight, running(term)))
                .collect(),
            preferred_spread: rules.preferred_spread.iter().map(running).collect(),
            reach,
        }
    }
}

impl Filter<'_> {
    /// Whether every hard rule allows the node. Whether it has room is a separate question.
    pub fn allows(&self, node: usize) -> bool {
        let is_within = |(counts, least, most): &(Counts, u32, u32)| {
            (counts.at(node)).is_some_and(|pods| (*least..=*most).contains(&pods))
        };
        self.reach.allows(node)
            && self.bounded.iter().all(is_within)
            && (self.shunned.iter()).all(|counts| counts.at(node).unwrap_or(0) == 0)
            && self.nodes[node].in_service
    }

    /// How well each of the three kinds of soft rule likes the node. More is better.
    pub fn preferences(&self, node: usize) -> [i64; 3] {
        let Node { name, labels, .. } = &self.nodes[node];
        let met = (self.pod.rules.preferred_nodes.iter())
            .filter(|term| matches(&term.preference, name, labels));
        let pods = |counts: &Counts| i64::from(counts.at(node).unwrap_or(0));
        let near = (self.preferred_pods.iter()).map(|(weight, it)| i64::from(*weight) * pods(it));
        [
            met.map(|term| i64::from(term.weight)).sum(),
            near.sum(),
            -self.preferred_spread.iter().map(pods).sum::<i64>(),
        ]
    }

    /// If not, it answers the same for every replica, wherever that is now.
    pub fn depends_on_pods(&self) -> bool {
        let soft = self.preferred_pods.len() + self.preferred_spread.len();
        self.shunned.len() + self.bounded.len() + soft > 0
    }
}

/// Counts the pods that the replacement will meet.
struct Census<'s, 'a> {
    scheduler: &'s Scheduler<'a>,
    pod: &'a Pod,
    overlap: Overlap,
}

impl Census<'_, '_> {
    fn is_there(&self, other: &Pod) -> bool {
        self.overlap != Overlap::Gone || !ptr::eq(other, self.pod)
    }

    fn is_running(&self, other: &Pod) -> bool {
        !other.is_terminating() && (self.overlap == Overlap::Running || !ptr::eq(other, self.pod))
    }

    /// The node of each running pod that the term selects.
    fn running(&self, term: &Term) -> impl Iterator<Item = usize> {
        let selected = self.scheduler.selected(term).into_iter();
        selected.filter_map(|(other, node)| self.is_running(other).then_some(node))
    }

    /// Anti-affinity works both ways, and holds until a pod has gone altogether.
    fn shunned(&self) -> Vec<Counts> {
        let scheduler = self.scheduler;
        let own = self.pod.rules.anti_affinity.iter().flat_map(|term| {
            let selected = scheduler.selected(term).into_iter();
            selected.map(move |(other, node)| (term, other, node))
        });
        let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (term, other, node) in own.chain(scheduler.repelling(self.pod)) {
            if self.is_there(other) {
                by_key.entry(&term.topology_key).or_default().push(node);
            }
        }
        let count = |(key, nodes): (&String, _)| scheduler.nodes.count(key, nodes);
        by_key.into_iter().map(count).collect()
    }

    /// Only a pod that meets all the terms counts. If there is none, a pod that meets them itself
    /// may go anywhere, or no group could ever start.
    fn affinity(&self) -> Vec<(Counts, u32, u32)> {
        let (scheduler, terms) = (self.scheduler, &self.pod.rules.affinity);
        let meets_all = |pod: &Pod| terms.iter().all(|term| scheduler.selects(term, pod));
        let mut found = (terms.first()).map_or(Vec::new(), |term| scheduler.selected(term));
        found.retain(|(other, _)| self.is_there(other) && meets_all(other));
        let is_first = meets_all(self.pod) && found.iter().all(|(it, _)| !self.is_running(it));
        found.retain(|(other, _)| is_first || self.is_running(other));
        let least = u32::from(!(is_first && found.is_empty()));
        let bound = |term: &Term| {
            let nodes = found.iter().map(|&(_, node)| node);
            let counts = scheduler.nodes.count(&term.topology_key, nodes);
            (counts, least, u32::MAX)
        };
        terms.iter().map(bound).collect()
    }

    /// With the replacement, a domain may have at most `max_skew` pods more than the emptiest.
    fn spread(&self, reach: &Reach) -> Vec<(Counts, u32, u32)> {
        let (scheduler, all) = (self.scheduler, &self.pod.rules.spread);
        let count = |it: &Spread, nodes| scheduler.nodes.count(&it.term.topology_key, nodes);
        let topologies = Vec::from_iter(all.iter().map(|spread| count(spread, Vec::new())));
        let bound = |spread: &Spread| {
            let takes_part = |&node: &usize| {
                (reach.selects[node] || !spread.honors_affinity)
                    && (reach.tolerates[node] || !spread.honors_taints)
                    && topologies.iter().all(|it| it.domain(node).is_some())
            };
            let pods = self.running(&spread.term).filter(takes_part);
            let counts = count(spread, pods.collect());
            let nodes = (0..reach.selects.len()).filter(takes_part);
            let mut domains = HashSet::new();
            let has_enough = (nodes.clone()).any(|node| {
                domains.insert(counts.domain(node)) && domains.len() >= spread.min_domains
            });
            let fewest = nodes.filter_map(|node| counts.at(node)).min();
            let fewest = fewest.filter(|_| has_enough).unwrap_or(0);
            let own = u32::from(scheduler.selects(&spread.term, self.pod));
            (counts, 0, (fewest + spread.max_skew).saturating_sub(own))
        };
        all.iter().map(bound).collect()
    }
}
