//! The cgroups that samples name: which are measured by themselves, and what each is called.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::identity::{CgroupId, Description, Owner};
use crate::source::cgroup::{Hierarchy, Quotas};
use crate::source::kernel::{Registry, Standing};
use crate::source::pods::Names;

/// Removals are noticed through the quota files, in turn. A walk of the whole tree finds those that
/// have none, and keeps up when cgroups come and go quickly.
const WALK_INTERVAL: Duration = Duration::from_secs(60);
const ARRIVALS_PER_WALK: usize = 32;

struct Entry {
    /// `None` once it is gone, and for one that the mount does not show.
    dir: Option<PathBuf>,
    is_pod: bool,
    standing: Standing,
    /// As the samples have it.
    description: Option<Description>,
    /// Time alone may change its owner.
    is_unsettled: bool,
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
    arrivals_since_walk: usize,
    /// Whether each sample reads every quota.
    pub is_thorough: bool,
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
            arrivals_since_walk: 0,
            is_thorough: false,
            news: News::default(),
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
                for (id, entry) in &mut self.entries {
                    let dir = dirs.remove(id);
                    entry.is_unsettled |= dir != entry.dir;
                    entry.dir = dir;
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
            let entry = Entry {
                dir,
                is_pod,
                standing: Standing::Admitted,
                description: None,
                is_unsettled: false,
            };
            self.entries.entry(id).or_insert(entry);
        }
    }

    /// A cgroup that only had the CPU controller turned off and on again stays.
    fn notice_removals(&mut self, unreadable: &[PathBuf]) {
        let unreadable: FxHashSet<_> = unreadable.iter().collect();
        for (&id, entry) in &mut self.entries {
            (entry.dir).take_if(|dir| unreadable.contains(dir) && !Hierarchy::still_has(id, dir));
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

    fn describe(&mut self, names_changed: bool, quotas_changed: bool) {
        for (&id, entry) in &mut self.entries {
            if let (None, Some(description)) = (&entry.dir, &mut entry.description)
                && self.names.name_at_last(&mut description.owner)
            {
                self.news.described.insert(id, description.clone());
            }
            let (Some(dir), Standing::Admitted) = (&entry.dir, entry.standing) else {
                continue;
            };
            let known = entry.description.as_ref().filter(|_| !entry.is_unsettled);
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
            entry.is_unsettled = self.names.take_unsettled();
            if entry.description.as_ref() != Some(&description) {
                self.news.described.insert(id, description.clone());
                entry.description = Some(description);
            }
        }
    }
}

impl Registry for Catalog {
    fn update(&mut self, slotted: &[CgroupId], unslotted: &[CgroupId]) {
        let has_slot: FxHashSet<_> = slotted.iter().collect();
        let waits_for_slot: FxHashSet<_> = unslotted.iter().collect();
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
        let changes = self.quotas.refresh(self.is_thorough);
        let seen = slotted.iter().chain(unslotted).copied();
        let new: Vec<_> = seen.filter(|id| !self.entries.contains_key(id)).collect();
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
