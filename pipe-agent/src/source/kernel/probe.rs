//! The attached programs, and one reading of them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use aya::maps::RingBuf;
use aya_log::EbpfLogger;
use pipe_common::counter::{OTHER, Row, Slot};
use pipe_common::event::Wait;
use pipe_common::state::Walk;

use super::cpus::Cpus;
use super::events::Events;
use super::ledger::Ledger;
use super::shared::Shared;
use super::slices::Slices;
use super::slots::Slots;
use super::wall::Wall;
use super::{Error, Programs, Sizes, Types};
use crate::model::identity::CgroupId;
use crate::model::node::HookMode;
use crate::model::sample::{Activity, LongWait, Loss};

/// Beyond the longest of each cgroup, in any sample but the last of a run.
const MOST_UNFINISHED_WAITS: usize = 256;

/// Decides which cgroups are measured by themselves.
pub trait Registry {
    /// Learns of all cgroups that the kernel has seen, with a slot and without.
    fn update(&mut self, slotted: &[CgroupId], unslotted: &[CgroupId]);
    fn standing(&self, cgroup: CgroupId) -> Standing;
    /// Whether a sample may name it. One that is leaving is still owed what its slot holds.
    fn is_described(&self, cgroup: CgroupId) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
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
    walk: Shared<Walk>,
    rows: Shared<Row>,
    cpus: Cpus,
    slots: Slots,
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
        let walk = Shared::new(programs.take_map("WALK"), 1)?;
        let rows = Shared::new(programs.take_map("ROWS"), 1)?;
        let cpus = Cpus::new(Shared::new(programs.take_map("CPUS"), sizes.cpus)?);
        let slots = Slots::new(&mut programs, sizes.slots())?;
        let events =
            Events::new(RingBuf::try_from(programs.take_map("EVENTS")).map_err(Error::read)?);

        programs.attach_scheduler(&types.btf)?;
        let hooks = programs.attach_hooks(hooks, types)?;
        let (slices, walls) = Default::default();
        Ok(Self {
            hooks,
            programs,
            log,
            walk,
            rows,
            cpus,
            slots,
            events,
            slices,
            walls,
            read_at: 0,
        })
    }

    /// Sets the baselines, and throws away what was counted until now. Returns when counting began.
    pub fn start(&mut self, registry: &mut impl Registry) -> Result<Instant, Error> {
        self.programs.walk()?;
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
        let mut unlisted = self.slots.unlisted();

        self.cpus.advance();
        // A wait that ended after the walk saw it must not count twice.
        self.events.read(self.cpus.clock(), |ended| {
            if ended.end >= now {
                unfinished.retain(|wait| wait.thread_id != ended.thread_id);
            }
        });
        self.slices.credit(self.cpus.settle(), now);
        unlisted.retain(|&slot| !self.slices.is_running(slot));

        let mut losses = self.cpus.take_losses();
        losses.push((Loss::CgroupLimit, self.slots.take_overflows()));
        let named = self.admit(registry);
        let mut ledger = self.gather(&named)?;

        let closed = self.slices.close(now, is_last);
        losses.push((Loss::CpuSlices, closed.lost));
        let ends = |slot| is_last || unlisted.binary_search(&slot).is_ok();
        self.slices.take(&closed, ends, |slot, times| {
            ledger.add_cpu(slot, times, closed.count())
        });
        unlisted
            .into_iter()
            .try_for_each(|slot| self.slots.release(slot))?;

        self.log.flush();
        let duration = now.saturating_sub(std::mem::replace(&mut self.read_at, now));
        Ok(Reading {
            slices: closed.count() as u16,
            worst_waits: ledger.worst_waits(now),
            unfinished_waits: unfinished
                .iter()
                .map(|wait| ledger.long_wait(wait, now))
                .collect(),
            activity: ledger.close(&mut self.walls, duration),
            losses,
        })
    }

    fn unfinished_waits(&mut self, now: u64, all: bool) -> Result<Vec<Wait>, Error> {
        self.walk[0].now.set(now);
        let output = self.programs.walk()?;
        let records = output.chunks_exact(size_of::<Wait>());
        let mut waits: Vec<Wait> = records.map(bytemuck::pod_read_unaligned).collect();
        waits.sort_unstable_by_key(|wait| Reverse(wait.duration));
        let (mut rank, mut slots) = (0.., HashSet::new());
        waits.retain(|wait| {
            slots.insert(wait.slot) | all | (rank.next() < Some(MOST_UNFINISHED_WAITS))
        });
        Ok(waits)
    }

    /// Gives and takes slots as the registry says, and returns under which id each slot counts.
    fn admit(&mut self, registry: &mut impl Registry) -> Vec<(Slot, CgroupId)> {
        let mut claimed: Vec<_> = self.slots.claimed().collect();
        let unslotted = self.slots.unslotted();
        registry.update(
            &claimed
                .iter()
                .map(|&(_, cgroup)| cgroup)
                .collect::<Vec<_>>(),
            &unslotted.iter().map(|it| it.cgroup).collect::<Vec<_>>(),
        );

        for (slot, cgroup) in &mut claimed {
            if registry.standing(*cgroup) != Standing::Admitted {
                self.slots.unlist(*slot);
            }
            if !registry.is_described(*cgroup) {
                *cgroup = CgroupId::OTHER;
            }
        }
        for listed in unslotted {
            match registry.standing(listed.cgroup) {
                Standing::Admitted => self.slots.assign(listed),
                Standing::PastLimit => {}
                Standing::Gone => self.slots.forget(listed),
            }
        }
        claimed
    }

    fn gather(&mut self, named: &[(Slot, CgroupId)]) -> Result<Ledger, Error> {
        let mut ledger = Ledger::new(named);
        for (slot, events) in self.events.take() {
            ledger.add_events(slot, events);
        }
        self.cpus
            .drain(|key, amount| ledger.add_counter(key, amount, &mut self.slices));
        self.rows
            .grow_to(named.last().map_or(0, |&(slot, _)| slot as usize + 1))?;
        for slot in named.iter().map(|&(slot, _)| slot).chain([OTHER]) {
            ledger.add_row(slot, &self.rows[slot as usize], &mut self.slices);
        }
        Ok(ledger)
    }
}
