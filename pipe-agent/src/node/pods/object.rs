//! A Pod as the API server sends it, cut down while it is parsed to what naming needs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use pipe_core::model::identity::{PodName, Workload};
use pipe_core::model::quantity::millicores;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownPod {
    pub name: PodName,
    /// A static pod's cgroups carry this in place of the UID.
    pub config_hash: Option<String>,
    pub containers: Vec<KnownContainer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownContainer {
    pub name: String,
    pub request_millicores: Option<u64>,
    /// Of its present run and the one before.
    pub ids: Vec<String>,
    /// It may be running already, under an id that the status does not tell yet.
    pub is_due: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct PodObject {
    /// Holds only what a watch needs.
    metadata: ObjectMeta,
    pub uid: String,
    pub pod: KnownPod,
}

impl From<Wire> for PodObject {
    fn from(
        Wire {
            metadata,
            spec,
            status,
        }: Wire,
    ) -> Self {
        let statuses = status.init_container_statuses.iter();
        let statuses = statuses
            .chain(&status.container_statuses)
            .chain(&status.ephemeral_container_statuses);
        let containers = [
            spec.init_containers,
            spec.containers,
            spec.ephemeral_containers,
        ]
        .into_iter()
        .flatten()
        .map(|spec| {
            let status = statuses.clone().find(|status| status.name == spec.name);
            container(spec, status)
        });
        let created = metadata.creation_timestamp.map(|at| at.0.as_second());
        let workload = (metadata.owner_references.iter())
            .find(|owner| owner.controller == Some(true))
            .and_then(|it| Workload::behind(&it.kind, &it.name, &metadata.labels, created));
        Self {
            pod: KnownPod {
                name: PodName {
                    workload,
                    namespace: metadata.namespace,
                    pod: metadata.name,
                    container: None,
                },
                config_hash: metadata.annotations.config_hash,
                containers: containers.collect(),
            },
            uid: metadata.uid,
            metadata: ObjectMeta {
                resource_version: metadata.resource_version,
                ..ObjectMeta::default()
            },
        }
    }
}

fn container(spec: Container, status: Option<&Container>) -> KnownContainer {
    // While a resize is pending, the status tells what is in force.
    let in_force = status.and_then(|status| status.resources.requests.cpu.as_deref());
    let request = in_force.or(spec.resources.requests.cpu.as_deref());
    let present = status.and_then(|status| status.id.as_deref());
    let previous = status.and_then(|status| status.last_state.terminated.as_ref()?.id.as_deref());
    KnownContainer {
        request_millicores: request.map_or(Some(0), millicores),
        ids: [present, previous]
            .into_iter()
            .flatten()
            .filter_map(|url| url.rsplit('/').next().map(str::to_owned))
            .collect(),
        is_due: present.is_none_or(str::is_empty),
        name: spec.name,
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    labels: BTreeMap<String, String>,
    annotations: Annotations,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.hash")]
    config_hash: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
    ephemeral_container_statuses: Vec<Container>,
}

/// A container's spec or its status.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    resources: Resources,
    #[serde(rename = "containerID")]
    id: Option<String>,
    last_state: State,
}

#[derive(Default, Deserialize)]
struct State {
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
struct Terminated {
    #[serde(rename = "containerID")]
    id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Requests,
}

#[derive(Default, Deserialize)]
struct Requests {
    cpu: Option<String>,
}

impl kube::Resource for PodObject {
    type DynamicType = ();
    type Scope = k8s_openapi::NamespaceResourceScope;

    fn kind(unit: &()) -> Cow<'_, str> {
        Pod::kind(unit)
    }

    fn group(unit: &()) -> Cow<'_, str> {
        Pod::group(unit)
    }

    fn version(unit: &()) -> Cow<'_, str> {
        Pod::version(unit)
    }

    fn plural(unit: &()) -> Cow<'_, str> {
        Pod::plural(unit)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_the_workload_behind_the_direct_owner() {
        for (kind, owner, expected) in [
            ("ReplicaSet", "my-cart-5d8f", Some("deployment/my-cart")),
            ("ReplicaSet", "canary-77b9", Some("rollout/canary")),
            ("ReplicaSet", "bare-set", Some("replicaset/bare-set")),
            ("StatefulSet", "db-5d8f", Some("statefulset/db-5d8f")),
            ("Job", "backup-29969280", Some("cronjob/backup")),
            ("Job", "backup-20261225", Some("job/backup-20261225")),
            ("Node", "n1", None),
        ] {
            let object = json!({"metadata": {
                "creationTimestamp": "2026-12-25T00:00:03Z",
                "labels": {"pod-template-hash": "5d8f", "rollouts-pod-template-hash": "77b9"},
                "ownerReferences": [
                    {"apiVersion": "v1", "uid": "1", "kind": "ConfigMap", "name": "no-controller"},
                    {"apiVersion": "v1", "uid": "2", "kind": kind, "name": owner, "controller": true},
                ],
            }});
            let workload = PodObject::deserialize(object).unwrap().pod.name.workload;
            let found = workload.map(|workload| format!("{}/{}", workload.kind, workload.name));
            assert_eq!(found.as_deref(), expected);
        }
    }
}
