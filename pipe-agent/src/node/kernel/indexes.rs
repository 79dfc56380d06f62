//! Which cgroup has which index.
//!
//! The kernel programs count under a cgroup's *index*, a small number that is cheap to look up and
//! of which there are only so many. Each goes round this cycle:
//!
//! 1. **Free.** It lies on a stack that the agent fills.
//! 2. **Assigned.** When a cgroup first runs, the kernel pops an index, writes it in the cgroup's
//!    css record, and notes the cgroup as the index's owner. Two CPUs that do so at once give the
//!    cgroup two indexes; both count for it, and the record keeps one.
//! 3. **Revoked.** The record no longer holds the index: the agent took it away, another CPU won the
//!    race, or a new cgroup has the css id. Each CPU may go on using it until the generation ends.
//! 4. **Released.** Once that generation has been read, the agent pushes it on the stack again.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use aya::maps::{MapData, Stack};
use pipe_common::counter::{CgroupIndex, OTHER};
use pipe_common::state::{Assignment, CSS_IDS, CssRecord, IndexOwner};
use pipe_core::model::identity::CgroupId;

use super::error::Error;
use super::programs::Programs;
use super::registry::{Admission, Registry};
use super::shared::Shared;

/// A css record with this belongs to no cgroup.
const NO_ASSIGNMENT: Assignment = Assignment(0);

/// The maps through which the kernel programs and the agent hand out indexes. Tests keep them in
/// plain memory.
pub trait IndexMaps {
    /// By index.
    fn owners(&self) -> &[IndexOwner];
    /// By css id, the CPU controller's own number for a cgroup.
    fn css_records(&self) -> &[CssRecord];
    fn pop_free(&mut self) -> Option<CgroupIndex>;
    fn push_free(&mut self, index: CgroupIndex) -> Result<(), Error>;
}

pub struct KernelMaps {
    owners: Shared<IndexOwner>,
    css_records: Shared<CssRecord>,
    free: Stack<MapData, CgroupIndex>,
}

impl IndexMaps for KernelMaps {
    fn owners(&self) -> &[IndexOwner] {
        &self.owners
    }

    fn css_records(&self) -> &[CssRecord] {
        &self.css_records
    }

    fn pop_free(&mut self) -> Option<CgroupIndex> {
        self.free.pop(0).ok()
    }

    fn push_free(&mut self, index: CgroupIndex) -> Result<(), Error> {
        self.free.push(index, 0).map_err(Error::read)
    }
}

/// A cgroup whose css record sends its figures to `other`.
#[derive(Clone, Copy, Debug)]
struct Unindexed {
    cgroup: CgroupId,
    css_id: usize,
    assignment: Assignment,
}

pub struct CgroupIndexes<M = KernelMaps> {
    maps: M,
    /// While false, the search through all css records can be skipped.
    may_have_unindexed: bool,
}

impl CgroupIndexes {
    pub fn new(programs: &mut Programs, count: u32) -> Result<Self, Error> {
        Self::with_maps(KernelMaps {
            owners: Shared::new(programs.take_map("INDEX_OWNERS"), count)?,
            css_records: Shared::new(programs.take_map("CSS_RECORDS"), CSS_IDS)?,
            free: Stack::try_from(programs.take_map("FREE_INDEXES")).map_err(Error::read)?,
        })
    }
}

impl<M: IndexMaps> CgroupIndexes<M> {
    /// Starts with every index free.
    pub fn with_maps(mut maps: M) -> Result<Self, Error> {
        // The lowest come out first, so that the shared counters in use stay together.
        for index in (OTHER + 1..maps.owners().len() as CgroupIndex).rev() {
            maps.push_free(index)?;
        }
        Ok(Self {
            maps,
            may_have_unindexed: false,
        })
    }

    /// The indexes that no css record holds any more, in rising order. Ask before ending a
    /// generation: nothing is counted under them in the next, so they can then be released.
    pub fn revoked(&self) -> Vec<CgroupIndex> {
        let indexes = self.owned().map(|(index, _)| index);
        indexes
            .filter(|&index| {
                Assignment(self.record(index).assignment.get()).cgroup_index() != index
            })
            .collect()
    }

    /// How many cgroups found no index free since the last call.
    pub fn take_overflows(&mut self) -> u64 {
        let overflows = self.maps.owners()[OTHER as usize].cgroup_id.take();
        self.may_have_unindexed |= overflows != 0;
        overflows
    }

