//! The label and the annotations by which people and `kubectl pipe control` tell each other things.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// `auto` on a namespace, as a label, enrols it. Anything else on a workload, as an annotation,
/// opts that out.
pub const REQUESTS: &str = "pipe/requests";
pub const AUTO: &str = "auto";
/// The annotation of a pod that holds its [`Mark`].
pub const MARK: &str = "pipe/requests-set";

/// CPU requests in millicores, by container.
pub type Requests = BTreeMap<String, i64>;

/// What the controller has given a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    pub millicores: Requests,
    /// The webhook would give a replacement the same.
    pub is_inherited: bool,
    /// These requests have not passed their trial yet.
    pub is_on_trial: bool,
    /// How often someone else changed a request, and the controller put it back.
    pub corrections: u32,
}

impl Mark {
    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("its keys are text")
    }
}

/// A misspelled value counts as opting out.
pub fn opts_out(annotation: Option<&String>) -> bool {
    annotation.is_some_and(|value| value != AUTO)
}
