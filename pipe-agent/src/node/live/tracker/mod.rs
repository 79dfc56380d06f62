//! The cgroups that samples name: which are measured by themselves, and what each is called.
//!
//! The kernel programs report a cgroup by its id, which is the inode of its directory. In each
//! reading the tracker finds the directories of new ids, notices which cgroups are gone, decides
//! which fit under `--max-cgroups`, and describes those by path, owner and CPU limit. A sample
//! carries only the changes: see [`CgroupUpdates`].
//!
//! A cgroup that must count under an ancestor keeps its id, and is described as that ancestor. The
//! engine then sums the two, as it sums any cgroups that have one name.

mod locator;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pipe_core::model::identity::{CgroupId, Description};
use pipe_core::model::sample::Activity;
use rustc_hash::FxHashSet;

use self::locator::{Location, Locator};
use crate::node::cgroup::{Found, Hierarchy, Quotas};
use crate::node::kernel::{Admission, Registry};
use crate::node::pods::{Names, Place, place};

struct TrackedCgroup {
    location: Location,
    /// The directory that it is described as: its own or an ancestor's. `None` once it is gone, and
    /// for one of which no directory is known.
    dir: Option<PathBuf>,
    is_pod: bool,
    admission: Admission,
    /// What samples last said of it. `None` while no sample may mention it.
    description: Option<Description>,
    /// It must be described again even if no source changes, as when it is young or a read failed.
    is_unsettled: bool,
}

impl TrackedCgroup {
    const NEW: Self = Self {
        location: Location::Unknown,
        dir: None,
        is_pod: false,
        admission: Admission::Admitted,
        description: None,
        is_unsettled: false,
    };

    /// Its directory, while its description is kept up to date.
    fn described_dir(&self) -> Option<&Path> {
        (self.dir.as_deref()).filter(|_| self.admission != Admission::PastLimit)
    }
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
    pub hierarchy: Hierarchy,
    locator: Locator,
    quotas: Quotas,
    names: Names,
    max_cgroups: usize,
    /// Host cgroups deeper than this count under their ancestor at this depth.
    max_depth: Option<usize>,
    cgroups: BTreeMap<CgroupId, TrackedCgroup>,
    /// Whether some quota files may no longer be needed.
    has_spare_files: bool,
    /// Those that were throttled in the previous sample.
    throttled: Vec<CgroupId>,
    /// Whether each sample reads every quota, rather than a few in turn.
    pub is_thorough: bool,
    updates: CgroupUpdates,
}

impl CgroupTracker {
    pub fn new(
        hierarchy: Hierarchy,
        names: Names,
        max_cgroups: u16,
        max_depth: Option<usize>,
    ) -> Self {
        Self {
            locator: Locator::new(hierarchy.clone()),
            quotas: Quotas::new(hierarchy.clone()),
            hierarchy,
            names,
            max_cgroups: max_cgroups.into(),
            max_depth,
            cgroups: BTreeMap::new(),
            has_spare_files: false,
            throttled: Vec::new(),
            is_thorough: false,
            updates: CgroupUpdates::default(),
        }
    }

    /// The cgroup's own directory, unless it is gone or counts under an ancestor.
    pub fn directory(&self, cgroup: CgroupId) -> Option<&Path> {
        let cgroup = self.cgroups.get(&cgroup)?;
        let dir = cgroup.dir.as_deref()?;
        matches!(&cgroup.location, Location::Found(Found::At(own)) if own == dir).then_some(dir)
    }

    /// `None` for a cgroup that samples may not mention.
    pub fn description(&self, cgroup: CgroupId) -> Option<&Description> {
        self.cgroups.get(&cgroup)?.description.as_ref()
    }

    /// What the sample with this activity must say. The limits of its throttled cgroups are read
    /// first, since those are the ones that people change and then watch. So are those of the
    /// previous sample's, as a raised limit ends the throttling.
    pub fn take_updates(&mut self, activity: &[Activity]) -> CgroupUpdates {
        let throttled = activity
            .iter()
            .filter(|it| !(it.throttled + it.waited.throttle).is_zero());
        let before =
            std::mem::replace(&mut self.throttled, throttled.map(|it| it.cgroup).collect());
        let lately = self.throttled.iter().chain(&before);
        (self.quotas).reread(lately.filter_map(|id| self.cgroups.get(id)?.described_dir()));
        if self.take_limit_changes() {
            self.describe(false, true);
        }
        std::mem::take(&mut self.updates)
    }

    /// Stops tracking the cgroups that the kernel no longer reports. One leaves the samples only
    /// when it holds no index, so its last figures keep its name.
    fn drop_departed(&mut self, indexed: &[CgroupId], unindexed: &[CgroupId]) {
        let has_index: FxHashSet<_> = indexed.iter().collect();
        let waits_for_index: FxHashSet<_> = unindexed.iter().collect();
        self.cgroups.retain(|id, cgroup| {
            let is_known = has_index.contains(id) || waits_for_index.contains(id);
            let has_left =
                !has_index.contains(id) && (cgroup.admission != Admission::Admitted || !is_known);
            if has_left && cgroup.description.take().is_some() {
                self.updates.removed.push(*id);
                self.has_spare_files = true;
            }
            is_known
        });
    }

