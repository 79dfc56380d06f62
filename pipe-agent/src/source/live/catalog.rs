//! The cgroups that samples name: which are measured by themselves, and what each is called.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::model::identity::{CgroupId, Description, Owner};
use crate::source::cgroup::{Hierarchy, Quotas};
use crate::source::kernel::{Registry, Standing};
use crate::source::pods::Names;

/// Removals are noticed at once through the quota files. This finds those that have none.
const WALK_INTERVAL: Duration = Duration::from_secs(60);

struct Entry {
    /// `None` once it is gone, and for one that the mount does not show.
    dir: Option<PathBuf>,
    is_pod: bool,
    standing: Standing,
    /// As the samples have it.
    description: Option<Description>,
}

/// What the next sample must say.
#[derive(Default)]
pub struct News {
    pub described: BTreeMap<CgroupId, Description>,
    pub removed: Vec<CgroupId>,
    pub refused: u64,
}

pub struct Catalog {
    hierarchy: Hierarchy,
    quotas: Quotas,
    names: Names,
    max_cgroups: usize,
    entries: BTreeMap<CgroupId, Entry>,
    walked_at: Instant,
    pub news: News,
}

impl Catalog {
    pub fn new(hierarchy: Hierarchy, names: Names, max_cgroups: u16) -> Self {
        Self {
            quotas: Quotas::new(hierarchy.clone()),
            hierarchy,
            names,
            max_cgroups: max_cgroups.into(),
            entries: BTreeMap::new(),
            walked_at: Instant::now(),
            news: News::default(),
        }
    }

    /// One walk serves all new cgroups, so churn costs at most one a second.
    fn walk(&mut self, new: Vec<CgroupId>) {
        let mut dirs = self.hierarchy.walk();
        self.walked_at = Instant::now();
        for (id, entry) in &mut self.entries {
            entry.dir = dirs.remove(id);
        }
        for id in new {
            let dir = dirs.remove(&id);
            let owner = dir
                .as_ref()
                .map(|dir| self.names.owner(&self.hierarchy.path_of(dir), dir));
            let is_pod = matches!(owner, Some(Owner::Pod(_)));
            let entry = Entry {
                dir,
                is_pod,
                standing: Standing::Admitted,
                description: None,
            };
            self.entries.entry(id).or_insert(entry);
        }
    }

    /// Pods come first, then those already measured, then the oldest.
    fn rank(&mut self) {
        let mut live = Vec::new();
        for entry in self.entries.values_mut() {
            match entry.dir {
                Some(_) => live.push(entry),
                None => entry.standing = Standing::Gone,
            }
        }
        live.sort_by_key(|entry| (!entry.is_pod, entry.description.is_none()));
        for (rank, entry) in live.into_iter().enumerate() {
            let standing = if rank < self.max_cgroups {
                Standing::Admitted
            } else {
                Standing::PastLimit
            };
            self.news.refused +=
                u64::from(standing == Standing::PastLimit && entry.standing != standing);
            entry.standing = standing;
        }
    }

    fn describe(&mut self, may_have_changed: bool) {
        for (&id, entry) in &mut self.entries {
            if let (None, Some(description)) = (&entry.dir, &mut entry.description)
                && self.names.name_at_last(&mut description.owner)
            {
                self.news.described.insert(id, description.clone());
            }
            let (Some(dir), Standing::Admitted) = (&entry.dir, entry.standing) else {
                continue;
            };
            if entry.description.is_some() && !may_have_changed {
                continue;
            }
            let path = self.hierarchy.path_of(dir);
            let description = Description {
                owner: self.names.owner(&path, dir),
                limit: self.quotas.limit(dir),
                path,
            };
            if entry.description.as_ref() != Some(&description) {
                self.news.described.insert(id, description.clone());
                entry.description = Some(description);
            }
        }
    }
}

impl Registry for Catalog {
    fn update(&mut self, slotted: &[CgroupId], unslotted: &[CgroupId]) {
        let has_slot: HashSet<_> = slotted.iter().collect();
        let waits_for_slot: HashSet<_> = unslotted.iter().collect();
        self.entries.retain(|id, entry| {
            let is_listed = has_slot.contains(id) || waits_for_slot.contains(id);
            let has_left =
                !has_slot.contains(id) && (entry.standing != Standing::Admitted || !is_listed);
            if has_left && entry.description.take().is_some() {
                self.news.removed.push(*id);
            }
            is_listed
        });

        let names_changed = self.names.refresh();
        let changes = self.quotas.refresh();
        let seen = slotted.iter().chain(unslotted).copied();
        let new: Vec<_> = seen.filter(|id| !self.entries.contains_key(id)).collect();
        let tree_changed =
            !new.is_empty() || changes.cgroup_removed || self.walked_at.elapsed() >= WALK_INTERVAL;
        if tree_changed {
            self.walk(new);
        }
        self.rank();
        // Turning the CPU controller off and on again replaces the quota files of a cgroup that stays.
        self.describe(names_changed || changes.quota_changed || tree_changed);
        // One that was put out and is let in again at once has not left.
        self.news.removed.retain(|id| {
            self.entries
                .get(id)
                .is_none_or(|it| it.description.is_none())
        });
    }

    fn standing(&self, cgroup: CgroupId) -> Standing {
        self.entries
            .get(&cgroup)
            .map_or(Standing::Gone, |entry| entry.standing)
    }

    fn is_described(&self, cgroup: CgroupId) -> bool {
        self.entries
            .get(&cgroup)
            .is_some_and(|entry| entry.description.is_some())
    }
}
