//! What the controller remembers of one workload.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cluster::mark::Requests;
use crate::cluster::model::{Pod, WorkloadId};

/// One namespace's.
pub type Records = BTreeMap<WorkloadId, Record>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// What every pod gets. Each figure is the template's, a raise, or a cut that passed its trial.
    pub millicores: Requests,
    /// By container.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub floors: BTreeMap<String, Floor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    /// How many changes it has had. Their Events are named by it, so that none is recorded twice.
    pub changes: u64,
    pub changed_at: Option<Timestamp>,
    pub raised_at: Option<Timestamp>,
    /// The most millicores that one of its nodes can give a pod, if a request is above the template's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_pod: Option<i64>,
}

/// A request under which the container was seen to wait more.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    pub millicores: i64,
    pub until: Timestamp,
}

/// Lower requests on one replica.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    pub millicores: Requests,
    /// `None` while it waits for a new pod, where none can be resized.
    pub pod_uid: Option<String>,
    /// When the requests were first seen in force.
    pub since: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    /// By container.
    pub before: BTreeMap<String, Comparison>,
}

/// Wait ratios, in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Of the replica on trial.
    pub own: i32,
    /// The mean of the others, if any was measured.
    pub others: Option<i32>,
}

impl Record {
    pub fn is_on_trial(&self, pod: &Pod) -> bool {
        (self.trial.as_ref()).is_some_and(|trial| trial.pod_uid.as_ref() == Some(&pod.uid))
    }

    /// What the replica on trial should have.
    pub fn with_trial(&self) -> Requests {
        let mut requests = self.millicores.clone();
        requests.extend(self.trial.iter().flat_map(|it| it.millicores.clone()));
        requests
    }

    pub fn floor(&self, container: &str) -> Option<i64> {
        Some(self.floors.get(container)?.millicores)
    }
}