    /// Finds the new cgroups, and takes in what the search shows of the others.
    fn locate(&mut self, ancestors: impl Fn(CgroupId) -> Vec<CgroupId>) {
        let wanted = (self.cgroups.iter_mut())
            .filter_map(|(&id, cgroup)| cgroup.location.is_wanted().then_some(id));
        let search = self.locator.search(wanted.collect());
        let news = self.cgroups.iter().filter_map(|(&id, cgroup)| {
            Some((id, search.news(id, &cgroup.location, || ancestors(id))?))
        });
        let news: Vec<_> = news.collect();
        (self.quotas).reopen(news.iter().filter_map(|(_, location)| location.dir()));
        for (id, location) in news {
            self.relocate(id, location);
        }
    }

    fn relocate(&mut self, id: CgroupId, location: Location) {
        let Some(cgroup) = self.cgroups.get_mut(&id) else {
            return;
        };
        self.has_spare_files |= cgroup.dir.take().is_some();
        if let Some(dir) = location.dir() {
            let path = self.hierarchy.path_of(dir);
            let place = place(&path);
            let max_depth = self.max_depth.filter(|_| place == Place::Host);
            let levels_up =
                max_depth.map_or(0, |most| self.hierarchy.depth_of(dir).saturating_sub(most));
            cgroup.dir = dir.ancestors().nth(levels_up).map(Path::to_owned);
            cgroup.is_pod = matches!(place, Place::Pod(_));
        }
        (cgroup.location, cgroup.is_unsettled) = (location, true);
    }

    /// Whether any limit may have changed. A cgroup whose quota files have vanished is gone, unless
    /// its directory is still there: turning the CPU controller off removes the files too.
    fn take_limit_changes(&mut self) -> bool {
        let changes = self.quotas.take_changes();
        if !changes.vanished.is_empty() {
            let gone = self.cgroups.iter().filter(|&(&id, cgroup)| {
                matches!(&cgroup.location, Location::Found(Found::At(dir))
                    if changes.vanished.contains(dir)
                        && matches!(Hierarchy::still_has(id, dir), Ok(false)))
            });
            for id in Vec::from_iter(gone.map(|(&id, _)| id)) {
                self.relocate(id, Location::GONE);
            }
        }
        changes.any
    }

    /// Admits up to `--max-cgroups`: pods first, then those already measured, then the oldest.
    fn admit(&mut self) {
        let mut live = Vec::new();
        for cgroup in self.cgroups.values_mut() {
            match cgroup.location {
                Location::Found(_) => live.push(cgroup),
                // It keeps whatever index it has, to be measured as soon as it is found.
                Location::Unknown => cgroup.admission = Admission::Admitted,
                Location::Missing { .. } => cgroup.admission = Admission::Gone,
                Location::Outside => cgroup.admission = Admission::Never,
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
    fn describe(&mut self, names_changed: bool, limits_changed: bool) {
        for (&id, cgroup) in &mut self.cgroups {
            if let (None, Some(description)) = (&cgroup.dir, &mut cgroup.description)
                && self.names.name_at_last(&mut description.owner)
            {
                self.updates.described.insert(id, description.clone());
            }
            let Some(dir) = cgroup.described_dir() else {
                continue;
            };
            let known = cgroup.description.as_ref().filter(|_| !cgroup.is_unsettled);
            if known.is_some() && !names_changed && !limits_changed {
                continue;
            }
            let path = known.map_or_else(|| self.hierarchy.path_of(dir), |it| it.path.clone());
            let owner = match known {
                Some(known) if !names_changed => known.owner.clone(),
                _ => self.names.owner(&path, dir),
            };
            let limit = match known {
                Some(known) if !limits_changed => Ok(known.limit.clone()),
                _ => self.quotas.limit(dir),
            };
            cgroup.is_unsettled = self.names.take_unsettled() || limit.is_err();
            let limit = limit.unwrap_or_else(|_| cgroup.description.as_ref()?.limit.clone());
            let description = Description { path, owner, limit };
            if cgroup.description.as_ref() != Some(&description) {
                self.updates.described.insert(id, description.clone());
                cgroup.description = Some(description);
            }
        }
    }
}

impl Registry for CgroupTracker {
    fn update(
        &mut self,
        indexed: &[CgroupId],
        unindexed: &[CgroupId],
        ancestors: impl Fn(CgroupId) -> Vec<CgroupId>,
    ) {
        self.drop_departed(indexed, unindexed);
        for &id in indexed.iter().chain(unindexed) {
            self.cgroups.entry(id).or_insert(TrackedCgroup::NEW);
        }
        self.quotas.refresh(self.is_thorough);
        self.locate(ancestors);
        let limits_changed = self.take_limit_changes();
        self.admit();
        if std::mem::take(&mut self.has_spare_files) {
            let needed = self.cgroups.values();
            (self.quotas).keep_only(needed.filter_map(TrackedCgroup::described_dir));
        }
        let names_changed = self.names.refresh();
        self.describe(names_changed, limits_changed);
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
