//! The cgroups that samples name: which are measured by themselves, and what each is called.
//!
//! The kernel programs report a cgroup by its id, which is the inode of its directory. In each
//! reading the tracker finds the directories of new ids, notices which cgroups are gone, decides
//! which fit under `--max-cgroups`, and describes those by path, owner and CPU limit. A sample
//! carries only the changes: see [`CgroupUpdates`].

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use pipe_core::model::identity::{CgroupId, Description, Owner};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::node::cgroup::{Hierarchy, Quotas};
use crate::node::kernel::{Admission, Registry};
use crate::node::pods::Names;

/// A removal is mostly noticed when the cgroup's quota file can no longer be read. Not every cgroup
/// has one, so the whole tree is also walked this often, and after this many new cgroups.
const WALK_INTERVAL: Duration = Duration::from_secs(60);
const ARRIVALS_PER_WALK: usize = 32;

struct TrackedCgroup {
    /// `None` once it is gone, and for one that the mount does not show.
    dir: Option<PathBuf>,
    is_pod: bool,
    admission: Admission,
    /// What samples last said of it. `None` while no sample may mention it.
    description: Option<Description>,
    /// Its owner must be looked up again even if no source of names changes, as when it is young.
    is_unsettled: bool,
}

/// What the next sample must say.
#[derive(Default)]
pub struct CgroupUpdates {
    /// Cgroups that are new, or whose path, owner or limit changed.
    pub described: BTreeMap<CgroupId, Description>,
    /// Cgroups that no later sample mentions, unless it describes them again.
    pub removed: Vec<CgroupId>,
    /// How many cgroups have newly fallen past `--max-cgroups`.
    pub refused: u64,
}

pub struct CgroupTracker {
    hierarchy: Hierarchy,
    quotas: Quotas,
    names: Names,
    max_cgroups: usize,
    cgroups: BTreeMap<CgroupId, TrackedCgroup>,
    walked_at: Instant,
    arrivals_since_walk: usize,
    /// Whether each sample reads every quota, rather than a few in turn.
    pub is_thorough: bool,
    pub updates: CgroupUpdates,
}

impl CgroupTracker {
    pub fn new(hierarchy: Hierarchy, names: Names, max_cgroups: u16) -> Self {
        Self {
            quotas: Quotas::new(hierarchy.clone()),
            hierarchy,
            names,
            max_cgroups: max_cgroups.into(),
            cgroups: BTreeMap::new(),
            walked_at: Instant::now(),
            arrivals_since_walk: 0,
            is_thorough: false,
            updates: CgroupUpdates::default(),
        }
    }

    /// `None` once the cgroup is gone.
    pub fn directory(&self, cgroup: CgroupId) -> Option<&Path> {
        self.cgroups.get(&cgroup)?.dir.as_deref()
    }

    /// Starts tracking new cgroups. No call turns an id into a path, so this walks the tree, once
    /// for all of them, and stops when it has found them. A walk that reaches the end also shows
    /// which of the known cgroups were removed or renamed.
    fn find_directories(&mut self, new: Vec<CgroupId>) {
        self.arrivals_since_walk += new.len();
        let is_due = self.arrivals_since_walk >= ARRIVALS_PER_WALK
            || self.walked_at.elapsed() >= WALK_INTERVAL;
        let mut missing: FxHashSet<_> = new.iter().copied().collect();
        let mut dirs = FxHashMap::default();
        let mut walk = self.hierarchy.walk();
        while is_due || !missing.is_empty() {
            let Some((id, dir)) = walk.next() else {
                (self.walked_at, self.arrivals_since_walk) = (Instant::now(), 0);
                for (id, cgroup) in &mut self.cgroups {
                    let dir = dirs.remove(id);
                    cgroup.is_unsettled |= dir != cgroup.dir;
                    cgroup.dir = dir;
                }
                break;
            };
            missing.remove(&id);
            dirs.insert(id, dir);
        }
        for id in new {
            let dir = dirs.remove(&id);
            dir.iter().for_each(|dir| self.quotas.forget(dir));
            let owner = dir
                .as_ref()
                .map(|dir| self.names.owner(&self.hierarchy.path_of(dir), dir));
            let is_pod = matches!(owner, Some(Owner::Pod(_)));
            let cgroup = TrackedCgroup {
                dir,
                is_pod,
                admission: Admission::Admitted,
                description: None,
                is_unsettled: false,
            };
            self.cgroups.entry(id).or_insert(cgroup);
        }
    }

