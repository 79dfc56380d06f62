//! How much CPU the nodes of a pool, and their pods, have used.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The nodes' use of CPU over a window.
#[derive(Clone, Debug, Default)]
pub struct PoolUsage {
    pub nodes: BTreeMap<String, NodeUsage>,
    /// Nodes that are known to exist, or did within the window, and give no data now.
    pub silent: BTreeSet<String>,
    /// The user says that every node gives whole CPUs to the containers that qualify.
    pub all_are_static: bool,
}

impl PoolUsage {
    /// Keeps the named nodes alone, and counts as silent those of them that gave no data.
    pub fn restrict_to(&mut self, mut pool: BTreeSet<String>) {
        self.nodes.retain(|name, _| pool.remove(name));
        self.silent = pool;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct NodeUsage {
    /// The share of its shared CPUs' time that was not idle, in percent.
    pub utilization: f64,
    pub cores: f64,
    /// Those of its cores that containers own. Nothing else runs on them, so they are never crowded.
    pub exclusive_cores: f64,
    /// Its cores, times the share of the window that its data covers.
    pub cores_seen: f64,
}

impl NodeUsage {
    pub fn shared_cores(&self) -> f64 {
        self.cores - self.exclusive_cores
    }
}

/// By node, then by namespace and name. Pods that ended within the window are here too.
pub type PodUsages = HashMap<String, HashMap<(String, String), PodUsage>>;

#[derive(Clone, Copy, Debug)]
pub struct PodUsage {
    /// CPU used, divided by the whole window.
    pub cores: f64,
    /// The share of its node's samples in which the pod appears, from 0 to 1.
    pub presence: f64,
    /// Whether it kept its neighbors waiting for a time that matters.
    pub delays_others: bool,
    /// It belongs to no Deployment or StatefulSet, as a Job's pod does. Others like it will come
    /// and go, so its load stays with the node after it has ended.
    pub is_passing: bool,
}
