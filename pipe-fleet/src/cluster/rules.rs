//! What a pod's manifest says of the nodes that it may run on, and of the pods beside it.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{
    Affinity, NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, PreferredSchedulingTerm,
    Taint, Toleration, TopologySpreadConstraint, WeightedPodAffinityTerm,
};
use kube::core::{Expression, Selector, SelectorExt};

use super::metadata::{Labels, selector};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub nodes: NodeRules,
    pub affinity: Vec<Term>,
    pub anti_affinity: Vec<Term>,
    pub spread: Vec<Spread>,
    pub preferred_nodes: Vec<PreferredSchedulingTerm>,
    /// With their weights, which are negative for anti-affinity.
    pub preferred_pods: Vec<(i32, Term)>,
    pub preferred_spread: Vec<Term>,
}

/// The hard rules that depend on the node alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeRules {
    pub selector: Labels,
    /// A node must match one of these.
    pub affinity: Option<Vec<NodeSelectorTerm>>,
    pub tolerations: Vec<Toleration>,
}

/// Some pods, and the label of nodes by which they are counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Term {
    pub topology_key: String,
    /// `None` selects no pod.
    pub labels: Option<Vec<Expression>>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
}

/// A topology spread constraint with `DoNotSchedule`.
#[derive(Clone, Debug, PartialEq)]
pub struct Spread {
    pub term: Term,
    pub max_skew: u32,
    pub min_domains: usize,
    /// Whether to leave out the nodes that the pod does not select.
    pub honors_affinity: bool,
    /// Whether to leave out the nodes whose taints it does not tolerate.
    pub honors_taints: bool,
}

impl Rules {
    pub fn new(
        (namespace, labels): (&str, &Labels),
        mut nodes: NodeRules,
        affinity: Affinity,
        constraints: Vec<TopologySpreadConstraint>,
    ) -> Self {
        let of_nodes = affinity.node_affinity.unwrap_or_default();
        let near = affinity.pod_affinity.unwrap_or_default();
        let apart = affinity.pod_anti_affinity.unwrap_or_default();
        let required = |terms: Option<Vec<_>>| {
            Vec::from_iter((terms.into_iter().flatten()).map(|it| Term::new(namespace, it)))
        };
        let preferred = |sign: i32, terms: Option<Vec<WeightedPodAffinityTerm>>| {
            let terms = terms.into_iter().flatten();
            terms.map(move |it| (sign * it.weight, Term::new(namespace, it.pod_affinity_term)))
        };
        let (soft, hard): (Vec<_>, Vec<_>) =
            (constraints.into_iter()).partition(|it| it.when_unsatisfiable == "ScheduleAnyway");
        let spread = |constraint| Spread::new(namespace, labels, constraint);
        nodes.affinity = (of_nodes.required_during_scheduling_ignored_during_execution)
            .map(|required| required.node_selector_terms);
        let (near_soft, apart_soft) = (
            near.preferred_during_scheduling_ignored_during_execution,
            apart.preferred_during_scheduling_ignored_during_execution,
        );
        Self {
            nodes,
            affinity: required(near.required_during_scheduling_ignored_during_execution),
            anti_affinity: required(apart.required_during_scheduling_ignored_during_execution),
            spread: hard.into_iter().map(spread).collect(),
            preferred_nodes: (of_nodes.preferred_during_scheduling_ignored_during_execution)
                .unwrap_or_default(),
            preferred_pods: (preferred(1, near_soft).chain(preferred(-1, apart_soft))).collect(),
            preferred_spread: soft.into_iter().map(|it| spread(it).term).collect(),
        }
    }

    /// Those of its affinity and anti-affinity, hard and soft.
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        let preferred = self.preferred_pods.iter().map(|(_, term)| term);
        (self.affinity.iter().chain(&self.anti_affinity)).chain(preferred)
    }
}

