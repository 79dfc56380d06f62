//! What a cgroup is called, whom it belongs to and what limits it.

use std::time::Duration;

/// The inode of a cgroup's directory under the CPU controller. Never reused while a node is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CgroupId(pub u64);

impl CgroupId {
    /// Sums the cgroups past `--max-cgroups` and those of which not even an ancestor is known.
    /// It is never described and never removed.
    pub const OTHER: Self = Self(0);
}

/// Everything known about a cgroup, apart from what it did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// Below the mount, starting with `/`, as [`text`] spells it. A cgroup that counts under an
    /// ancestor has that one's path, owner and limit.
    pub path: String,
    pub owner: Owner,
    pub limit: Option<Limit>,
}

/// The tightest CPU quota that the kernel enforces on a cgroup, ancestors included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub quota: Duration,
    pub period: Duration,
    /// The path of the cgroup that carries the quota; the nearest, if several are as tight.
    pub set_on: String,
}

impl Limit {
    pub fn cores(&self) -> f64 {
        self.quota.div_duration_f64(self.period)
    }
}

/// Whom a cgroup belongs to. Cgroups nested in a container have that container's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A service, a login session or any other cgroup that stands for itself.
    Host,
    /// A container outside Kubernetes.
    Standalone(Standalone),
    /// A pod's container or sandbox, or the pod's own cgroup.
    Pod(Box<Pod>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standalone {
    /// The path of the container's topmost cgroup.
    pub root: String,
    pub runtime: String,
    pub container_id: String,
    /// What its runtime calls it, where that could be read.
    pub name: Option<String>,
    /// The name of its busiest process.
    pub process: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// The path of the container's topmost cgroup or, outside any container, of the pod's.
    pub root: String,
    pub uid: String,
    pub qos: Qos,
    pub container_id: Option<String>,
    /// `None` while the name is awaited.
    pub name: Option<PodName>,
    pub request_millicores: Option<u64>,
}

impl Pod {
    /// A static pod has a hash of its manifest in place of a UID, and that has no dashes.
    pub(crate) fn is_static(&self) -> bool {
        self.uid.len() == 32 && self.uid.bytes().all(|it| it.is_ascii_hexdigit())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodName {
    pub namespace: String,
    pub pod: String,
    /// `None` for a sandbox and for the pod's own cgroup, which count under the pod.
    pub container: Option<String>,
    pub workload: Option<Workload>,
}

impl PodName {
    /// Its workload, if that replaces its pods when `kubectl set resources` changes their template.
    pub fn rolled_out_by(&self) -> Option<&Workload> {
        const KINDS: [&str; 4] = ["deployment", "statefulset", "daemonset", "cronjob"];
        (self.workload.as_ref()).filter(|it| KINDS.contains(&&*it.kind))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub name: String,
    /// In lower case: `deployment`, `statefulset`, …
    pub kind: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qos {
    Guaranteed,
    Burstable,
    BestEffort,
}

/// A name from the kernel as text. Bytes that are not UTF-8 become `\xNN`, not the replacement
/// character, so that two cgroups that differ only in such bytes keep different names.
pub fn text(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
        .collect()
}
