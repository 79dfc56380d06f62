//! All that Pipe measures, in a form in which the truth and the measurement can be compared.

use std::collections::BTreeMap;

use super::memory::Memory;
use super::structures::{Cgroup, cgroup_with_id};
use crate::bucket;
use crate::counter::{CgroupIndex, IDLE, column};
use crate::event::Wait;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Throttled,
    Idle,
    HeldBy(Cgroup),
}

pub type Causes = BTreeMap<Cause, u64>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub cpu: BTreeMap<Cgroup, u64>,
    pub waited: BTreeMap<(Cgroup, Cause), u64>,
    /// How many waits fell in each bucket.
    pub waits: BTreeMap<(Cgroup, usize), u64>,
    pub throttled: BTreeMap<Cgroup, u64>,
    pub episodes: BTreeMap<Cgroup, u64>,
}

impl Figures {
    pub fn add_counters(&mut self, memory: &mut Memory) {
        let mut counters = Vec::new();
        memory.read(|key, amount| counters.push((key, amount)));
        for (key, amount) in counters {
            let cgroup = cgroup(memory, key.cgroup_index());
            *match key.column() {
                at @ column::WAITS..column::EPISODES => {
                    self.waits.entry((cgroup, at as usize)).or_default()
                }
                column::EPISODES..column::CPU_SLICES => self.episodes.entry(cgroup).or_default(),
                column::CPU_SLICES..column::WAITED_THROTTLED => self.cpu.entry(cgroup).or_default(),
                column::WAITED_THROTTLED => {
                    self.waited.entry((cgroup, Cause::Throttled)).or_default()
                }
                column::UNSENT_EPISODE_TIME => self.throttled.entry(cgroup).or_default(),
                held_by => {
                    let cause = cause(memory, held_by - column::HELD_BY);
                    self.waited.entry((cgroup, cause)).or_default()
                }
            } += amount;
        }
    }

    pub fn add_events(&mut self, memory: &Memory) {
        for wait in memory.waits.borrow().iter() {
            let bucket = (cgroup(memory, wait.cgroup_index), bucket::of(wait.duration));
            *self.waits.entry(bucket).or_default() += 1;
        }
        for episode in memory.episodes.borrow().iter() {
            let cgroup = cgroup(memory, episode.cgroup_index);
            *self.episodes.entry(cgroup).or_default() += 1;
            *self.throttled.entry(cgroup).or_default() += episode.end - episode.start;
        }
    }

    /// Each cgroup's waiting for the chosen causes.
    pub fn waited_for(&self, chosen: impl Fn(Cause) -> bool) -> BTreeMap<Cgroup, u64> {
        let mut sums = BTreeMap::new();
        for (&(cgroup, _), time) in self.waited.iter().filter(|((_, cause), _)| chosen(*cause)) {
            *sums.entry(cgroup).or_default() += time;
        }
        sums
    }

    /// What must be exact even where blame is drawn.
    #[track_caller]
    pub fn assert_totals_are(&self, truth: &Self) {
        assert_eq!(self.cpu, truth.cpu, "CPU time");
        assert_eq!(
            self.waited_for(|_| true),
            truth.waited_for(|_| true),
            "waiting"
        );
        assert_eq!(self.waits, truth.waits, "histograms");
        assert_eq!(self.throttled, truth.throttled, "throttled time");
    }

    /// The share of all waiting that has another cause than in `truth`.
    pub fn misblamed(&self, truth: &Self) -> f64 {
        let missing =
            |(key, time): (_, &u64)| time.saturating_sub(*self.waited.get(key).unwrap_or(&0));
        truth.waited.iter().map(missing).sum::<u64>() as f64
            / truth.waited.values().sum::<u64>() as f64
    }
}

pub fn causes_of(wait: &Wait, memory: &Memory) -> Causes {
    let shares = wait.holders[..wait.holder_count as usize].iter();
    let held = shares.map(|share| (cause(memory, share.holder()), share.time()));
    let all = held.chain([(Cause::Throttled, wait.throttled)]);
    all.filter(|&(_, time)| time != 0).collect()
}

fn cgroup(memory: &Memory, index: CgroupIndex) -> Cgroup {
    cgroup_with_id(memory.cgroup_id(index))
}

fn cause(memory: &Memory, holder: CgroupIndex) -> Cause {
    match holder {
        IDLE => Cause::Idle,
        _ => Cause::HeldBy(cgroup(memory, holder)),
    }
}
