//! What a pass decides for one workload, as data.

use super::record::{Comparison, Record};
use crate::cluster::mark::{Mark, Requests};
use crate::cluster::model::{Pod, Role, WorkloadId};
use crate::sizing::advice::{Advice, Note};

pub struct Decision {
    pub workload: WorkloadId,
    /// The workload's.
    pub uid: String,
    /// `None` if it is not managed.
    pub record: Option<Record>,
    /// What became of the record.
    pub change: Option<Change>,
    pub resizes: Vec<Resize>,
    pub holds: Vec<Hold>,
    /// Pods that were created with other requests than the webhook should have given them.
    pub missed_pods: usize,
    /// Over all its pods: the templates' requests less the record's.
    pub freed_millicores: i64,
}

impl Decision {
    pub fn new(workload: WorkloadId, uid: String) -> Self {
        Self {
            workload,
            uid,
            record: None,
            change: None,
            resizes: Vec::new(),
            holds: Vec::new(),
            missed_pods: 0,
            freed_millicores: 0,
        }
    }
}

pub enum Change {
    /// Its requests are right as they are, and are the controller's from now on.
    Adopted(Requests),
    /// Each has its step.
    Raised(Vec<Advice>),
    /// On this pod, or on the next new one.
    Trying(Vec<Advice>, Option<String>),
    Lowered(Requests, Vec<Finding>),
    /// With the floors. There is no finding if the trial gave no verdict.
    Undone(Requests, Vec<Finding>),
    /// Raises were taken back, because this quota refuses pods.
    GaveWay(Requests, String),
    Released,
}

/// How a container on trial waited.
pub struct Finding {
    pub pod: String,
    pub container: String,
    pub before: Comparison,
    pub after: Comparison,
}

pub struct Resize {
    pub pod: String,
    pub uid: String,
    /// Empty if only the mark is to be written.
    pub containers: Vec<Resized>,
    /// All the pod's containers.
    pub order: Vec<(String, Role)>,
    pub mark: Mark,
    /// Someone else had changed a request.
    pub puts_back: bool,
}

impl Resize {
    /// One that only empties the mark.
    pub fn of(pod: &Pod) -> Self {
        Self {
            pod: pod.name.clone(),
            uid: pod.uid.clone(),
            containers: Vec::new(),
            order: Vec::new(),
            mark: Mark::default(),
            puts_back: false,
        }
    }
}

pub struct Resized {
    pub name: String,
    pub role: Role,
    pub from: Option<i64>,
    pub to: i64,
}

/// Why something is left as it is.
#[derive(Debug, PartialEq)]
pub enum Hold {
    OptedOut,
    Guaranteed,
    /// One of `advise`'s reasons, for the workload or for one container.
    Advice(Option<String>, Note),
    NoData,
    Floor(String, i64),
    /// A cut cannot be tried.
    Job,
    NoPodToTry,
    QuotaFull(String),
    /// Another controller or webhook keeps changing this pod's requests.
    Contested(String),
    /// This pod's node, or its namespace, has no room for its raise.
    NoRoom(String),
}

impl Hold {
    pub fn is_lack_of_advice_for(&self, container: &str) -> bool {
        matches!(self, Self::Advice(Some(name), note) if name == container && note.prevents_advice())
    }
}
