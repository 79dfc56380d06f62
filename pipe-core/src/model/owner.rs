//! The workload that a pod belongs to.

use std::collections::BTreeMap;

use super::identity::Workload;

impl Workload {
    /// The workload behind a pod's controller, given the controller's kind and name, the pod's labels
    /// and when the pod was created, in seconds since 1970.
    ///
    /// The agent may read only pods, so a Deployment or CronJob is told from the name that it gave
    /// to the pod's direct owner.
    pub fn behind(
        kind: &str,
        name: &str,
        labels: &BTreeMap<String, String>,
        created: Option<i64>,
    ) -> Option<Self> {
        let (stem, suffix) = name.rsplit_once('-').unwrap_or_default();
        let is_suffix = |label| labels.get(label).is_some_and(|hash| hash == suffix);
        let (kind, name) = match kind {
            "Node" => return None,
            "ReplicaSet" if is_suffix("pod-template-hash") => ("Deployment", stem),
            "ReplicaSet" if is_suffix("rollouts-pod-template-hash") => ("Rollout", stem),
            "Job" if is_schedule_time(suffix, created) => ("CronJob", stem),
            _ => (kind, name),
        };
        Some(Self {
            name: name.to_owned(),
            kind: kind.to_lowercase(),
        })
    }
}

/// A CronJob numbers a Job with the minute, since 1970, for which it was scheduled.
fn is_schedule_time(suffix: &str, created: Option<i64>) -> bool {
    const YEAR_MINUTES: u64 = 365 * 24 * 60;
    (suffix.parse().ok().zip(created))
        .is_some_and(|(minute, second)| (second / 60).abs_diff(minute) < YEAR_MINUTES)
}
