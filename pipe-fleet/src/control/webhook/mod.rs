//! The admission webhook, which gives new pods their requests. It admits every pod, whatever happens.

pub mod certificate;
pub mod memory;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation};
use serde_json::{Value, json};

use self::certificate::Certificates;
use self::memory::Memory;
use super::bounds::Bounds;
use super::metrics::Metrics;
use super::record::Record;
use crate::cluster::admission::Admission;
use crate::cluster::mark::{MARK, Mark, REQUESTS, opts_out};
use crate::cluster::model::WorkloadId;
use crate::cluster::pod;

pub struct Webhook {
    pub memory: Memory,
    pub certificates: Certificates,
    metrics: Arc<Metrics>,
    /// When each workload's trial was last given to a new pod.
    trials: Mutex<HashMap<WorkloadId, Instant>>,
    /// By then, a pass has seen that pod, unless it was never created.
    trial_pause: Duration,
}

impl Webhook {
    pub fn new(metrics: Arc<Metrics>, trial_pause: Duration) -> Self {
        Self {
            memory: Memory::default(),
            certificates: Certificates::default(),
            metrics,
            trials: Mutex::default(),
            trial_pause,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.memory.is_filled() && self.certificates.serving().is_some()
    }

    /// `None` if the body is no AdmissionReview.
    pub fn review(&self, body: &[u8]) -> Option<Vec<u8>> {
        let review: AdmissionReview<DynamicObject> = serde_json::from_slice(body).ok()?;
        let request: AdmissionRequest<_> = review.try_into().ok()?;
        let unchanged = AdmissionResponse::from(&request);
        let changed = (self.patch(request)).and_then(|it| unchanged.clone().with_patch(it).ok());
        self.metrics.count_admission(changed.is_some());
        serde_json::to_vec(&changed.unwrap_or(unchanged).into_review()).ok()
    }

    fn patch(&self, request: AdmissionRequest<DynamicObject>) -> Option<json_patch::Patch> {
        let is_new_pod = request.operation == Operation::Create
            && request.kind.kind == "Pod"
            && request.sub_resource.is_none();
        let mut object = request
            .object
            .filter(|_| is_new_pod && self.memory.is_filled())?;
        // The API server fills these in later.
        object.metadata.namespace = request.namespace;
        object.metadata.creation_timestamp = Some(Time(Timestamp::now()));
        let has_opted_out = opts_out(
            object
                .metadata
                .annotations
                .as_ref()
                .and_then(|it| it.get(REQUESTS)),
        );
        let old = serde_json::to_value(object).ok()?;
        let pod = pod::pod(serde::Deserialize::deserialize(&old).ok()?)?;
        let id = pod
            .workload
            .as_ref()
            .filter(|_| !has_opted_out && pod.pod_level.is_none())?;
        let record = self.memory.record(id)?;

        let is_on_trial = !request.dry_run && self.takes_trial(id, &record);
        let wanted = match is_on_trial {
            true => record.with_trial(),
            false => record.millicores.clone(),
        };
        let ranges = self.memory.limit_ranges.in_namespace(&id.namespace);
        let quotas = self.memory.quotas.in_namespace(&id.namespace);
        let bounds = Bounds {
            admission: &Admission::of(
                ranges.iter().map(Arc::as_ref),
                quotas.iter().map(Arc::as_ref),
            ),
            room: record.largest_pod,
            is_running: false,
        };
        let millicores = Some(bounds.allow(&pod, &wanted)).filter(|it| !it.is_empty())?;
        let mark = Mark {
            is_inherited: millicores == record.millicores,
            millicores,
            is_on_trial,
            corrections: 0,
        };
        Some(json_patch::diff(&old, &marked(old.clone(), &mark)))
    }

    /// Where no pod can be resized, the leader gives a trial's requests to one new pod.
    fn takes_trial(&self, id: &WorkloadId, record: &Record) -> bool {
        if record.trial.as_ref().is_none_or(|it| it.pod_uid.is_some()) || !self.metrics.is_leader()
        {
            return false;
        }
        let mut trials = self
            .trials
            .lock()
            .expect("nothing panics while it holds the lock");
        trials.retain(|_, given| given.elapsed() < self.trial_pause);
        !trials.contains_key(id) && trials.insert(id.clone(), Instant::now()).is_none()
    }
}

fn marked(mut pod: Value, mark: &Mark) -> Value {
    pod["metadata"]["annotations"][MARK] = json!(mark.text());
    for list in ["initContainers", "containers"] {
        let containers = pod["spec"].get_mut(list).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten() {
            if let Some(request) = container["name"]
                .as_str()
                .and_then(|it| mark.millicores.get(it))
            {
                container["resources"]["requests"]["cpu"] = json!(format!("{request}m"));
            }
        }
    }
    pod
}
