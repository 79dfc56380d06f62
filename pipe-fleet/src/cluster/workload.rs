//! Controllers and their past templates as the API server sends them, cut down while they are parsed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::mark::opts_out;
use super::metadata::{Metadata, Object};
use super::model::{Controller, Revision, WorkloadId};
use super::pod::{self, PodSpec};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(alias = "parallelism")]
    replicas: Option<u32>,
    paused: bool,
    #[serde(alias = "updateStrategy")]
    strategy: Strategy,
    template: Object<PodSpec, IgnoredAny>,
    job_template: Option<Box<Object<Spec, IgnoredAny>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_unavailable: Option<IntOrString>,
    max_surge: Option<IntOrString>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: i64,
    replicas: u32,
    updated_replicas: u32,
    available_replicas: u32,
    start_time: Option<Time>,
    completion_time: Option<Time>,
}

pub fn controller(kind: &str, object: Object<Spec, Status>) -> (WorkloadId, Controller) {
    let (metadata, status) = (object.metadata, object.status);
    let mut spec = object.spec;
    if let Some(job) = spec.job_template.take() {
        spec = job.spec;
    }
    let replicas = spec.replicas.unwrap_or(1);
    let update = &spec.strategy.rolling_update;
    // A Deployment rounds a percentage down, and a DaemonSet up.
    let is_zero = |amount: &Option<IntOrString>, of: u32| match amount {
        Some(IntOrString::Int(pods)) => *pods == 0,
        Some(IntOrString::String(share)) => {
            (share.trim_end_matches('%').parse()).is_ok_and(|it: u32| it.saturating_mul(of) < 100)
        }
        None => false,
    };
    let of = if kind == "deployment" { replicas } else { 100 };
    spec.template.metadata.namespace = metadata.namespace.clone();
    let controller = Controller {
        uid: metadata.uid.clone(),
        opted_out: [&metadata, &spec.template.metadata]
            .iter()
            .any(|it| opts_out(it.annotations.requests.as_ref())),
        replicas,
        available: status.available_replicas,
        rolling_out: spec.paused
            || metadata.deletion_timestamp.is_some()
            || status.observed_generation < metadata.generation
            || status.replicas != replicas
            || status.updated_replicas != replicas,
        surges: is_zero(&update.max_unavailable, of) && !is_zero(&update.max_surge, 100),
        owned: metadata.controller().is_some(),
        template: pod::unstarted(spec.template.metadata, spec.template.spec),
    };
    let id = WorkloadId {
        namespace: metadata.namespace,
        kind: kind.to_owned(),
        name: metadata.name,
    };
    (id, controller)
}

/// A ReplicaSet, a Job or a ControllerRevision. The last has its spec inside `data`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Offspring {
    metadata: Metadata,
    spec: Spec,
    status: Status,
    data: serde_json::Value,
}

pub fn revision(mut object: Offspring) -> Option<(WorkloadId, Revision)> {
    let owner = object.metadata.controller()?;
    // An operator may keep anything in a ControllerRevision of its own.
    let spec = match object.data.get_mut("spec") {
        Some(spec) => serde_json::from_value(spec.take()).ok()?,
        None => object.spec,
    };
    let id = WorkloadId {
        namespace: object.metadata.namespace.clone(),
        kind: owner.kind.to_lowercase(),
        name: owner.name.clone(),
    };
    let run = object.status.start_time.zip(object.status.completion_time);
    let revision = Revision {
        created: object.metadata.creation_timestamp?.0.into(),
        containers: spec.template.spec.containers(),
        ran_for: run.map(|(start, end)| end.0.duration_since(start.0).unsigned_abs()),
    };
    Some((id, revision))
}
