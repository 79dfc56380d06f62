//! Which cgroup has which index.
//!
//! The kernel assigns a cgroup a free index at first sight, and records that under its css id. The
//! agent revokes the index of a cgroup that is gone or past the limit. An index that was revoked
//! before a generation ended gets nothing after it, and is free once that generation is read.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use aya::maps::{MapData, Stack};
use pipe_common::counter::{CgroupIndex, OTHER};
use pipe_common::state::{Assignment, CSS_IDS, CssRecord, IndexOwner};
use pipe_core::model::identity::CgroupId;

use super::error::Error;
use super::programs::Programs;
use super::shared::Shared;

/// A cgroup without an index, as its css record has it.
#[derive(Clone, Copy, Debug)]
pub struct Unindexed {
    pub cgroup: CgroupId,
    css_id: usize,
    assignment: Assignment,
}

pub struct CgroupIndexes {
    owners: Shared<IndexOwner>,
    css_records: Shared<CssRecord>,
    free: Stack<MapData, CgroupIndex>,
    may_have_unindexed: bool,
}

impl CgroupIndexes {
    pub fn new(programs: &mut Programs, count: u32) -> Result<Self, Error> {
        let mut free = Stack::try_from(programs.take_map("FREE_INDEXES")).map_err(Error::read)?;
        // The lowest come out first, so that the shared counters in use stay together.
        for index in (OTHER + 1..count).rev() {
            free.push(index, 0).map_err(Error::read)?;
        }
        Ok(Self {
            owners: Shared::new(programs.take_map("INDEX_OWNERS"), count)?,
            css_records: Shared::new(programs.take_map("CSS_RECORDS"), CSS_IDS)?,
            free,
            may_have_unindexed: false,
        })
    }

    /// In rising order of index.
    pub fn owned(&self) -> impl Iterator<Item = (CgroupIndex, CgroupId)> {
        let owners = (0..).zip(self.owners.iter()).skip(1);
        let owners = owners.map(|(index, owner)| (index, owner.cgroup_id.atomic().load(Acquire)));
        owners
            .filter(|&(_, id)| id != 0)
            .map(|(index, id)| (index, CgroupId(id)))
    }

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
        let overflows = self.owners[OTHER as usize].cgroup_id.take();
        self.may_have_unindexed |= overflows != 0;
        overflows
    }

    /// The cgroups that are summed in `other` for now.
    pub fn unindexed(&mut self) -> Vec<Unindexed> {
        if !self.may_have_unindexed {
            return Vec::new();
        }
        let recorded = self
            .css_records
            .iter()
            .enumerate()
            .map(|(css_id, record)| Unindexed {
                assignment: Assignment(record.assignment.atomic().load(Acquire)),
                cgroup: CgroupId(record.cgroup_id.get()),
                css_id,
            });
        let unindexed: Vec<_> = recorded
            .filter(|it| {
                it.assignment.0 != 0 && it.assignment.cgroup_index() == OTHER && it.cgroup.0 != 0
            })
            .collect();
        self.may_have_unindexed = !unindexed.is_empty();
        unindexed
    }

    /// Sends the index's cgroup to `other` from the next generation on.
    pub fn revoke(&mut self, index: CgroupIndex) {
        let record = self.record(index);
        let assignment = Assignment(record.assignment.get());
        if assignment.cgroup_index() == index {
            replace(record, assignment, OTHER);
            self.may_have_unindexed = true;
        }
    }

    /// Gives a cgroup an index, if one is free.
    pub fn assign(&mut self, to: Unindexed) {
        if let Ok(index) = self.free.pop(0) {
            let owner = &self.owners[index as usize];
            owner.css_id.set(to.css_id as u64);
            owner.cgroup_id.set(to.cgroup.0);
            replace(&self.css_records[to.css_id], to.assignment, index);
        }
    }

    /// Leaves a cgroup in `other` for good.
    pub fn forget(&self, gone: Unindexed) {
        let id = self.css_records[gone.css_id].cgroup_id.atomic();
        _ = id.compare_exchange(gone.cgroup.0, 0, AcqRel, Acquire);
    }

    pub fn release(&mut self, index: CgroupIndex) -> Result<(), Error> {
        self.owners[index as usize].cgroup_id.set(0);
        self.free.push(index, 0).map_err(Error::read)
    }

    fn record(&self, index: CgroupIndex) -> &CssRecord {
        &self.css_records[self.owners[index as usize].css_id.get() as usize]
    }
}

/// Does nothing if a new cgroup has taken the css id meanwhile.
fn replace(record: &CssRecord, assignment: Assignment, index: CgroupIndex) {
    let word = record.assignment.atomic();
    _ = word.compare_exchange(
        assignment.0,
        assignment.with_index(index).0,
        AcqRel,
        Acquire,
    );
}
