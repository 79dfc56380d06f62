//! Which container each cgroup belongs to.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::container::{Container, ContainerId};
use crate::model::identity::{CgroupId, Description, Owner, PodName};
use crate::model::sample::Sample;

pub const OTHER: ContainerId = ContainerId(0);

/// What makes cgroups one container, side by side or one after another.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Name(PodName),
    Path(String),
}

impl Key {
    fn of(container: &Container) -> Self {
        match container.pod_name() {
            Some(name) => Self::Name(name.clone()),
            None => Self::Path(container.cgroup.clone()),
        }
    }
}

struct KnownContainer {
    container: Arc<Container>,
    cgroups: u32,
    /// Whether `container` comes from a topmost cgroup, and from which. The greatest wins, so a
    /// nested cgroup's limit does not pass for the container's, nor a former run's for this one's.
    described_by: Option<(bool, CgroupId)>,
}

/// All of a container's cgroups went to another, because their name came or changed.
#[derive(Clone, Copy)]
pub struct Renamed {
    pub from: ContainerId,
    pub to: ContainerId,
}

pub struct Directory {
    cgroups: FxHashMap<CgroupId, ContainerId>,
    keys: FxHashMap<Key, ContainerId>,
    entries: FxHashMap<ContainerId, KnownContainer>,
    /// Removed by the latest sample, which may still mention them.
    leaving: Vec<CgroupId>,
    next_id: u64,
}

impl Default for Directory {
    fn default() -> Self {
        let other = KnownContainer {
            container: Arc::new(Container::other()),
            cgroups: 1,
            described_by: None,
        };
        Self {
            cgroups: FxHashMap::default(),
            keys: FxHashMap::default(),
            entries: FxHashMap::from_iter([(OTHER, other)]),
            leaving: Vec::new(),
            next_id: OTHER.0 + 1,
        }
    }
}

impl Directory {
    /// Takes in a sample's names. Afterwards every cgroup that the sample mentions can be looked up.
    pub fn update(&mut self, sample: &Sample) -> Vec<Renamed> {
        for cgroup in std::mem::replace(&mut self.leaving, sample.removed.clone()) {
            if let Some(id) = self.cgroups.remove(&cgroup) {
                self.leave(id, cgroup);
            }
        }
        let described = sample.described.iter();
        let mut renamed: Vec<_> = described
            .filter_map(|(cgroup, description)| self.describe(*cgroup, description))
            .collect();
        renamed.retain(|renamed| !self.is_live(renamed.from) && self.is_live(renamed.to));
        renamed
    }

    pub fn container_of(&self, cgroup: CgroupId) -> ContainerId {
        self.cgroups.get(&cgroup).copied().unwrap_or(OTHER)
    }

    pub fn id_of(&self, container: &Container) -> Option<ContainerId> {
        let id = self.keys.get(&Key::of(container)).copied();
        id.or(container.is_other().then_some(OTHER))
    }

    /// The container outside pods whose topmost cgroup has this path.
    pub fn id_at(&self, path: &str) -> Option<ContainerId> {
        self.keys.get(&Key::Path(path.to_owned())).copied()
    }

    /// The same, but a cgroup that no sample has described is entered as one that has finished.
    pub fn enter_path(&mut self, path: &str) -> ContainerId {
        self.enter(&Arc::new(Container {
            cgroup: path.to_owned(),
            owner: Owner::Host,
            limit: None,
        }))
    }

    pub fn get(&self, id: ContainerId) -> &Arc<Container> {
        &self.entries[&id].container
    }

    /// Whether it still has a cgroup.
    pub fn is_live(&self, id: ContainerId) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.cgroups > 0)
    }

    /// Drops the finished containers that are not `wanted`. Until then, one that comes back under
    /// the same name keeps its id.
    pub fn forget_finished(&mut self, wanted: impl Fn(ContainerId) -> bool) {
        self.entries.retain(|&id, entry| {
            let keep = entry.cgroups > 0 || wanted(id);
            if !keep {
                self.keys.remove(&Key::of(&entry.container));
            }
            keep
        });
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.cgroups.len() + self.keys.len() + self.entries.len()
    }

    fn enter(&mut self, container: &Arc<Container>) -> ContainerId {
        let id = *self.keys.entry(Key::of(container)).or_insert_with(|| {
            self.next_id += 1;
            ContainerId(self.next_id - 1)
        });
        self.entries.entry(id).or_insert_with(|| KnownContainer {
            container: container.clone(),
            cgroups: 0,
            described_by: None,
        });
        id
    }

    fn describe(&mut self, cgroup: CgroupId, description: &Description) -> Option<Renamed> {
        let container = Arc::new(Container::around(description));
        let id = self.enter(&container);
        let entry = self.entries.get_mut(&id)?;
        let rank = Some((description.path == container.cgroup, cgroup));
        if rank >= entry.described_by {
            entry.container = container;
            entry.described_by = rank;
        }
        let former = self.cgroups.insert(cgroup, id);
        if former == Some(id) {
            return None;
        }
        entry.cgroups += 1;
        let from = former?;
        self.leave(from, cgroup);
        Some(Renamed { from, to: id })
    }

    fn leave(&mut self, id: ContainerId, cgroup: CgroupId) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.cgroups -= 1;
            entry.described_by.take_if(|(_, by)| *by == cgroup);
        }
    }
}