impl NodeRules {
    pub fn selects(&self, name: &str, labels: &Labels) -> bool {
        let any_matches = |terms: &Vec<_>| terms.iter().any(|term| matches(term, name, labels));
        (self.selector.iter()).all(|(key, value)| labels.get(key) == Some(value))
            && self.affinity.as_ref().is_none_or(any_matches)
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let is_open_or = |field: &Option<String>, value: &str| {
            (field.as_deref()).is_none_or(|field| field.is_empty() || field == value)
        };
        let value = taint.value.as_deref().unwrap_or_default();
        self.tolerations.iter().any(|toleration| {
            is_open_or(&toleration.effect, &taint.effect)
                && is_open_or(&toleration.key, &taint.key)
                && (toleration.operator.as_deref() == Some("Exists")
                    || is_open_or(&toleration.operator, "Equal")
                        && toleration.value.as_deref().unwrap_or_default() == value)
        })
    }
}

/// Whether the node with this name and these labels meets the term. An empty term matches none.
pub fn matches(term: &NodeSelectorTerm, name: &str, labels: &Labels) -> bool {
    let of_labels = (term.match_expressions.iter().flatten())
        .map(|it| meets(it, labels.get(&it.key).map(String::as_str)));
    let of_name = (term.match_fields.iter().flatten()).map(|it| meets(it, Some(name)));
    (of_labels.chain(of_name)).reduce(|a, b| a && b) == Some(true)
}

fn meets(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = || values.iter().any(|listed| Some(listed.as_str()) == value);
    let order = || Some((value?.parse::<i64>().ok()?).cmp(&values.first()?.parse().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed(),
        "NotIn" => !is_listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}

impl Term {
    /// The API server has merged `matchLabelKeys` and `mismatchLabelKeys` into a pod's selector.
    fn new(own_namespace: &str, term: PodAffinityTerm) -> Self {
        let mut namespaces = term.namespaces.unwrap_or_default();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(own_namespace.to_owned());
        }
        Self {
            topology_key: term.topology_key,
            labels: selector(term.label_selector).map(Vec::from_iter),
            namespaces,
            namespace_selector: selector(term.namespace_selector),
        }
    }

    /// Whether it selects a pod of this namespace that has these labels.
    pub fn selects(
        &self,
        (namespace, labels): (&String, &Labels),
        namespaces: &HashMap<String, Labels>,
    ) -> bool {
        let by_labels = |selector: &Selector| {
            selector.matches(namespaces.get(namespace).unwrap_or(&Labels::new()))
        };
        (self.namespaces.contains(namespace)
            || self.namespace_selector.as_ref().is_some_and(by_labels))
            && (self.labels.as_ref()).is_some_and(|all| all.iter().all(|it| it.matches(labels)))
    }

    /// Lists of labels. A pod that it selects has one label of each list.
    pub fn needed_labels(&self) -> impl Iterator<Item = Vec<(&str, &str)>> {
        self.labels.iter().flatten().filter_map(|it| match it {
            Expression::Equal(key, value) => Some(vec![(key.as_str(), value.as_str())]),
            Expression::In(key, values) => {
                Some(Vec::from_iter(values.iter().map(|it| (&**key, &**it))))
            }
            _ => None,
        })
    }
}

impl Spread {
    fn new(namespace: &str, labels: &Labels, constraint: TopologySpreadConstraint) -> Self {
        let as_own = |key: String| Some(Expression::Equal(key.clone(), labels.get(&key)?.clone()));
        let own = constraint.match_label_keys.into_iter().flatten();
        let selected = selector(constraint.label_selector)
            .map(|selector| Vec::from_iter(selector.into_iter().chain(own.filter_map(as_own))));
        Self {
            term: Term {
                topology_key: constraint.topology_key,
                // Here, unlike in an affinity, an empty selector counts no pod.
                labels: selected.filter(|expressions| !expressions.is_empty()),
                namespaces: vec![namespace.to_owned()],
                namespace_selector: None,
            },
            max_skew: constraint.max_skew.unsigned_abs(),
            min_domains: constraint.min_domains.unwrap_or(1).unsigned_abs() as usize,
            honors_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
            honors_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
        }
    }
}
