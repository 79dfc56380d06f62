//! A rebalance as it is reviewed, saved and applied.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::cluster::model::WorkloadId;

/// The key of the `PreferNoSchedule` taint that steers replacements.
pub const TAINT: &str = "pipe/rebalance";

pub fn steering_taint() -> Taint {
    Taint {
        key: TAINT.to_owned(),
        effect: "PreferNoSchedule".to_owned(),
        ..Taint::default()
    }
}

/// Utilization is in percent, and widths are in points.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub schema: u32,
    pub created_at: Timestamp,
    pub node_selector: Option<String>,
    #[serde(default)]
    pub allowed: Allowed,
    pub mean_utilization: f64,
    pub width_points: f64,
    pub predicted_width_points: f64,
    pub steering: Steering,
    pub moves: Vec<Move>,
    /// Further moves that would overdraw a disruption budget, and are left to a later run.
    pub deferred_moves: usize,
    /// How many pods on hot nodes stay, by reason.
    pub staying: BTreeMap<String, usize>,
    /// What would let more pods move.
    #[serde(default)]
    pub remedies: Vec<String>,
    pub nodes: Vec<PlannedNode>,
    pub nodes_without_data: Vec<String>,
}

/// The pods that the user lets move although they would otherwise stay.
#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default)]
#[command(next_help_heading = "Pods that may move too")]
pub struct Allowed {
    /// Those with an emptyDir, whose data is lost
    #[arg(long = "allow-empty-dir")]
    pub empty_dir: bool,

    /// Those of this scheduler, if it filters nodes as the default one does; may be repeated
    #[arg(long = "allow-scheduler", value_name = "NAME", value_delimiter = ',')]
    pub schedulers: Vec<String>,

    /// Those whose replacement may land outside --node-selector
    #[arg(long = "allow-leaving-pool")]
    pub leaving_pool: bool,

    /// Those whose replacement fits only with the request that `control`'s webhook gives it.
    #[arg(skip)]
    #[serde(skip)]
    pub has_webhook: bool,
}

/// Which nodes may take a replacement. The pool's other nodes are tainted meanwhile.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Steering {
    /// The highest utilization that a destination may have before the pod arrives.
    pub warmest_before: f64,
    /// The highest that it may have with the pod.
    pub warmest_after: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    #[serde(flatten)]
    pub workload: WorkloadId,
    pub pod: String,
    pub pod_uid: String,
    pub from: String,
    /// Where it fits. The scheduler may choose another node that the steering allows.
    pub to: String,
    pub used_cores: f64,
    pub request_cores: f64,
    pub delays_others: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedNode {
    pub name: String,
    pub uid: String,
    pub utilization: f64,
    pub predicted_utilization: f64,
    /// Containers own these, so they are no part of the utilization.
    #[serde(default)]
    pub exclusive_cores: f64,
}

/// What a run must know of earlier ones. It is kept in an annotation of the Lease.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunHistory {
    pub last_eviction: Option<Timestamp>,
    /// Workloads whose replacement went wrong, and until when they are left alone.
    #[serde(rename = "resting")]
    pub backoff: BTreeMap<String, Timestamp>,
    /// The evictions of the hour before the last one, and that one.
    #[serde(default)]
    pub recent_evictions: Vec<Timestamp>,
}

impl RunHistory {
    pub fn evictions_in_the_hour_before(&self, now: Timestamp) -> Vec<Timestamp> {
        let recent = self.recent_evictions.iter().copied();
        recent
            .filter(|&at| now.duration_since(at) < SignedDuration::from_hours(1))
            .collect()
    }

    pub fn count_eviction(&mut self, now: Timestamp) {
        self.recent_evictions = self.evictions_in_the_hour_before(now);
        self.recent_evictions.push(now);
        self.last_eviction = Some(now);
    }
}

impl Move {
    pub fn name(&self) -> String {
        format!("{}/{}", self.workload.namespace, self.pod)
    }
}

/// What became of a move.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The replacement is ready on this node.
    Moved(String),
    /// The pod was not evicted, for this reason.
    Skipped(String),
    /// The replacement is ready, but on this node, which it was steered away from.
    CameBack(String),
    Pending,
    NotReady,
}
