//! The unit that figures are given for: a container, or a cgroup that stands for itself.

use super::identity::{Description, Limit, Owner, Pod, PodName, Qos, Standalone};

/// Tells the containers of one engine apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    /// The path of its topmost cgroup, or [`Container::OTHER`].
    pub cgroup: String,
    pub owner: Owner,
    pub limit: Option<Limit>,
}

impl Container {
    /// Stands in for a path where cgroups are summed. Real paths start with `/`.
    pub const OTHER: &str = "other";

    pub fn other() -> Self {
        Self {
            cgroup: Self::OTHER.to_owned(),
            owner: Owner::Host,
            limit: None,
        }
    }

    /// The container that a cgroup is part of.
    pub fn around(cgroup: &Description) -> Self {
        let root = match &cgroup.owner {
            Owner::Host => &cgroup.path,
            Owner::Standalone(container) => &container.root,
            Owner::Pod(pod) => &pod.root,
        };
        Self {
            cgroup: root.clone(),
            owner: cgroup.owner.clone(),
            limit: cgroup.limit.clone(),
        }
    }

    pub fn is_other(&self) -> bool {
        self.cgroup == Self::OTHER
    }

    /// False for the root cgroup and for `other`, which hold threads with nothing in common.
    pub fn is_one_load(&self) -> bool {
        !self.is_other() && self.cgroup != "/"
    }

    pub fn pod(&self) -> Option<&Pod> {
        match &self.owner {
            Owner::Pod(pod) => Some(pod),
            _ => None,
        }
    }

    pub fn pod_name(&self) -> Option<&PodName> {
        self.pod()?.name.as_ref()
    }

    /// Names the entry in a workload's pod template from which it has its resources.
    pub fn template(&self) -> Option<[&str; 4]> {
        let name = self.pod_name()?;
        let (workload, container) = (name.rolled_out_by()?, name.container.as_ref()?);
        Some([&name.namespace, &workload.kind, &workload.name, container])
    }

    /// Whether it is the same container in another pod of the same workload.
    pub(crate) fn is_replica_of(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.pod().map(|pod| &pod.uid));
        ours != theirs
            && self
                .template()
                .is_some_and(|it| Some(it) == other.template())
    }

    pub fn awaits_name(&self) -> bool {
        self.pod().is_some_and(|pod| pod.name.is_none())
    }

    pub fn container_id(&self) -> Option<&str> {
        match &self.owner {
            Owner::Host => None,
            Owner::Standalone(container) => Some(&container.container_id),
            Owner::Pod(pod) => pod.container_id.as_deref(),
        }
    }

    pub fn limit_cores(&self) -> Option<f64> {
        self.limit.as_ref().map(Limit::cores)
    }

    pub fn request_cores(&self) -> Option<f64> {
        Some(self.pod()?.request_millicores? as f64 / 1000.0)
    }

    pub fn qos(&self) -> Option<&'static str> {
        Some(match self.pod()?.qos {
            Qos::Guaranteed => "guaranteed",
            Qos::Burstable => "burstable",
            Qos::BestEffort => "besteffort",
        })
    }

    /// Its label among other words, where a bare `/` would read as punctuation.
    pub fn label_in_prose(&self) -> String {
        match &*self.cgroup {
            "/" => "the root cgroup".to_owned(),
            _ => self.label(),
        }
    }

    /// What a person calls it: `shop/cart-0/app`, `docker:web`, `docker:3f2a9c1b7d4e (nginx)`
    /// or a path.
    /// Not yet safe for a terminal or a page.
    pub fn label(&self) -> String {
        match &self.owner {
            Owner::Host => self.cgroup.clone(),
            Owner::Standalone(Standalone {
                runtime,
                name: Some(name),
                ..
            }) => format!("{runtime}:{name}"),
            Owner::Standalone(container) => {
                let id = format!("{}:{:.12}", container.runtime, container.container_id);
                match &container.process {
                    Some(process) => format!("{id} ({process})"),
                    None => id,
                }
            }
            Owner::Pod(pod) => {
                let (pod, container) = match &pod.name {
                    Some(name) => (
                        format!("{}/{}", name.namespace, name.pod),
                        name.container.clone(),
                    ),
                    None => (
                        format!("pod:{}", pod.uid),
                        pod.container_id.as_ref().map(|id| format!("{id:.12}")),
                    ),
                };
                match container {
                    Some(container) => format!("{pod}/{container}"),
                    None => pod,
                }
            }
        }
    }
}
