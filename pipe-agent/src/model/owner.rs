//! The workload that a pod belongs to.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};

use super::identity::Workload;

impl Workload {
    /// The agent may read only pods, so a Deployment or CronJob is told from the name that it gave
    /// to the pod's direct owner.
    pub fn of_pod(
        owners: &[OwnerReference],
        labels: &BTreeMap<String, String>,
        created: Option<&Time>,
    ) -> Option<Self> {
        let owner = owners.iter().find(|owner| owner.controller == Some(true))?;
        let (stem, suffix) = owner.name.rsplit_once('-').unwrap_or_default();
        let is_suffix = |label| labels.get(label).is_some_and(|hash| hash == suffix);
        let (kind, name) = match owner.kind.as_str() {
            "Node" => return None,
            "ReplicaSet" if is_suffix("pod-template-hash") => ("Deployment", stem),
            "ReplicaSet" if is_suffix("rollouts-pod-template-hash") => ("Rollout", stem),
            "Job" if is_schedule_time(suffix, created) => ("CronJob", stem),
            kind => (kind, owner.name.as_str()),
        };
        Some(Self {
            name: name.to_owned(),
            kind: kind.to_lowercase(),
        })
    }
}

/// A CronJob numbers a Job with the minute, since 1970, for which it was scheduled.
fn is_schedule_time(suffix: &str, created: Option<&Time>) -> bool {
    const YEAR_MINUTES: u64 = 365 * 24 * 60;
    (suffix.parse().ok().zip(created))
        .is_some_and(|(minute, Time(at))| (at.as_second() / 60).abs_diff(minute) < YEAR_MINUTES)
}
