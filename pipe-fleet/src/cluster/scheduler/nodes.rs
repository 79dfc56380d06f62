//! What follows from the nodes' labels and taints. Many pods ask the same, so each answer is kept.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::cluster::model::Node;
use crate::cluster::rules::NodeRules;

pub struct Nodes<'a> {
    all: &'a [Node],
    by_name: HashMap<&'a str, usize>,
    reaches: RefCell<HashMap<String, Rc<Reach>>>,
    topologies: RefCell<HashMap<String, Rc<Topology>>>,
}

/// What a pod's rules make of each node.
pub struct Reach {
    pub selects: Vec<bool>,
    pub tolerates: Vec<bool>,
    pub leaves_pool: bool,
}

/// The nodes that share a value of one label, such as their zone, are a domain.
struct Topology {
    domain_of: Vec<Option<u32>>,
    domains: usize,
}

/// A number of pods for each domain of a topology.
pub struct Counts {
    topology: Rc<Topology>,
    pods: Vec<u32>,
}

impl<'a> Nodes<'a> {
    pub fn new(all: &'a [Node]) -> Self {
        Self {
            all,
            by_name: (all.iter().map(|node| node.name.as_str()).zip(0..)).collect(),
            reaches: RefCell::default(),
            topologies: RefCell::default(),
        }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn reach(&self, rules: &NodeRules) -> Rc<Reach> {
        let work_out = || {
            let (selects, tolerates) = (self.all.iter())
                .map(|node| {
                    let mut hard =
                        (node.taints.iter()).filter(|it| it.effect != "PreferNoSchedule");
                    let tolerates = hard.all(|taint| rules.tolerates(taint));
                    (rules.selects(&node.name, &node.labels), tolerates)
                })
                .unzip();
            let mut reach = Reach {
                selects,
                tolerates,
                leaves_pool: false,
            };
            reach.leaves_pool =
                (self.all.iter().zip(0..)).any(|(node, at)| node.outside_pool && reach.allows(at));
            Rc::new(reach)
        };
        // The API's types cannot be hashed, but their text can.
        let mut reaches = self.reaches.borrow_mut();
        (reaches.entry(format!("{rules:?}")).or_insert_with(work_out)).clone()
    }

    /// Counts one pod for each of `nodes`, by the domains of the label `key`.
    pub fn count(&self, key: &str, nodes: impl IntoIterator<Item = usize>) -> Counts {
        let work_out = || {
            let mut numbers = HashMap::new();
            let domain_of = Vec::from_iter(self.all.iter().map(|node| {
                let next = numbers.len() as u32;
                Some(*numbers.entry(node.labels.get(key)?).or_insert(next))
            }));
            let domains = numbers.len();
            Rc::new(Topology { domain_of, domains })
        };
        let mut topologies = self.topologies.borrow_mut();
        let topology = topologies.entry(key.to_owned()).or_insert_with(work_out);
        let mut counts = Counts {
            pods: vec![0; topology.domains],
            topology: topology.clone(),
        };
        nodes.into_iter().for_each(|node| counts.add(node));
        counts
    }
}

impl Reach {
    pub fn allows(&self, node: usize) -> bool {
        self.selects[node] && self.tolerates[node]
    }
}

impl Counts {
    /// `None` for a node that lacks the label.
    pub fn domain(&self, node: usize) -> Option<usize> {
        self.topology.domain_of[node].map(|domain| domain as usize)
    }

    /// The pods in this node's domain.
    pub fn at(&self, node: usize) -> Option<u32> {
        Some(self.pods[self.domain(node)?])
    }

    pub fn add(&mut self, node: usize) {
        if let Some(domain) = self.domain(node) {
            self.pods[domain] += 1;
        }
    }
}
