//! Attaches the programs that look at single threads while somebody wants them, and no longer.
//!
//! They change hands between two samples, so that a row's threads always add up to the row.

use std::ops::Range;

use pipe_core::model::detail::Detail;
use pipe_core::model::identity::{CgroupId, Limit};
use pipe_core::model::sample::Sample;

use super::tracker::CgroupTracker;
use super::{Error, Settings};
use crate::node::detail::{Cgroups, DetailReader, Reading, Wanted};
use crate::node::failures::Failure;
use crate::node::kernel::Types;

pub struct Asked {
    settings: Settings,
    in_force: Wanted,
    wanted: Wanted,
    reader: Option<DetailReader>,
    /// Attached, and waiting for a sample to begin.
    successor: Option<DetailReader>,
    /// Whether `successor` has begun, so that `reader` is giving its last.
    is_handing_over: bool,
    failure: Option<String>,
}

impl Asked {
    /// A run goes on without threads, but not without the stacks or wake-ups that a flag asked for.
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let mut asked = Self {
            settings: settings.clone(),
            in_force: Wanted::Nothing,
            wanted: Wanted::Nothing,
            reader: None,
            successor: None,
            is_handing_over: false,
            failure: None,
        };
        match settings.detail {
            Wanted::Nothing | Wanted::Threads => asked.want(settings.detail),
            wanted => (asked.successor, asked.wanted) = (Some(attach(settings, wanted)?), wanted),
        }
        Ok(asked)
    }

    pub fn want(&mut self, wanted: Wanted) {
        if std::mem::replace(&mut self.wanted, wanted) == wanted {
            return;
        }
        (self.successor, self.failure) = (None, None);
        if wanted == Wanted::Nothing || wanted == self.in_force {
            return;
        }
        match attach(&self.settings, wanted) {
            Ok(successor) => self.successor = Some(successor),
            Err(error) => {
                let failure = format!("threads and stacks are not measured: {error}");
                Failure::Kernel.report(self.failure.insert(failure));
            }
        }
        // Parsing BTF takes several times the memory that the agent needs afterwards.
        mimalloc::collect(true);
    }

    pub fn in_force(&self) -> Wanted {
        self.in_force
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.clone()
    }

    /// For the first sample. `now` is on the run queues' clock.
    pub fn begin_sample(&mut self, now: u64) {
        self.end_sample(now);
        self.hand_over();
    }

    /// Reads the counters. Call [`Self::detail`] next.
    pub fn end_sample(&mut self, now: u64) -> Option<Reading> {
        self.is_handing_over = self.wanted != self.in_force;
        self.successor.iter_mut().for_each(|it| it.start(now));
        self.reader.as_mut().map(|it| it.read(now))
    }

    pub fn detail(
        &mut self,
        reading: Option<Reading>,
        episodes: &[(CgroupId, Range<u64>)],
        tracker: &CgroupTracker,
        sample: &Sample,
        is_last: bool,
    ) -> Option<Box<Detail>> {
        let (removed, unfinished) = (&sample.removed, &sample.unfinished_waits);
        let cgroups = Mentionable { tracker, removed };
        let detail = (self.reader.as_mut().zip(reading)).map(|(reader, reading)| {
            Box::new(reader.detail(reading, episodes, unfinished, &cgroups, is_last))
        });
        self.hand_over();
        detail
    }

    fn hand_over(&mut self) {
        if std::mem::take(&mut self.is_handing_over) {
            // What was measured so far stays, if the kernel refused more.
            let lesser = self.reader.take().filter(|it| it.wanted <= self.wanted);
            (self.reader, self.in_force) = (self.successor.take().or(lesser), self.wanted);
        }
    }
}

fn attach(settings: &Settings, wanted: Wanted) -> Result<DetailReader, Error> {
    let online = aya::util::online_cpus().map_err(|(file, error)| Error::Cpus(file, error))?;
    let (types, sizes) = (Types::read(&settings.btf)?, settings.sizes()?);
    Ok(DetailReader::attach(&types, &sizes, &online, wanted)?)
}

struct Mentionable<'a> {
    tracker: &'a CgroupTracker,
    /// A sample may still mention the cgroups that it removes.
    removed: &'a [CgroupId],
}

impl Cgroups for Mentionable<'_> {
    fn counted_as(&self, cgroup: CgroupId) -> CgroupId {
        match self.tracker.description(cgroup).is_some() || self.removed.contains(&cgroup) {
            true => cgroup,
            false => CgroupId::OTHER,
        }
    }

    fn limit(&self, cgroup: CgroupId) -> Option<&Limit> {
        self.tracker.description(cgroup)?.limit.as_ref()
    }
}
