//! What the API server says of a cluster, cut down to what sizing and rebalancing need.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Taint;
use kube::core::Selector;
use pipe_core::model::identity::Qos;
use serde::{Deserialize, Serialize};

use super::mark::Mark;
pub use super::metadata::Labels;
use super::resources::most_at_once;
pub use super::resources::{Allowance, Container, Resource, Resources, Role};
use super::rules::Rules;

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub nodes: Vec<Node>,
    /// Without those that have finished.
    pub pods: Vec<Pod>,
    pub controllers: HashMap<WorkloadId, Controller>,
    pub budgets: Vec<Budget>,
    pub limit_ranges: Vec<LimitRange>,
    pub quotas: Vec<Quota>,
    /// The namespaces' labels. They are read only if some pod's affinity selects by them.
    pub namespaces: HashMap<String, Labels>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Ready, and neither cordoned nor being deleted.
    pub in_service: bool,
    /// `--node-selector` does not choose it.
    pub outside_pool: bool,
    pub cores: f64,
    pub allocatable: Resources,
}

/// The topmost controller of a pod that Pipe can see.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkloadId {
    pub namespace: String,
    /// In lower case, as in the label `workload_type`.
    #[serde(rename = "workload_type")]
    pub kind: String,
    #[serde(rename = "workload")]
    pub name: String,
}

impl WorkloadId {
    /// Its `apiVersion` and `kind`, if it is of a kind that Pipe changes.
    pub fn api_kind(&self) -> (&'static str, &'static str) {
        match self.kind.as_str() {
            "cronjob" => ("batch/v1", "CronJob"),
            "daemonset" => ("apps/v1", "DaemonSet"),
            "statefulset" => ("apps/v1", "StatefulSet"),
            _ => ("apps/v1", "Deployment"),
        }
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.kind, self.name)
    }
}

/// A Deployment or StatefulSet. A DaemonSet or CronJob has no `available` or `rolling_out` to go by.
#[derive(Clone, Debug, Default)]
pub struct Controller {
    pub uid: String,
    /// An annotation on it, or on its template, keeps `control` away.
    pub opted_out: bool,
    /// Of a CronJob, the pods of one run.
    pub replicas: u32,
    pub available: u32,
    pub rolling_out: bool,
    /// A rollout must start a new pod before it may stop an old one.
    pub surges: bool,
    /// An operator owns it, and would undo a patch.
    pub owned: bool,
    /// Without what admission adds to each pod, such as a mesh's sidecar.
    pub template: Pod,
}

impl Controller {
    /// The containers of the pod that would replace this one. Where the pod and the template
    /// differ, a resize or a webhook may be the cause, so the larger figure is taken. With
    /// `has_webhook`, Pipe's own is known to run, and gives what the pod's mark says.
    pub fn containers_after(&self, pod: &Pod, has_webhook: bool) -> Vec<Container> {
        let mut containers = pod.containers.clone();
        let mark =
            (pod.mark.as_ref()).filter(|mark| has_webhook && mark.is_inherited && !self.opted_out);
        for new in &self.template.containers {
            for own in containers.iter_mut().filter(|own| own.name == new.name) {
                for resource in Resource::BOTH {
                    let (own, new) = (own.allowance_mut(resource), new.allowance(resource));
                    own.request = own.request.max(new.request);
                    own.limit = own.limit.max(new.limit);
                }
                if let Some(&request) = mark.and_then(|mark| mark.millicores.get(&own.name)) {
                    own.cpu.request = Some(request);
                }
            }
        }
        containers
    }
}

/// A template that a workload has had, from its ReplicaSet, ControllerRevision or Job.
#[derive(Clone, Debug)]
pub struct Revision {
    pub created: SystemTime,
    pub containers: Vec<Container>,
    /// Of a Job that has completed.
    pub ran_for: Option<Duration>,
}

