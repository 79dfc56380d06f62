//! A Pod as the API server sends it, cut down to what decides where it may run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Affinity, Toleration, TopologySpreadConstraint};
use pipe_core::model::identity::Workload;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::metadata::{Condition, Metadata, Object, Quantities, is_ready};
use super::model::{Allowance, Container, Labels, Pod, Resources, Restriction, Role, WorkloadId};
use super::resources::most_at_once;
use super::rules::{NodeRules, Rules};

/// The `emptyDir`s that Istio, Linkerd, Consul and Kuma add. A new sidecar fills them again.
const MESH_VOLUMES: [&str; 10] = [
    "istio-envoy",
    "istio-data",
    "workload-socket",
    "workload-certs",
    "credential-socket",
    "linkerd-identity-end-entity",
    "linkerd-proxy-init-xtables-lock",
    "consul-connect-inject-data",
    "kuma-init-tmp",
    "kuma-sidecar-tmp",
];

/// The priority of `system-cluster-critical`, the lower of the two critical classes.
const CRITICAL: i32 = 2_000_000_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    node_name: Option<String>,
    node_selector: Labels,
    tolerations: Vec<Toleration>,
    affinity: Option<Box<Affinity>>,
    topology_spread_constraints: Vec<TopologySpreadConstraint>,
    scheduler_name: Option<String>,
    resource_claims: Vec<IgnoredAny>,
    priority: i32,
    priority_class_name: String,
    active_deadline_seconds: Option<IgnoredAny>,
    host_network: bool,
    volumes: Vec<Volume>,
    init_containers: Vec<ContainerSpec>,
    containers: Vec<ContainerSpec>,
    resources: Option<Requirements>,
    overhead: Quantities,
}

