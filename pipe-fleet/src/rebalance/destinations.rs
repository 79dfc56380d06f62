//! The nodes that could take one pod's replacement, and that the steering could bring it to.

use super::plan::TAINT;
use crate::cluster::model::{Pod, Resources};
use crate::cluster::scheduler::{Filter, Overlap, Scheduler};

pub struct Destinations<'s, 'a> {
    scheduler: &'s Scheduler<'a>,
    pod: &'a Pod,
    /// The replacement's.
    requests: &'s Resources,
    filter: Filter<'a>,
    /// How well the pod's soft rules like the node that it is on.
    at_home: Option<[i64; 3]>,
}

impl<'s, 'a> Destinations<'s, 'a> {
    pub fn new(scheduler: &'s Scheduler<'a>, pod: &'a Pod, replacement: &'s Pod) -> Self {
        // A StatefulSet reuses the name, so it waits until the old pod has gone.
        let overlap = match pod.workload.as_ref().map(|id| id.kind.as_str()) {
            Some("statefulset") => Overlap::Gone,
            _ => Overlap::Terminating,
        };
        let filter = scheduler.filter(pod, overlap);
        Self {
            at_home: scheduler.node_of(pod).map(|node| filter.preferences(node)),
            requests: &replacement.requests,
            scheduler,
            pod,
            filter,
        }
    }

    /// Someone else's `PreferNoSchedule` taint rules a node out too: the scheduler would like it no
    /// better than one that Pipe tainted.
    pub fn include(&self, node: usize) -> bool {
        let mut taints = self.scheduler.cluster.nodes[node].taints.iter();
        self.filter.allows(node)
            && self.scheduler.has_room(node, self.requests)
            && taints.all(|taint| taint.key == TAINT || self.pod.rules.nodes.tolerates(taint))
            && !self.would_come_back(node)
    }

    pub fn are_the_same_for_every_replica(&self) -> bool {
        !self.filter.depends_on_pods()
    }

    /// The scheduler gives a taint a weight of 3, and each kind of soft rule a weight of 2. So one
    /// kind that favors the hot node loses to the steering, but two together can win.
    fn would_come_back(&self, node: usize) -> bool {
        let pairs = (self.at_home.into_iter().flatten()).zip(self.filter.preferences(node));
        pairs.filter(|(home, there)| home > there).count() >= 2
    }
}
