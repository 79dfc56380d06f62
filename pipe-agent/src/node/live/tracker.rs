//! The cgroups that samples name: which are measured by themselves, and what each is called.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pipe_core::model::identity::{CgroupId, Description, Owner};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::node::cgroup::{Hierarchy, Quotas};
use crate::node::kernel::{Admission, Registry};
use crate::node::pods::Names;

/// Removals are noticed through the quota files, in turn. A walk of the whole tree finds those that
/// have none, and keeps up when cgroups come and go quickly.
const WALK_INTERVAL: Duration = Duration::from_secs(60);
const ARRIVALS_PER_WALK: usize = 32;

struct TrackedCgroup {
    /// `None` once it is gone, and for one that the mount does not show.
    dir: Option<PathBuf>,
    is_pod: bool,
    admission: Admission,
    /// As the samples have it.
    description: Option<Description>,
    /// Time alone may change its owner.
    is_unsettled: bool,
}

/// What the next sample must say.
#[derive(Default)]
pub struct CgroupUpdates {
    pub described: BTreeMap<CgroupId, Description>,
    pub removed: Vec<CgroupId>,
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
    /// Whether each sample reads every quota.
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

    /// One walk serves all new cgroups, so churn costs at most one a second. It ends once it has
    /// found them, unless a whole one is due.
    fn walk(&mut self, new: Vec<CgroupId>) {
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

    /// A cgroup that only had the CPU controller turned off and on again stays.
    fn notice_removals(&mut self, unreadable: &[PathBuf]) {
        let unreadable: FxHashSet<_> = unreadable.iter().collect();
        for (&id, cgroup) in &mut self.cgroups {
            (cgroup.dir).take_if(|dir| unreadable.contains(dir) && !Hierarchy::still_has(id, dir));
        }
    }

    /// Pods come first, then those already measured, then the oldest.
    fn rank(&mut self) {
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
        self.walk(new);
        if !changes.unreadable.is_empty() {
            self.notice_removals(&changes.unreadable);
        }
        self.rank();
        self.describe(
            names_changed,
            changes.quota_changed || !changes.unreadable.is_empty(),
        );
        // One that was put out and is let in again at once has not left.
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