/// Something in a pod's own manifest that rules out evicting it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restriction {
    Static,
    Terminating,
    Critical,
    OptedOut,
    /// An in-place resize is pending or under way.
    Resizing,
    /// A volume on the node, whose data nobody has said may be lost.
    HostPath,
    Volume,
    HostPort,
    DeviceClaim,
    /// As `HostPath`. It comes last, because the user can allow it.
    EmptyDir,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub created: Option<SystemTime>,
    pub labels: Labels,
    pub workload: Option<WorkloadId>,
    pub node: Option<String>,
    pub ready: bool,
    /// The scheduler has tried, and found no node.
    pub unschedulable: bool,
    pub restrictions: BTreeSet<Restriction>,
    pub rules: Arc<Rules>,
    /// `None` for the default one.
    pub scheduler: Option<String>,
    pub priority_class: String,
    /// It has `activeDeadlineSeconds`, by which a quota may tell pods apart.
    pub has_deadline: bool,
    /// What the scheduler reserves for it, including one unit of the resource `pods`.
    pub requests: Resources,
    /// What its runtime class adds.
    pub overhead: Resources,
    /// `spec.resources`, which stands in for the sum of the containers'.
    pub pod_level: Option<Container>,
    /// In the order in which they start.
    pub containers: Vec<Container>,
    /// One of its containers asks to be restarted when its CPU is resized.
    pub restarts_on_resize: bool,
    pub mark: Option<Box<Mark>>,
}

impl Pod {
    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|it| it.name == name)
    }

    /// A container's CPU request.
    pub fn request_of(&self, container: &str) -> Option<i64> {
        self.container(container)?.cpu.request
    }

    pub fn is_terminating(&self) -> bool {
        self.restrictions.contains(&Restriction::Terminating)
    }

    pub fn qos(&self) -> Qos {
        let deciding = match &self.pod_level {
            Some(_) => self.pod_level.as_slice(),
            None => &self.containers,
        };
        let allowances = || deciding.iter().flat_map(|each| [each.cpu, each.memory]);
        if allowances().all(|each| each == Allowance::default()) {
            Qos::BestEffort
        } else if allowances().all(|each| each.limit.is_some() && each.request == each.limit) {
            Qos::Guaranteed
        } else {
            Qos::Burstable
        }
    }

    /// Whether a kubelet with the static CPU manager gives this container CPUs of its own.
    pub fn may_own_cpus(&self, container: &Container) -> bool {
        let is_whole = container.cpu.request.is_some_and(|it| it % 1000 == 0);
        is_whole && self.pod_level.is_none() && self.qos() == Qos::Guaranteed
    }

    /// The request and the limit of the whole pod, as the scheduler and quotas count them.
    pub fn total(&self, resource: Resource) -> Allowance {
        let overhead = self.overhead.get(resource.name()).unwrap_or(0);
        let sum = |figure: fn(Allowance) -> Option<i64>| {
            let amount = |it: &Container| figure(it.allowance(resource));
            let of_containers =
                most_at_once(self.containers.iter().map(|it| (it.role, amount(it))));
            let amount = self.pod_level.as_ref().and_then(amount).or(of_containers);
            amount.map(|amount| amount.saturating_add(overhead))
        };
        Allowance {
            request: sum(|it| it.request),
            limit: sum(|it| it.limit),
        }
    }

    /// The same pod with other requests and limits.
    pub fn with_containers(&self, containers: Vec<Container>) -> Cow<'_, Self> {
        if containers == self.containers {
            return Cow::Borrowed(self);
        }
        let mut pod = Self {
            containers,
            ..self.clone()
        };
        for resource in Resource::BOTH {
            if let Some(request) = pod.total(resource).request {
                pod.requests.0.insert(resource.name().to_owned(), request);
            }
        }
        Cow::Owned(pod)
    }
}

#[derive(Clone, Debug)]
pub struct LimitRange {
    pub namespace: String,
    pub name: String,
    pub bounds: Vec<Bounds>,
}

/// What a LimitRange asks of one resource, in thousandths.
#[derive(Clone, Debug)]
pub struct Bounds {
    /// Otherwise they are of each container.
    pub is_of_pod: bool,
    pub resource: Resource,
    pub min: Option<i64>,
    pub max: Option<i64>,
    /// Of the limit to the request.
    pub max_ratio: Option<i64>,
    pub default: Allowance,
}

/// A ResourceQuota.
#[derive(Clone, Debug, Default)]
pub struct Quota {
    pub namespace: String,
    pub name: String,
    pub hard: Resources,
    pub used: Resources,
    /// It counts the pods that meet all of these.
    pub scopes: Vec<Scope>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scope {
    pub scope_name: String,
    pub operator: String,
    pub values: Vec<String>,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug)]
pub struct Budget {
    pub namespace: String,
    pub selector: Selector,
    /// How many of its pods the API server would let go now.
    pub allowed: u32,
}

/// A HorizontalPodAutoscaler or VerticalPodAutoscaler that acts on CPU.
#[derive(Clone, Debug)]
pub struct Autoscaler {
    pub target: WorkloadId,
    /// As `hpa/NAME` or `vpa/NAME`.
    pub name: String,
}
