//! What a namespace's LimitRanges and ResourceQuotas make of a new pod. Nothing here does I/O.

use std::borrow::Cow;
use std::collections::HashMap;

use pipe_core::model::identity::Qos;

use super::model::{
    Allowance, Bounds, Cluster, Container, LimitRange, Pod, Quota, Resource, Resources, Scope,
};

/// Why the API server would not create a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// By this LimitRange.
    LimitRange(String),
    /// By this ResourceQuota.
    Quota(String),
}

/// Some pods, and what replaces them one after another.
#[derive(Clone, Copy)]
pub struct Replacing<'p> {
    /// `None` if the new pods are simply added.
    pub old: Option<&'p Pod>,
    pub new: &'p Pod,
    pub pods: u32,
    /// Each old pod stays until its replacement runs.
    pub surges: bool,
}

#[derive(Clone, Default)]
pub struct Admission<'a> {
    ranges: HashMap<&'a str, Vec<&'a LimitRange>>,
    quotas: HashMap<&'a str, Vec<(&'a Quota, Taken)>>,
}

#[derive(Clone)]
struct Taken {
    used: Resources,
    /// The most that any change so far needs while it rolls out, which may be after the later ones.
    surge: Resources,
}

impl<'a> Admission<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self::of(&cluster.limit_ranges, &cluster.quotas)
    }

    pub fn of(
        ranges: impl IntoIterator<Item = &'a LimitRange>,
        quotas: impl IntoIterator<Item = &'a Quota>,
    ) -> Self {
        let mut admission = Self::default();
        for range in ranges {
            let ranges = admission.ranges.entry(&range.namespace).or_default();
            ranges.push(range);
        }
        for quota in quotas {
            let quotas = admission.quotas.entry(&quota.namespace).or_default();
            let (used, surge) = (quota.used.clone(), Resources::default());
            quotas.push((quota, Taken { used, surge }));
        }
        admission
    }

    /// The pod with these containers, and with the defaults of the LimitRanges, if those admit it.
    pub fn admit<'p>(
        &self,
        pod: &'p Pod,
        mut containers: Vec<Container>,
    ) -> Result<Cow<'p, Pod>, Refusal> {
        let ranges = self.ranges.get(&*pod.namespace).into_iter().flatten();
        let all = ranges.flat_map(|range| range.bounds.iter().map(move |it| (&range.name, it)));
        for (name, bounds) in all.clone().filter(|(_, bounds)| !bounds.is_of_pod) {
            for container in &mut containers {
                let own = container.allowance_mut(bounds.resource);
                own.request = own.request.or(bounds.default.request);
                own.limit = own.limit.or(bounds.default.limit);
                if own.limit.is_some() && own.request > own.limit {
                    return Err(Refusal::LimitRange(name.clone()));
                }
            }
        }
        let pod = pod.with_containers(containers);
        for (name, bounds) in all {
            let holds = match bounds.is_of_pod {
                true => is_within(bounds, pod.total(bounds.resource)),
                false => (pod.containers.iter())
                    .all(|container| is_within(bounds, container.allowance(bounds.resource))),
            };
            if !holds {
                return Err(Refusal::LimitRange(name.clone()));
            }
        }
        Ok(pod)
    }

    /// Whether the quotas admit each of the new pods in its turn.
    pub fn check_quotas(&self, change: Replacing) -> Result<(), Refusal> {
        let quotas = self
            .quotas
            .get(&*change.new.namespace)
            .into_iter()
            .flatten();
        for (quota, taken) in quotas.filter(|(quota, _)| covers(quota, change.new)) {
            let has_room = |(name, &hard): (&String, &i64)| {
                let (old, new) = charges(quota, name, change);
                let surge = if change.surges { old } else { 0 };
                // The most is needed for the first pod or for the last.
                let growth = (new - old).max((new - old).saturating_mul(change.pods.into()));
                let earlier = taken.surge.get(name).filter(|_| growth > 0);
                let needed = growth.saturating_add(surge.max(earlier.unwrap_or(0)));
                !lacks_a_setting(name, change.new)
                    && (new == 0 || needed <= hard - taken.used.get(name).unwrap_or(0))
            };
            if !quota.hard.0.iter().all(has_room) {
                return Err(Refusal::Quota(quota.name.clone()));
            }
        }
        Ok(())
    }

    /// Counts what the change takes, so that later checks see it. What it gives back is not
    /// counted, because the later change may be made first, or alone.
    pub fn spend(&mut self, change: Replacing) {
        let quotas = self.quotas.get_mut(&*change.new.namespace);
        for (quota, Taken { used, surge }) in quotas.into_iter().flatten() {
            let growth = quota.hard.0.keys().map(|name| {
                let (old, new) = charges(quota, name, change);
                let most = surge.0.entry(name.clone()).or_default();
                *most = (*most).max(if change.surges { old } else { 0 });
                let growth = (new - old).max(0).saturating_mul(change.pods.into());
                (name.clone(), growth)
            });
            used.add(&Resources(growth.collect()));
        }
    }
}

