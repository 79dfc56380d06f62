//! The attached programs, and one reading of them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use aya::maps::RingBuf;
use aya_log::EbpfLogger;
use pipe_common::counter::{CgroupIndex, OTHER, SharedCounters};
use pipe_common::event::Wait;
use pipe_common::state::TaskIterRequest;
use pipe_core::model::identity::CgroupId;
use pipe_core::model::node::HookMode;
use pipe_core::model::sample::{Activity, LongWait, Loss};

use super::activity::ActivityBuilder;
use super::btf::Types;
use super::cpus::Cpus;
use super::error::Error;
use super::events::Events;
use super::indexes::CgroupIndexes;
use super::programs::Programs;
use super::shared::Shared;
use super::sizes::Sizes;
use super::slices::Slices;
use super::wall::Wall;

/// Beyond the longest of each cgroup, in any sample but the last of a run.
const MOST_UNFINISHED_WAITS: usize = 256;

/// Decides which cgroups are measured by themselves.
pub trait Registry {
    /// Learns of all cgroups that the kernel has seen, with an index and without.
    fn update(&mut self, indexed: &[CgroupId], unindexed: &[CgroupId]);
    fn admission(&self, cgroup: CgroupId) -> Admission;
    /// Whether a sample may name it. One that is leaving is still owed what its index holds.
    fn is_described(&self, cgroup: CgroupId) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Admitted,
    PastLimit,
    Gone,
}

/// What the kernel counted since the previous reading.
pub struct Reading {
    pub slices: u16,
    pub activity: Vec<Activity>,
    pub worst_waits: Vec<LongWait>,
    pub unfinished_waits: Vec<LongWait>,
    /// Counts may be zero.
    pub losses: Vec<(Loss, u64)>,
}

pub struct Probe {
    pub hooks: HookMode,
    programs: Programs,
    log: EbpfLogger<&'static dyn log::Log>,
    task_iter_request: Shared<TaskIterRequest>,
    shared_counters: Shared<SharedCounters>,
    cpus: Cpus,
    indexes: CgroupIndexes,
    events: Events,
    slices: Slices,
    walls: HashMap<CgroupId, Wall>,
    read_at: u64,
}

impl Probe {
    /// Attaches. Call [`Self::start`] next.
    pub fn attach(types: &Types, sizes: &Sizes, hooks: Option<HookMode>) -> Result<Self, Error> {
        let mut programs = Programs::load(types, sizes)?;
        let log = EbpfLogger::init(&mut programs.ebpf).map_err(Error::read)?;
        let task_iter_request = Shared::new(programs.take_map("TASK_ITER_REQUEST"), 1)?;
        let shared_counters = Shared::new(programs.take_map("SHARED_COUNTERS"), 1)?;
        let cpus = Cpus::new(Shared::new(programs.take_map("CPUS"), sizes.cpus)?);
        let indexes = CgroupIndexes::new(&mut programs, sizes.cgroup_indexes())?;
        let events =
            Events::new(RingBuf::try_from(programs.take_map("EVENTS")).map_err(Error::read)?);

        programs.attach_scheduler(&types.btf)?;
        let hooks = programs.attach_hooks(hooks, types)?;
        let (slices, walls) = Default::default();
        Ok(Self {
            hooks,
            programs,
            log,
            task_iter_request,
            shared_counters,
            cpus,
            indexes,
            events,
            slices,
            walls,
            read_at: 0,
        })
    }

    /// Sets the baselines, and throws away what was counted until now. Returns when counting began.
    pub fn start(&mut self, registry: &mut impl Registry) -> Result<Instant, Error> {
        self.programs.iterate_tasks()?;
        // The first reading is slow, as the registry meets every cgroup; the second marks the start.
        self.discard(registry)?;
        let began_at = self.discard(registry)?;
        self.slices.restart(self.read_at);
        Ok(began_at)
    }

    fn discard(&mut self, registry: &mut impl Registry) -> Result<Instant, Error> {
        // Sleeping makes a switch, which brings the clock up to date.
        std::thread::sleep(Duration::from_millis(1));
        let until = Instant::now();
        self.cpus.set_origin(self.cpus.clock());
        self.read(registry, false, false)?;
        Ok(until)
    }

    /// Makes room in the ring buffer between readings.
    pub fn read_events(&mut self) {
        self.events.read(self.cpus.clock(), |_| {});
    }