    /// Marks the cgroups whose quota files have vanished as gone, unless the directory is still there:
    /// turning the CPU controller off removes the files too.
    fn notice_removals(&mut self, unreadable: &[PathBuf]) {
        let unreadable: FxHashSet<_> = unreadable.iter().collect();
        for (&id, cgroup) in &mut self.cgroups {
            (cgroup.dir).take_if(|dir| unreadable.contains(dir) && !Hierarchy::still_has(id, dir));
        }
    }

    /// Admits up to `--max-cgroups`: pods first, then those already measured, then the oldest.
    fn admit(&mut self) {
        let mut live = Vec::new();
        for cgroup in self.cgroups.values_mut() {
            match cgroup.dir {
                Some(_) => live.push(cgroup),
                None => cgroup.admission = Admission::Gone,
            }
        }
        live.sort_by_key(|cgroup| (!cgroup.is_pod, cgroup.description.is_none()));
        for (rank, cgroup) in live.into_iter().enumerate() {
            let admission = if rank < self.max_cgroups {
                Admission::Admitted
            } else {
                Admission::PastLimit
            };
            self.updates.refused +=
                u64::from(admission == Admission::PastLimit && cgroup.admission != admission);
            cgroup.admission = admission;
        }
    }

    /// Brings the descriptions up to date, looking up only the parts that may have changed.
    fn describe(&mut self, names_changed: bool, quotas_changed: bool) {
        for (&id, cgroup) in &mut self.cgroups {
            if let (None, Some(description)) = (&cgroup.dir, &mut cgroup.description)
                && self.names.name_at_last(&mut description.owner)
            {
                self.updates.described.insert(id, description.clone());
            }
            let (Some(dir), Admission::Admitted) = (&cgroup.dir, cgroup.admission) else {
                continue;
            };
            let known = cgroup.description.as_ref().filter(|_| !cgroup.is_unsettled);
            if known.is_some() && !names_changed && !quotas_changed {
                continue;
            }
            let path = known.map_or_else(|| self.hierarchy.path_of(dir), |it| it.path.clone());
            let description = Description {
                owner: match known {
                    Some(known) if !names_changed => known.owner.clone(),
                    _ => self.names.owner(&path, dir),
                },
                limit: match known {
                    Some(known) if !quotas_changed => known.limit.clone(),
                    _ => self.quotas.limit(dir),
                },
                path,
            };
            cgroup.is_unsettled = self.names.take_unsettled();
            if cgroup.description.as_ref() != Some(&description) {
                self.updates.described.insert(id, description.clone());
                cgroup.description = Some(description);
            }
        }
    }
}

impl Registry for CgroupTracker {
    fn update(&mut self, indexed: &[CgroupId], unindexed: &[CgroupId]) {
        // A cgroup leaves the samples only when it holds no index, so its last figures keep its name.
        let has_index: FxHashSet<_> = indexed.iter().collect();
        let waits_for_index: FxHashSet<_> = unindexed.iter().collect();
        self.cgroups.retain(|id, cgroup| {
            let is_known = has_index.contains(id) || waits_for_index.contains(id);
            let has_left =
                !has_index.contains(id) && (cgroup.admission != Admission::Admitted || !is_known);
            if has_left && cgroup.description.take().is_some() {
                self.updates.removed.push(*id);
            }
            is_known
        });

        let names_changed = self.names.refresh();
        let changes = self.quotas.refresh(self.is_thorough);
        let seen = indexed.iter().chain(unindexed).copied();
        let new: Vec<_> = seen.filter(|id| !self.cgroups.contains_key(id)).collect();
        self.find_directories(new);
        if !changes.unreadable.is_empty() {
            self.notice_removals(&changes.unreadable);
        }
        self.admit();
        self.describe(
            names_changed,
            changes.quota_changed || !changes.unreadable.is_empty(),
        );
        // A cgroup that was past the limit and has just been admitted again was described again
        // above. The same sample must not remove it.
        self.updates.removed.retain(|id| {
            self.cgroups
                .get(id)
                .is_none_or(|it| it.description.is_none())
        });
    }

    fn admission(&self, cgroup: CgroupId) -> Admission {
        self.cgroups
            .get(&cgroup)
            .map_or(Admission::Gone, |it| it.admission)
    }

    fn is_described(&self, cgroup: CgroupId) -> bool {
        self.cgroups
            .get(&cgroup)
            .is_some_and(|it| it.description.is_some())
    }
}