fn is_within(bounds: &Bounds, Allowance { request, limit }: Allowance) -> bool {
    let keeps_ratio = |ratio: i64| {
        (request.zip(limit)).is_some_and(|(request, limit)| {
            i128::from(limit) * 1000 <= i128::from(request) * i128::from(ratio)
        })
    };
    (bounds.min).is_none_or(|min| request.unwrap_or(0) >= min && limit.is_none_or(|it| it >= min))
        && (bounds.max).is_none_or(|max| limit.is_some_and(|it| it <= max) && request <= Some(max))
        && bounds.max_ratio.is_none_or(keeps_ratio)
}

fn covers(quota: &Quota, pod: &Pod) -> bool {
    let crosses_namespaces = || {
        (pod.rules.terms()).any(|term| {
            term.namespaces != [pod.namespace.as_str()] || term.namespace_selector.is_some()
        })
    };
    quota.scopes.iter().all(|scope: &Scope| {
        let is_listed = scope.values.contains(&pod.priority_class);
        match (scope.scope_name.as_str(), scope.operator.as_str()) {
            ("Terminating", _) => pod.has_deadline,
            ("NotTerminating", _) => !pod.has_deadline,
            ("BestEffort", _) => pod.qos() == Qos::BestEffort,
            ("NotBestEffort", _) => pod.qos() != Qos::BestEffort,
            ("PriorityClass", "In") => is_listed,
            ("PriorityClass", "NotIn") => !is_listed,
            ("PriorityClass", "DoesNotExist") => pod.priority_class.is_empty(),
            ("PriorityClass", _) => !pod.priority_class.is_empty(),
            ("CrossNamespacePodAffinity", _) => crosses_namespaces(),
            _ => false,
        }
    })
}

/// What one old pod and one new pod count for under this name in the quota.
fn charges(quota: &Quota, name: &str, change: Replacing) -> (i64, i64) {
    let charge = |pod: &Pod| match name {
        _ if !covers(quota, pod) => None,
        "count/pods" => pod.requests.get("pods"),
        "limits.cpu" => pod.total(Resource::Cpu).limit,
        "limits.memory" => pod.total(Resource::Memory).limit,
        // Of any other resource only the request is kept, which is at most the limit.
        _ => {
            (pod.requests).get((name.trim_start_matches("requests.")).trim_start_matches("limits."))
        }
    };
    let [old, new] = [change.old, Some(change.new)].map(|pod| pod.and_then(charge).unwrap_or(0));
    (old, new)
}

/// A quota on CPU or memory refuses a pod unless each of its containers sets that figure.
fn lacks_a_setting(name: &str, pod: &Pod) -> bool {
    let figure = |container: &Container| match name {
        "cpu" | "requests.cpu" => container.cpu.request,
        "memory" | "requests.memory" => container.memory.request,
        "limits.cpu" => container.cpu.limit,
        "limits.memory" => container.memory.limit,
        _ => Some(0),
    };
    pod.pod_level.is_none() && pod.containers.iter().any(|it| figure(it).is_none())
}