    /// Tells the registry which cgroups the kernel has seen, and assigns and revokes indexes as it
    /// decides. Returns, in rising order of index, the cgroup for which each index's figures count.
    pub fn reconcile(&mut self, registry: &mut impl Registry) -> Vec<(CgroupIndex, CgroupId)> {
        let mut owned: Vec<_> = self.owned().collect();
        let unindexed = self.unindexed();
        registry.update(
            &owned.iter().map(|&(_, cgroup)| cgroup).collect::<Vec<_>>(),
            &unindexed.iter().map(|it| it.cgroup).collect::<Vec<_>>(),
            |cgroup| {
                let index = owned.iter().find(|it| it.1 == cgroup);
                index.map_or(Vec::new(), |&(index, _)| self.ancestors(index))
            },
        );

        for (index, cgroup) in &mut owned {
            match registry.admission(*cgroup) {
                Admission::Admitted => {}
                Admission::PastLimit | Admission::Never => self.revoke(*index),
                Admission::Gone => self.erase(*index),
            }
            if !registry.is_described(*cgroup) {
                *cgroup = CgroupId::OTHER;
            }
        }
        for waiting in unindexed {
            match registry.admission(waiting.cgroup) {
                Admission::Admitted => self.assign(waiting),
                Admission::PastLimit => {}
                Admission::Gone => {
                    let record = &self.maps.css_records()[waiting.css_id];
                    replace(record, waiting.assignment, NO_ASSIGNMENT);
                }
                Admission::Never => self.forget(waiting),
            }
        }
        owned
    }

    /// Frees a revoked index, whose last figures must have been read. If that fails, it stays revoked.
    pub fn release(&mut self, index: CgroupIndex) -> Result<(), Error> {
        let owner = self.maps.owners()[index as usize].cgroup_id.take();
        let pushed = self.maps.push_free(index);
        pushed.inspect_err(|_| self.maps.owners()[index as usize].cgroup_id.set(owner))
    }

    /// The indexes that are assigned or revoked, in rising order, each with its owner.
    fn owned(&self) -> impl Iterator<Item = (CgroupIndex, CgroupId)> {
        let owners = (0..).zip(self.maps.owners()).skip(1);
        let owners = owners.map(|(index, owner)| (index, owner.cgroup_id.atomic().load(Acquire)));
        owners
            .filter(|&(_, id)| id != 0)
            .map(|(index, id)| (index, CgroupId(id)))
    }

    /// The cgroups that found no index free, or whose index the agent revoked.
    fn unindexed(&mut self) -> Vec<Unindexed> {
        if !self.may_have_unindexed {
            return Vec::new();
        }
        let records = self.maps.css_records().iter().enumerate();
        let recorded = records.map(|(css_id, record)| Unindexed {
            assignment: Assignment(record.assignment.atomic().load(Acquire)),
            cgroup: CgroupId(record.cgroup_id.get()),
            css_id,
        });
        let unindexed: Vec<_> = recorded
            .filter(|it| {
                it.assignment != NO_ASSIGNMENT
                    && it.assignment.cgroup_index() == OTHER
                    && it.cgroup.0 != 0
            })
            .collect();
        self.may_have_unindexed = !unindexed.is_empty();
        unindexed
    }

    /// Sends the figures of the index's owner to `other` from the next generation on.
    fn revoke(&mut self, index: CgroupIndex) {
        let record = self.record(index);
        let assignment = Assignment(record.assignment.get());
        if assignment.cgroup_index() == index {
            replace(record, assignment, assignment.with_index(OTHER));
            self.may_have_unindexed = true;
        }
    }

    /// Revokes an index in such a way that its owner gets another, should it ever run again.
    fn erase(&self, index: CgroupIndex) {
        let record = self.record(index);
        let assignment = Assignment(record.assignment.get());
        if assignment.cgroup_index() == index {
            replace(record, assignment, NO_ASSIGNMENT);
        }
    }

    fn ancestors(&self, index: CgroupIndex) -> Vec<CgroupId> {
        let ids = self.maps.owners()[index as usize].ancestors.iter();
        let ids = ids.map(|id| id.get()).take_while(|&id| id != 0);
        ids.map(CgroupId).collect()
    }

    /// Gives a cgroup an index, if one is free.
    fn assign(&mut self, to: Unindexed) {
        if let Some(index) = self.maps.pop_free() {
            let owner = &self.maps.owners()[index as usize];
            owner.css_id.set(to.css_id as u64);
            owner.cgroup_id.set(to.cgroup.0);
            owner.ancestors.iter().for_each(|id| id.set(0));
            let record = &self.maps.css_records()[to.css_id];
            replace(record, to.assignment, to.assignment.with_index(index));
        }
    }

    /// Stops reporting a cgroup as unindexed. Whatever it still does counts in `other`.
    fn forget(&self, hidden: Unindexed) {
        let id = self.maps.css_records()[hidden.css_id].cgroup_id.atomic();
        _ = id.compare_exchange(hidden.cgroup.0, 0, AcqRel, Acquire);
    }

    /// The css record in which the index was last written.
    fn record(&self, index: CgroupIndex) -> &CssRecord {
        let css_id = self.maps.owners()[index as usize].css_id.get();
        &self.maps.css_records()[css_id as usize]
    }
}

/// Changes a css record's assignment, unless it is no longer the `old` one that was read: a new
/// cgroup may have taken the css id meanwhile.
fn replace(record: &CssRecord, old: Assignment, new: Assignment) {
    let word = record.assignment.atomic();
    _ = word.compare_exchange(old.0, new.0, AcqRel, Acquire);
}