#[derive(Deserialize)]
struct Volume {
    name: String,
    #[serde(flatten)]
    source: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerSpec {
    name: String,
    restart_policy: String,
    resources: Requirements,
    ports: Vec<Port>,
    resize_policy: Vec<ResizePolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResizePolicy {
    resource_name: String,
    restart_policy: String,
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
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
    /// What the conditions say of a resize, before Kubernetes 1.33.
    resize: String,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    /// What is in force.
    resources: Requirements,
}

/// `None` for a pod that has finished.
pub fn pod(object: Object<PodSpec, PodStatus>) -> Option<Pod> {
    let has_finished = matches!(object.status.phase.as_str(), "Succeeded" | "Failed");
    (!has_finished).then(|| build(object.metadata, object.spec, &object.status))
}

/// The pod that a template describes.
pub fn unstarted(metadata: Metadata, spec: PodSpec) -> Pod {
    build(metadata, spec, &PodStatus::default())
}

fn build(metadata: Metadata, spec: PodSpec, status: &PodStatus) -> Pod {
    let created = metadata.creation_timestamp.as_ref();
    let workload = metadata.controller().and_then(|owner| {
        let created = created.map(|at| at.0.as_second());
        Workload::behind(&owner.kind, &owner.name, &metadata.labels, created)
    });
    let pod_level = (spec.resources.as_ref()).map(|it| it.container("", Role::Main));
    let restarts_on_resize = (spec.roles().flat_map(|(it, _)| &it.resize_policy))
        .any(|it| it.resource_name == "cpu" && it.restart_policy == "RestartContainer");
    Pod {
        restarts_on_resize,
        mark: (metadata.annotations.mark.as_ref()).and_then(|it| serde_json::from_str(it).ok()),
        workload: workload.map(|Workload { name, kind }| WorkloadId {
            namespace: metadata.namespace.clone(),
            kind,
            name,
        }),
        created: created.map(|time| time.0.into()),
        ready: is_ready(&status.conditions),
        unschedulable: (status.conditions.iter()).any(|each| each.reason == "Unschedulable"),
        restrictions: restrictions(&metadata, &spec, status),
        requests: spec.requests(status),
        containers: spec.containers(),
        pod_level: pod_level.filter(|it| *it != Container::default()),
        overhead: spec.overhead.0,
        rules: Arc::new(Rules::new(
            (&metadata.namespace, &metadata.labels),
            NodeRules {
                selector: spec.node_selector,
                affinity: None,
                tolerations: spec.tolerations,
            },
            *spec.affinity.unwrap_or_default(),
            spec.topology_spread_constraints,
        )),
        scheduler: (spec.scheduler_name).filter(|name| name != "default-scheduler"),
        priority_class: spec.priority_class_name,
        has_deadline: spec.active_deadline_seconds.is_some(),
        namespace: metadata.namespace,
        name: metadata.name,
        uid: metadata.uid,
        labels: metadata.labels,
        node: spec.node_name,
    }
}

fn restrictions(metadata: &Metadata, spec: &PodSpec, status: &PodStatus) -> BTreeSet<Restriction> {
    let volumes = spec.volumes.iter().filter_map(|Volume { name, source }| {
        match source.keys().next().map_or("emptyDir", String::as_str) {
            "configMap" | "secret" | "projected" | "downwardAPI" | "image" => None,
            "emptyDir" | "gitRepo" | "hostPath" if metadata.annotations.may_lose(name) => None,
            "emptyDir" if MESH_VOLUMES.contains(&name.as_str()) => None,
            "emptyDir" | "gitRepo" => Some(Restriction::EmptyDir),
            "hostPath" => Some(Restriction::HostPath),
            _ => Some(Restriction::Volume),
        }
    });
    let is_resizing = !status.resize.is_empty()
        || (status.conditions.iter())
            .any(|it| it.kind.starts_with("PodResize") && it.status == "True");
    let mut ports = spec.roles().flat_map(|(container, _)| &container.ports);
    let host_port = spec.host_network || ports.any(|port| port.host_port != 0);
    let critical = spec.priority >= CRITICAL || metadata.namespace == "kube-system";
    [
        (Restriction::Static, metadata.annotations.mirror.is_some()),
        (
            Restriction::Terminating,
            metadata.deletion_timestamp.is_some(),
        ),
        (Restriction::Critical, critical),
        (Restriction::OptedOut, metadata.annotations.opt_out()),
        (Restriction::Resizing, is_resizing),
        (Restriction::HostPort, host_port),
        (Restriction::DeviceClaim, !spec.resource_claims.is_empty()),
    ]
    .into_iter()
    .filter_map(|(restriction, holds)| holds.then_some(restriction))
    .chain(volumes)
    .collect()
}

impl PodSpec {
    pub fn containers(&self) -> Vec<Container> {
        let container = |(it, role): (&ContainerSpec, _)| it.resources.container(&it.name, role);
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
    /// During a resize, a container holds the larger of what it asks for and what it has.
    fn requests(&self, status: &PodStatus) -> Resources {
        let statuses = (status.init_container_statuses.iter()).chain(&status.container_statuses);
        let held = |container: &ContainerSpec, resource| {
            let status = statuses.clone().find(|it| it.name == container.name);
            let in_force = status.and_then(|it| it.resources.requests.0.get(resource));
            container.resources.request(resource).max(in_force)
        };
        let all = (self.roles().map(|(it, _)| &it.resources)).chain(&self.resources);
        let names = all.flat_map(|it| it.requests.0.0.keys().chain(it.limits.0.0.keys()));
        let mut requests = self.overhead.0.clone();
        for name in BTreeSet::from_iter(names) {
            let of_pod = self.resources.as_ref().and_then(|it| it.request(name));
            let amounts = self.roles().map(|(it, role)| (role, held(it, name)));
            let total = requests.0.entry(name.clone()).or_default();
            *total = total.saturating_add(of_pod.max(most_at_once(amounts)).unwrap_or(0));
        }
        requests.0.insert("pods".to_owned(), 1000);
        requests
    }
}

impl Requirements {
    fn container(&self, name: &str, role: Role) -> Container {
        let allowance = |resource| Allowance {
            request: self.request(resource).filter(|&amount| amount > 0),
            limit: self.limits.0.get(resource).filter(|&amount| amount > 0),
        };
        Container {
            name: name.to_owned(),
            role,
            cpu: allowance("cpu"),
            memory: allowance("memory"),
        }
    }

    /// A limit stands in for a missing request.
    fn request(&self, resource: &str) -> Option<i64> {
        (self.requests.0.get(resource)).or(self.limits.0.get(resource))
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
    fn a_pod_that_is_being_shrunk_still_holds_what_it_had() {
        let app = |cpu| json!([{"name": "app", "resources": {"requests": {"cpu": cpu}}}]);
        let conditions = json!([{"type": "PodResizeInProgress", "status": "True"}]);
        let pod = read(json!({
            "spec": {"containers": app("1")},
            "status": {"containerStatuses": app("3"), "conditions": conditions},
        }));
        assert_eq!(pod.requests.cores(), 3.0);
        assert_eq!(pod.restrictions, [Restriction::Resizing].into());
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
