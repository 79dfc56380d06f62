//! The kernel's part in handing out indexes, in plain memory, around the agent's real part.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use pipe_common::counter::{CgroupIndex, Key, OTHER, column};
use pipe_common::state::{Assignment, CssRecord, IndexOwner};
use pipe_common::word::Word;
use pipe_core::model::identity::CgroupId;
use pipe_core::model::sample::Activity;

use super::activity::ActivityBuilder;
use super::error::Error;
use super::indexes::{CgroupIndexes, IndexMaps};
use super::registry::Registry;
use super::slices::Slices;

/// A cgroup as the scheduler knows it. Its css id goes to another once it has been removed.
#[derive(Clone, Copy, Debug)]
pub struct TaskGroup {
    pub cgroup: CgroupId,
    pub css_id: usize,
    pub serial: u32,
    pub parent: CgroupId,
}

struct Maps {
    owners: Vec<IndexOwner>,
    css_records: Vec<CssRecord>,
    free: RefCell<Vec<CgroupIndex>>,
}

impl IndexMaps for Rc<Maps> {
    fn owners(&self) -> &[IndexOwner] {
        &self.owners
    }

    fn css_records(&self) -> &[CssRecord] {
        &self.css_records
    }

    fn pop_free(&mut self) -> Option<CgroupIndex> {
        self.free.borrow_mut().pop()
    }

    fn push_free(&mut self, index: CgroupIndex) -> Result<(), Error> {
        assert!(!self.free.borrow().contains(&index), "{index} freed twice");
        self.free.borrow_mut().push(index);
        Ok(())
    }
}

/// A reading is split into steps, in the order of `Probe::read`, so that threads can run between.
pub struct FakeKernel {
    maps: Rc<Maps>,
    indexes: CgroupIndexes<Rc<Maps>>,
    /// By CPU and serial number. A CPU looks an index up once in each generation.
    cached: HashMap<(usize, u32), CgroupIndex>,
    counters: Vec<(Key, u64)>,
    retired_counters: Vec<(Key, u64)>,
    revoked: Vec<CgroupIndex>,
}

impl FakeKernel {
    pub fn new(indexes: usize, css_ids: usize) -> Self {
        let owner = |_| IndexOwner {
            cgroup_id: Word::new(0),
            css_id: Word::new(0),
            ancestors: std::array::from_fn(|_| Word::new(0)),
        };
        let record = |_| CssRecord {
            assignment: Word::new(0),
            cgroup_id: Word::new(0),
        };
        let maps = Rc::new(Maps {
            owners: (0..=indexes).map(owner).collect(),
            css_records: (0..css_ids).map(record).collect(),
            free: RefCell::default(),
        });
        Self {
            indexes: CgroupIndexes::with_maps(maps.clone()).unwrap(),
            maps,
            cached: HashMap::new(),
            counters: Vec::new(),
            retired_counters: Vec::new(),
            revoked: Vec::new(),
        }
    }

    pub fn free_indexes(&self) -> usize {
        self.maps.free.borrow().len()
    }

    /// Counts a wait of `victim` on a CPU that `holder` had.
    pub fn wait(&mut self, cpu: usize, victim: TaskGroup, holder: TaskGroup, nanoseconds: u64) {
        let (victim, holder) = (self.index(cpu, victim), self.index(cpu, holder));
        let key = Key::new(victim, column::HELD_BY + holder);
        self.counters.push((key, nanoseconds));
    }

    /// Two CPUs look a group up, both before either has written its css record.
    pub fn race(&mut self, cpus: [usize; 2], group: TaskGroup) {
        if self.recorded(group).is_none() {
            for cpu in cpus {
                let index = self.assign(group);
                self.cached.insert((cpu, group.serial), index);
            }
        }
    }

    pub fn begin_reading(&mut self) {
        self.revoked = self.indexes.revoked();
    }

    pub fn end_generation(&mut self) {
        self.cached.clear();
        self.retired_counters = std::mem::take(&mut self.counters);
    }

    pub fn end_reading(&mut self, registry: &mut impl Registry) -> Vec<Activity> {
        self.indexes.take_overflows();
        let mut builder = ActivityBuilder::new(&self.indexes.reconcile(registry));
        for (key, amount) in self.retired_counters.drain(..) {
            builder.add_counter(key, amount, &mut Slices::default());
        }
        for index in self.revoked.drain(..) {
            self.indexes.release(index).unwrap();
        }
        builder.finish(&mut HashMap::new(), 0)
    }

    fn index(&mut self, cpu: usize, group: TaskGroup) -> CgroupIndex {
        let cached = self.cached.get(&(cpu, group.serial)).copied();
        let index = (cached.or(self.recorded(group))).unwrap_or_else(|| self.assign(group));
        self.cached.insert((cpu, group.serial), index);
        index
    }

    fn recorded(&self, group: TaskGroup) -> Option<CgroupIndex> {
        let assignment = Assignment(self.maps.css_records[group.css_id].assignment.get());
        (assignment.is(group.serial)).then(|| assignment.cgroup_index())
    }

    fn assign(&mut self, group: TaskGroup) -> CgroupIndex {
        let index = self.maps.pop_free().unwrap_or(OTHER);
        let record = &self.maps.css_records[group.css_id];
        record.cgroup_id.set(group.cgroup.0);
        (record.assignment).set(Assignment::new(group.serial, index).0);
        let owner = &self.maps.owners[index as usize];
        if index == OTHER {
            owner.cgroup_id.set(owner.cgroup_id.get() + 1);
        } else {
            owner.css_id.set(group.css_id as u64);
            owner.ancestors[0].set(group.parent.0);
            owner.cgroup_id.set(group.cgroup.0);
        }
        index
    }
}
