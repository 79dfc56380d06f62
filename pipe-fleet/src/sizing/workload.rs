//! One workload, as the cluster has it now.

use std::time::SystemTime;

use crate::cluster::model::{Container, Controller, Pod, Revision, WorkloadId};

#[derive(Clone)]
pub struct Workload<'a> {
    pub id: &'a WorkloadId,
    /// Without those that are terminating.
    pub pods: Vec<&'a Pod>,
    /// The newest of them, or the template of a CronJob between runs.
    pub pod: &'a Pod,
    /// `None` if it is of a kind that Pipe does not read.
    pub controller: Option<&'a Controller>,
    pub revisions: &'a [Revision],
}

impl Workload<'_> {
    pub fn is_job(&self) -> bool {
        self.id.kind == "cronjob"
    }

    /// Whether `control` sets this container's request.
    pub fn is_managed(&self, container: &str) -> bool {
        let mut marks = self.pods.iter().flat_map(|pod| &pod.mark);
        self.controller.is_some_and(|it| !it.opted_out)
            && marks.any(|mark| mark.millicores.contains_key(container))
    }

    /// Whether its template has had other CPU settings at any time since then.
    pub fn has_changed_since(&self, then: SystemTime) -> bool {
        let Some(controller) = self.controller else {
            return false;
        };
        let differs = |old: &Container| {
            (controller.template.containers.iter())
                .any(|it| it.name == old.name && it.cpu != old.cpu)
        };
        let (mut since, before): (Vec<_>, Vec<_>) =
            self.revisions.iter().partition(|it| it.created > then);
        // After a rollback the newest revision is not the one in use, and would count forever.
        if !since.is_empty() || self.is_job() {
            since.extend(before.into_iter().max_by_key(|it| it.created));
        }
        since.iter().any(|it| it.containers.iter().any(differs))
    }
}
