//! Which thread, and which code: what is measured only while somebody asks.
//!
//! [`threads`] turns each thread's counters into what its group did. The [`sampler`] looks at what
//! runs, and [`periods`] says which of those samples fell into a period whose quota ran out.

mod periods;
mod sampler;
mod stacks;
pub mod symbols;
mod threads;

use std::collections::BTreeMap;
use std::ops::Range;

use pipe_core::model::detail::{Detail, Stack, ThreadName, Wakeups};
use pipe_core::model::identity::{CgroupId, Limit};
use pipe_core::model::sample::LongWait;

use self::periods::Periods;
use self::sampler::{Sampled, Sampler};
use self::threads::{ThreadReader, name_of};
use super::failures::Failure;
pub use super::kernel::Wanted;
use super::kernel::{DetailPrograms, Error, Sizes, Types};

pub struct DetailReader {
    pub wanted: Wanted,
    programs: DetailPrograms,
    threads: ThreadReader,
    sampler: Option<Sampler>,
    periods: Periods,
    /// Samples whose period has not ended yet.
    held: Vec<Sampled>,
}

/// What the sample that a [`Detail`] goes with knows of cgroups.
pub trait Cgroups {
    /// Itself, or `other` if the sample may not mention it.
    fn counted_as(&self, cgroup: CgroupId) -> CgroupId;
    fn limit(&self, cgroup: CgroupId) -> Option<&Limit>;
}

/// The counters at the end of a sample.
pub struct Reading {
    now: u64,
    threads: Option<threads::Growth>,
    wakeups: Vec<Wakeups>,
}

impl DetailReader {
    /// Call [`Self::start`] next.
    pub fn attach(
        types: &Types,
        sizes: &Sizes,
        cpus: &[u32],
        wanted: Wanted,
    ) -> Result<Self, Error> {
        let mut programs = DetailPrograms::attach(types, sizes, wanted)?;
        let ring = match (wanted >= Wanted::Threads).then(|| programs.sample(cpus)) {
            // Only who spent a quota is then unknown.
            Some(Err(error)) if wanted < Wanted::Stacks => {
                Failure::Kernel.report(error);
                None
            }
            ring => ring.transpose()?,
        };
        let sampler = ring.map(|ring| Sampler::start(ring, wanted == Wanted::Stacks));
        Ok(Self {
            wanted,
            programs,
            threads: ThreadReader::default(),
            sampler: sampler.transpose().map_err(Error::read)?,
            periods: Periods::default(),
            held: Vec::new(),
        })
    }

    /// Only what happens after `now` counts.
    pub fn start(&mut self, now: u64) {
        self.read(now);
        self.programs.take_losses();
        self.periods.begin_at(now);
    }

    /// Quick, so that it ends the sample at the same instant as the other counters do.
    pub fn read(&mut self, now: u64) -> Reading {
        let living = (self.wanted >= Wanted::Threads).then(|| self.programs.threads(now));
        // After a failure the next reading has this one's growth too.
        let living = living.and_then(|it| it.map_err(|error| Failure::Kernel.report(error)).ok());
        Reading {
            now,
            threads: living.map(|living| self.threads.grow(living, self.programs.take_exits())),
            wakeups: self.programs.take_wakeups().collect(),
        }
    }

    pub fn detail(
        &mut self,
        reading: Reading,
        episodes: &[(CgroupId, Range<u64>)],
        unfinished: &[LongWait],
        cgroups: &impl Cgroups,
        is_last: bool,
    ) -> Detail {
        self.periods.add(episodes, reading.now, cgroups);
        self.periods.follow(unfinished, cgroups);
        let named = self.sampler.as_mut().and_then(|it| it.take(is_last));
        let is_keeping_up = named.is_some();
        self.held.extend(named.into_iter().flatten());
        let mut sampled = threads::SampleCounts::default();
        let mut stacks = BTreeMap::<(_, ThreadName, _, _), u32>::new();
        let is_decided = |it: &mut Sampled| is_last || self.periods.has_ended(&it.sample, cgroups);
        for Sampled { sample, frames } in self.held.extract_if(.., is_decided) {
            let Some(is_throttled) = self.periods.ran_out(&sample, cgroups) else {
                continue;
            };
            let cgroup = cgroups.counted_as(CgroupId(sample.cgroup_id));
            let name = name_of(&sample.names);
            sampled.add(cgroup, name.clone(), is_throttled);
            *stacks
                .entry((cgroup, name, is_throttled, frames))
                .or_default() += 1;
        }
        // A reader may leave before the samples come, and must not take that for an idle node.
        let has_stacks = self.wanted == Wanted::Stacks && (is_keeping_up || !stacks.is_empty());
        let stacks = stacks.into_iter();
        let stacks = stacks.map(|((cgroup, name, is_throttled, frames), samples)| Stack {
            cgroup,
            name,
            is_throttled,
            frames,
            samples,
        });

        let sampled = self.sampler.as_ref().map(|_| &sampled);
        let counted = |it: Wakeups| Wakeups {
            cgroup: cgroups.counted_as(it.cgroup),
            ..it
        };
        let (lost_exits, lost_samples) = self.programs.take_losses();
        Detail {
            threads: reading.threads.map(|it| it.into_groups(sampled, cgroups)),
            wakeups: reading.wakeups.into_iter().map(counted).collect(),
            stacks: has_stacks.then(|| stacks.collect()),
            lost_exits,
            lost_samples,
        }
    }
}
