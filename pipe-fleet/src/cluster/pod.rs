//! A Pod as the API server sends it, cut down to what decides where it may run.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use pipe_core::model::identity::Workload;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::metadata::{Condition, Metadata, Object, Quantities, is_ready, selector};
use super::model::{
    Allowance, AntiAffinityTerm, Container, Labels, Pod, Resources, Restriction, Role, WorkloadId,
};

/// The priority of `system-cluster-critical`, the lower of the two critical classes.
const CRITICAL: i32 = 2_000_000_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
    node_selector: Labels,
    tolerations: Vec<Toleration>,
    affinity: Option<Box<Affinity>>,
    topology_spread_constraints: Vec<IgnoredAny>,
    scheduler_name: Option<String>,
    resource_claims: Vec<IgnoredAny>,
    priority: i32,
    host_network: bool,
    volumes: Vec<BTreeMap<String, IgnoredAny>>,
    init_containers: Vec<ContainerSpec>,
    containers: Vec<ContainerSpec>,
    resources: Option<Requirements>,
    overhead: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerSpec {
    name: String,
    restart_policy: String,
    resources: Requirements,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Quantities,
    limits: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    host_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
}

/// `None` for a pod that has finished.
pub fn pod(object: Object<PodSpec, PodStatus>) -> Option<Pod> {
    let (metadata, spec, status) = (object.metadata, object.spec, object.status);
    if matches!(status.phase.as_str(), "Succeeded" | "Failed") {
        return None;
    }
    let created = metadata.creation_timestamp.as_ref();
    let workload = (metadata.owner_references.iter())
        .find(|owner| owner.controller == Some(true))
        .and_then(|owner| {
            let created = created.map(|at| at.0.as_second());
            Workload::behind(&owner.kind, &owner.name, &metadata.labels, created)
        });
    Some(Pod {
        workload: workload.map(|Workload { name, kind }| WorkloadId {
            namespace: metadata.namespace.clone(),
            kind,
            name,
        }),
        created: created.map(|time| time.0.into()),
        ready: is_ready(&status.conditions),
        unschedulable: (status.conditions.iter()).any(|each| each.reason == "Unschedulable"),
        restrictions: restrictions(&metadata, &spec),
        anti_affinity: spec.anti_affinity(),
        requests: spec.requests(),
        containers: spec.containers(),
        has_pod_level_resources: spec.resources.is_some(),
        namespace: metadata.namespace,
        name: metadata.name,
        uid: metadata.uid,
        labels: metadata.labels,
        node: spec.node_name,
        node_selector: spec.node_selector,
        tolerations: spec.tolerations,
    })
}

fn restrictions(metadata: &Metadata, spec: &PodSpec) -> BTreeSet<Restriction> {
    let sources = spec.volumes.iter().flat_map(BTreeMap::keys);
    let volumes = sources.filter_map(|source| match source.as_str() {
        "name" | "configMap" | "secret" | "projected" | "downwardAPI" | "image" => None,
        "emptyDir" | "hostPath" | "gitRepo" => Some(Restriction::LocalStorage),
        _ => Some(Restriction::Volume),
    });
    let mut ports = spec.roles().flat_map(|(container, _)| &container.ports);
    let host_port = spec.host_network || ports.any(|port| port.host_port != 0);
    let affinity = spec
        .affinity
        .as_deref()
        .is_some_and(|a| *a != Affinity::default());
    let spread = !spec.topology_spread_constraints.is_empty();
    let critical = spec.priority >= CRITICAL || metadata.namespace == "kube-system";
    let custom = !spec.resource_claims.is_empty()
        || (spec.scheduler_name.as_ref()).is_some_and(|name| name != "default-scheduler");
    [
        (Restriction::Static, metadata.annotations.mirror.is_some()),
        (
            Restriction::Terminating,
            metadata.deletion_timestamp.is_some(),
        ),
        (Restriction::Critical, critical),
        (Restriction::OptedOut, metadata.annotations.opt_out()),
        (Restriction::Affinity, affinity),
        (Restriction::TopologySpread, spread),
        (Restriction::HostPort, host_port),
        (Restriction::CustomPlacement, custom),
    ]
    .into_iter()
    .filter_map(|(restriction, holds)| holds.then_some(restriction))
    .chain(volumes)
    .collect()
}

