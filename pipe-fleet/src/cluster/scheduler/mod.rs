//! Where kube-scheduler could put a pod's replacement. Nothing here does I/O.
//!
//! It knows the filters for requests, taints, node affinity, pod affinity and topology spread, but
//! not those for volumes, host ports and devices. Nodes go by their index in the cluster's list.

mod filter;
mod nodes;

use std::collections::HashMap;

pub use self::filter::{Filter, Overlap};
use self::nodes::Nodes;
use super::model::{Cluster, Pod, Resources};
use super::rules::Term;

type Label<'a> = (&'a str, &'a str);

pub struct Scheduler<'a> {
    pub cluster: &'a Cluster,
    nodes: Nodes<'a>,
    /// What no pod has requested, by node.
    free: Vec<Resources>,
    /// Each pod that is on a known node, and the node that it has been given since.
    placed: Vec<(&'a Pod, usize)>,
    /// The rest hold indices of `placed`.
    by_name: HashMap<(&'a str, &'a str), usize>,
    by_label: HashMap<Label<'a>, Vec<usize>>,
    /// The terms of required anti-affinity, by a label that they select, if they need one.
    repelling: HashMap<Option<Label<'a>>, Vec<(usize, &'a Term)>>,
}

impl<'a> Scheduler<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut scheduler = Self {
            cluster,
            nodes: Nodes::new(&cluster.nodes),
            free: Vec::from_iter(cluster.nodes.iter().map(|node| node.allocatable.clone())),
            placed: Vec::new(),
            by_name: HashMap::new(),
            by_label: HashMap::new(),
            repelling: HashMap::new(),
        };
        for pod in &cluster.pods {
            if let Some(node) = pod.node.as_ref().and_then(|name| scheduler.node(name)) {
                scheduler.place(pod, node);
            }
        }
        scheduler
    }

    fn place(&mut self, pod: &'a Pod, node: usize) {
        let at = self.placed.len();
        self.placed.push((pod, node));
        self.reserve(node, &pod.requests);
        self.by_name.insert((&pod.namespace, &pod.name), at);
        for (key, value) in &pod.labels {
            self.by_label.entry((key, value)).or_default().push(at);
        }
        for term in &pod.rules.anti_affinity {
            let labels = (term.needed_labels().last())
                .map_or(vec![None], |labels| labels.into_iter().map(Some).collect());
            for label in labels {
                self.repelling.entry(label).or_default().push((at, term));
            }
        }
    }

    pub fn node(&self, name: &str) -> Option<usize> {
        self.nodes.find(name)
    }

    pub fn node_of(&self, pod: &Pod) -> Option<usize> {
        Some(self.placed[self.index_of(pod)?].1)
    }

    /// The nodes that the pod's selector, node affinity and tolerations allow, in service or not.
    pub fn allowed_nodes(&self, pod: &Pod) -> impl Iterator<Item = usize> + use<> {
        let reach = self.nodes.reach(&pod.rules.nodes);
        (0..self.free.len()).filter(move |&node| reach.allows(node))
    }

    /// Whether those include a node outside the pool.
    pub fn may_leave_pool(&self, pod: &Pod) -> bool {
        self.nodes.reach(&pod.rules.nodes).leaves_pool
    }

    pub fn has_room(&self, node: usize, requests: &Resources) -> bool {
        self.free[node].covers(requests)
    }

    pub fn reserve(&mut self, node: usize, requests: &Resources) {
        self.free[node].subtract(requests);
    }

    pub fn release(&mut self, node: usize, requests: &Resources) {
        self.free[node].add(requests);
    }

    /// From now on, the rules of other pods see this one on that node. No request moves with it.
    pub fn relocate(&mut self, pod: &Pod, node: usize) {
        if let Some(at) = self.index_of(pod) {
            self.placed[at].1 = node;
        }
    }

    fn index_of(&self, pod: &Pod) -> Option<usize> {
        self.by_name.get(&(&*pod.namespace, &*pod.name)).copied()
    }

    fn selects(&self, term: &Term, pod: &Pod) -> bool {
        term.selects((&pod.namespace, &pod.labels), &self.cluster.namespaces)
    }

    /// The pods that the term selects, with their nodes.
    fn selected(&self, term: &Term) -> Vec<(&'a Pod, usize)> {
        let count = |label: &Label| self.by_label.get(label).map_or(0, Vec::len);
        let rarest = (term.needed_labels()).min_by_key(|it| it.iter().map(count).sum::<usize>());
        let mut pods = match rarest {
            Some(labels) => (labels.iter().filter_map(|label| self.by_label.get(label)))
                .flat_map(|having| having.iter().map(|&at| self.placed[at]))
                .collect(),
            None if term.labels.is_none() => Vec::new(),
            None => self.placed.clone(),
        };
        pods.retain(|(pod, _)| self.selects(term, pod));
        pods
    }

    /// The terms of anti-affinity that select this pod, with the pods that have them and their nodes.
    fn repelling(&self, pod: &'a Pod) -> impl Iterator<Item = (&'a Term, &'a Pod, usize)> {
        let labels = pod.labels.iter().map(|(key, value)| (&**key, &**value));
        (labels.map(Some).chain([None]))
            .flat_map(|label| self.repelling.get(&label).into_iter().flatten())
            .filter(move |(_, term)| self.selects(term, pod))
            .map(|&(at, term)| (term, self.placed[at].0, self.placed[at].1))
    }
}