    pub fn read(
        &mut self,
        registry: &mut impl Registry,
        list_unfinished: bool,
        is_last: bool,
    ) -> Result<Reading, Error> {
        let now = self.cpus.clock();
        let mut unfinished = if list_unfinished {
            self.unfinished_waits(now, is_last)?
        } else {
            Vec::new()
        };
        let mut revoked = self.indexes.revoked();

        self.cpus.advance();
        // A wait that ended after the task iterator saw it must not count twice.
        self.events.read(self.cpus.clock(), |ended| {
            if ended.end >= now {
                unfinished.retain(|wait| wait.thread_id != ended.thread_id);
            }
        });
        self.slices.credit(self.cpus.settle(), now);
        revoked.retain(|&index| !self.slices.is_running(index));

        let mut losses = self.cpus.take_losses();
        losses.push((Loss::CgroupLimit, self.indexes.take_overflows()));
        let named = self.admit(registry);
        let mut builder = self.gather(&named)?;

        let closed = self.slices.close(now, is_last);
        losses.push((Loss::CpuSlices, closed.lost));
        let ends = |index| is_last || revoked.binary_search(&index).is_ok();
        self.slices.take(&closed, ends, |index, times| {
            builder.add_cpu(index, times, closed.count())
        });
        revoked
            .into_iter()
            .try_for_each(|index| self.indexes.release(index))?;

        self.log.flush();
        let duration = now.saturating_sub(std::mem::replace(&mut self.read_at, now));
        Ok(Reading {
            slices: closed.count() as u16,
            worst_waits: builder.worst_waits(now),
            unfinished_waits: unfinished
                .iter()
                .map(|wait| builder.long_wait(wait, now))
                .collect(),
            activity: builder.close(&mut self.walls, duration),
            losses,
        })
    }

    fn unfinished_waits(&mut self, now: u64, all: bool) -> Result<Vec<Wait>, Error> {
        self.task_iter_request[0].now.set(now);
        let output = self.programs.iterate_tasks()?;
        let records = output.chunks_exact(size_of::<Wait>());
        let mut waits: Vec<Wait> = records.map(bytemuck::pod_read_unaligned).collect();
        waits.sort_unstable_by_key(|wait| Reverse(wait.duration));
        let (mut rank, mut indexes) = (0.., HashSet::new());
        waits.retain(|wait| {
            indexes.insert(wait.cgroup_index) | all | (rank.next() < Some(MOST_UNFINISHED_WAITS))
        });
        Ok(waits)
    }

    /// Gives and takes indexes as the registry says, and returns under which id each index counts.
    fn admit(&mut self, registry: &mut impl Registry) -> Vec<(CgroupIndex, CgroupId)> {
        let mut owned: Vec<_> = self.indexes.owned().collect();
        let unindexed = self.indexes.unindexed();
        registry.update(
            &owned.iter().map(|&(_, cgroup)| cgroup).collect::<Vec<_>>(),
            &unindexed.iter().map(|it| it.cgroup).collect::<Vec<_>>(),
        );

        for (index, cgroup) in &mut owned {
            if registry.admission(*cgroup) != Admission::Admitted {
                self.indexes.revoke(*index);
            }
            if !registry.is_described(*cgroup) {
                *cgroup = CgroupId::OTHER;
            }
        }
        for recorded in unindexed {
            match registry.admission(recorded.cgroup) {
                Admission::Admitted => self.indexes.assign(recorded),
                Admission::PastLimit => {}
                Admission::Gone => self.indexes.forget(recorded),
            }
        }
        owned
    }

    fn gather(&mut self, named: &[(CgroupIndex, CgroupId)]) -> Result<ActivityBuilder, Error> {
        let mut builder = ActivityBuilder::new(named);
        for (index, events) in self.events.take() {
            builder.add_events(index, events);
        }
        self.cpus
            .drain(|key, amount| builder.add_counter(key, amount, &mut self.slices));
        self.shared_counters
            .grow_to(named.last().map_or(0, |&(index, _)| index as usize + 1))?;
        for index in named.iter().map(|&(index, _)| index).chain([OTHER]) {
            builder.add_shared_counters(
                index,
                &self.shared_counters[index as usize],
                &mut self.slices,
            );
        }
        Ok(builder)
    }
}