impl PodSpec {
    pub fn containers(&self) -> Vec<Container> {
        let container = |(spec, role): (&ContainerSpec, Role)| Container {
            name: spec.name.clone(),
            role,
            cpu: spec.resources.allowance("cpu"),
            memory: spec.resources.allowance("memory"),
        };
        self.roles().map(container).collect()
    }

    /// In the order in which they start.
    fn roles(&self) -> impl Iterator<Item = (&ContainerSpec, Role)> {
        let init = (self.init_containers.iter()).map(|spec| match spec.restart_policy.as_str() {
            "Always" => (spec, Role::Sidecar),
            _ => (spec, Role::Init),
        });
        init.chain(self.containers.iter().map(|spec| (spec, Role::Main)))
    }

    /// The scheduler's sum: the most that is ever requested at once, and the runtime's overhead.
    fn requests(&self) -> Resources {
        let (mut running, mut most) = (Resources::default(), Resources::default());
        for (container, role) in self.roles() {
            let requests = &container.resources.requests.0;
            if role == Role::Init {
                let mut meanwhile = running.clone();
                meanwhile.add(requests);
                most.raise_to(&meanwhile);
            } else {
                running.add(requests);
            }
        }
        running.raise_to(&most);
        if let Some(of_pod) = &self.resources {
            running.raise_to(&of_pod.requests.0);
        }
        running.add(&self.overhead.0);
        running.0.insert("pods".to_owned(), 1000);
        running
    }

    fn anti_affinity(&self) -> Vec<AntiAffinityTerm> {
        let anti = self.affinity.iter().flat_map(|a| &a.pod_anti_affinity);
        let required = anti.flat_map(|a| &a.required_during_scheduling_ignored_during_execution);
        required
            .flatten()
            .filter_map(|term| {
                Some(AntiAffinityTerm {
                    all_namespaces: term.namespaces.is_some() || term.namespace_selector.is_some(),
                    selector: selector(term.label_selector.clone())?,
                })
            })
            .collect()
    }
}

impl Requirements {
    /// As Kubernetes reads it: a limit stands in for a missing request, and zero is none.
    fn allowance(&self, resource: &str) -> Allowance {
        let limit = self.limits.0.get(resource);
        let request = self.requests.0.get(resource).or(limit);
        Allowance {
            request: request.filter(|&amount| amount > 0),
            limit: limit.filter(|&amount| amount > 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(object: Value) -> Pod {
        pod(serde_json::from_value(object).unwrap()).unwrap()
    }

    #[test]
    fn requests_add_up_as_in_the_scheduler() {
        let cpu =
            |cpu, policy| json!({"resources": {"requests": {"cpu": cpu}}, "restartPolicy": policy});
        let cores = |init| {
            let spec = json!({
                "initContainers": [cpu("100m", "Always"), cpu(init, ""), cpu("200m", "Always")],
                "containers": [cpu("1", ""), cpu("500m", "")],
                "overhead": {"cpu": "10m"},
            });
            read(json!({"spec": spec})).requests.cores()
        };
        assert_eq!([cores("1"), cores("3")], [1.81, 3.11]);
    }

    #[test]
    fn what_charts_leave_empty_or_consent_to_is_no_restriction() {
        let pod = read(json!({
            "metadata": {"annotations": {
                "karpenter.sh/do-not-disrupt": "false",
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
            }},
            "spec": {
                "affinity": {}, "schedulerName": "default-scheduler", "priority": 1000,
                "volumes": [{"name": "token", "projected": {}}],
                "containers": [{"ports": [{"containerPort": 80}]}],
            },
        }));
        assert_eq!(pod.restrictions, BTreeSet::new());
    }
}
