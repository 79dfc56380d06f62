//! A change that would help a row, with what it is expected to do. Amounts of CPU are in cores.

use std::sync::Arc;
use std::time::Duration;

use super::container::Container;
use super::excerpt::{is_within, lineage};
use super::identity::{Owner, Qos};
use super::scheduling::Cpus;

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub kind: Kind,
    /// They work only together. In an order that the kernel accepts.
    pub edits: Vec<Edit>,
    /// `None` where the model has nothing to say, as for interrupts.
    pub expected: Option<Forecast>,
    /// `expected` is of the row's worst seconds. This is their wait ratio, if the whole run's is another.
    pub worst_wait_ratio: Option<f64>,
    /// The limit hid the demand, so `expected` rests on a guess at it.
    pub is_guess: bool,
    /// The lowest and the highest wait ratio that other guesses or other luck give, where they are far apart.
    pub wait_ratio_range: Option<(f64, f64)>,
    /// The other rows whose wait ratio it changes, worst hit first.
    pub costs: Vec<Cost>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Limit,
    Burst,
    Weight,
    Idle,
    Cpus,
    Policy,
    Threads,
    Move,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Limit => "limit",
            Self::Burst => "burst",
            Self::Weight => "weight",
            Self::Idle => "idle",
            Self::Cpus => "cpus",
            Self::Policy => "policy",
            Self::Threads => "threads",
            Self::Move => "move",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub wait_ratio: f64,
    pub stall_p99: Duration,
    pub throttled_period_ratio: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cost {
    pub container: Arc<Container>,
    pub wait_ratio: f64,
    pub expected_wait_ratio: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    /// The row that it is made to, or a row below `cgroup` if that is an ancestor.
    pub subject: Arc<Container>,
    pub cgroup: String,
    pub change: Change,
    /// Kubernetes makes it by itself, when it applies another edit to a container of this pod or of
    /// a replica.
    pub follows: bool,
    /// Where the container has its resources from, if kubectl cannot set them.
    pub set_by: Option<SetBy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetBy {
    Istio,
    Linkerd,
    /// A file on the node.
    StaticManifest,
}

impl SetBy {
    /// `others` are the containers of its node.
    pub(crate) fn of<'a>(
        container: &Container,
        others: impl IntoIterator<Item = &'a Container>,
    ) -> Option<Self> {
        let (pod, name) = (container.pod()?, container.pod_name()?);
        // A gateway has a proxy alone, which is in its template like any container.
        let is_beside = |other: &Container| {
            let theirs = other.pod_name().and_then(|it| it.container.as_ref());
            other.pod().is_some_and(|it| it.uid == pod.uid)
                && theirs.is_some_and(|it| Some(it) != name.container.as_ref())
        };
        match name.container.as_deref()? {
            _ if pod.is_static() => Some(Self::StaticManifest),
            "istio-proxy" if others.into_iter().any(is_beside) => Some(Self::Istio),
            "linkerd-proxy" => Some(Self::Linkerd),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Limit(NewLimit),
    Burst(Duration),
    Weight {
        from: u32,
        to: u32,
        /// From and to, where the weight stands for a container's request.
        request: Option<(f64, f64)>,
    },
    Idle,
    Cpuset(Cpus),
    Affinity {
        process_id: u32,
        cpus: Cpus,
    },
    /// From real-time to the normal policy.
    Policy {
        process_id: u32,
    },
    Threads {
        from: u32,
        to: u32,
    },
    Move,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NewLimit {
    pub from: Option<f64>,
    pub quota: Duration,
    pub period: Duration,
}

impl NewLimit {
    pub fn cores(self) -> f64 {
        self.quota.div_duration_f64(self.period)
    }
}

/// Who can make an edit, and make it last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Editor<'a> {
    Kubernetes,
    Systemd {
        unit: &'a str,
    },
    /// Docker, or one that takes its commands.
    Runtime {
        name: &'a str,
        container_id: &'a str,
    },
    Shell,
    /// The cgroup's owner has no such setting.
    Nobody,
}

impl Edit {
    pub fn is_cgroup_write(&self) -> bool {
        use Change::*;
        matches!(
            self.change,
            Limit(_) | Burst(_) | Weight { .. } | Idle | Cpuset(_)
        )
    }

    pub fn editor(&self) -> Editor<'_> {
        use Change::*;
        let is_own = self.cgroup == self.subject.cgroup;
        match (&self.change, &self.subject.owner) {
            (Threads { .. } | Move, _) => Editor::Nobody,
            (Affinity { .. } | Policy { .. }, _) => Editor::Shell,
            // A request or a limit would take a pod out of the class BestEffort.
            (
                Limit(_)
                | Weight {
                    request: Some(_), ..
                },
                Owner::Pod(pod),
            ) if is_own && pod.qos != Qos::BestEffort && pod.container_id.is_some() => {
                Editor::Kubernetes
            }
            _ if is_kubelets(&self.cgroup) => Editor::Nobody,
            (Burst(_) | Idle, Owner::Standalone(_)) if is_own => Editor::Nobody,
            (_, Owner::Standalone(container)) if is_own => match &*container.runtime {
                name @ ("docker" | "podman") => Editor::Runtime {
                    name,
                    container_id: &container.container_id,
                },
                _ => Editor::Shell,
            },
            (Burst(_), _) if system_unit(&self.cgroup).is_some() => Editor::Nobody,
            _ => system_unit(&self.cgroup).map_or(Editor::Shell, |unit| Editor::Systemd { unit }),
        }
    }
}

/// Whether the kubelet made this cgroup, and would undo a change to it.
pub fn is_kubelets(cgroup: &str) -> bool {
    lineage(cgroup).any(|path| name_of(path).contains("kubepods"))
}

/// The kubelet, the container runtime and sshd must get to run, however little they ran so far.
pub(crate) fn runs_the_node(cgroup: &str) -> bool {
    const DAEMONS: [&str; 7] = [
        "containerd",
        "crio",
        "docker",
        "k3s",
        "kubelet",
        "ssh",
        "sshd",
    ];
    let service = name_of(cgroup).strip_suffix(".service");
    cgroup == "/system.slice" || service.is_some_and(|it| DAEMONS.contains(&it))
}

/// The unit of the system's service manager that a cgroup is. A unit has only slices above it.
fn system_unit(cgroup: &str) -> Option<&str> {
    let unit = name_of(cgroup);
    let is_unit = [".service", ".scope", ".slice"]
        .iter()
        .any(|it| unit.ends_with(it));
    let is_direct = lineage(cgroup).skip(1).all(|path| path.ends_with(".slice"));
    (is_unit && is_direct).then_some(unit)
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Action {
    pub fn has_writes(&self) -> bool {
        self.edits.iter().all(Edit::is_cgroup_write)
    }

    /// Whether the owners of its cgroups have a setting for each of its edits.
    pub fn has_command(&self) -> bool {
        self.edits.iter().all(Edit::has_command)
    }
}

impl Edit {
    pub(crate) fn has_command(&self) -> bool {
        self.follows || self.editor() != Editor::Nobody
    }

    /// Whether `other` is the same edit to a replica, which has the same command.
    pub(crate) fn repeats(&self, other: &Self) -> bool {
        self.change == other.change
            && [self, other]
                .iter()
                .all(|it| it.editor() == Editor::Kubernetes)
            && self.subject.is_replica_of(&other.subject)
    }

    /// Whether `other` is a like edit to a container below this one's cgroup, in Kubernetes.
    pub fn is_implied_by(&self, other: &Self) -> bool {
        std::mem::discriminant(&self.change) == std::mem::discriminant(&other.change)
            && other.editor() == Editor::Kubernetes
            && other.cgroup != self.cgroup
            && is_within(&other.cgroup, &self.cgroup)
            && lineage(&self.cgroup).skip(1).any(is_kubelets)
    }
}
