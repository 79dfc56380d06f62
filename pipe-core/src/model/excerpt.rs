//! The seconds of a run that are kept one by one, for the model of the scheduler to replay.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::cause::ByCause;
use super::container::ContainerId;
use super::identity::Limit;
use super::scheduling::{Cpus, Settings, Threads};

/// Counts a window's samples from 0.
pub type SampleNumber = u32;

/// A short run is kept whole. Of a long one, the stretches with the most waiting are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Excerpt {
    /// Oldest first.
    pub seconds: Vec<Second>,
    pub rows: BTreeMap<ContainerId, RowExcerpt>,
    /// By path. Empty where the recording has no [`Scheduling`](super::scheduling::Scheduling).
    pub groups: BTreeMap<String, GroupHistory>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Second {
    pub number: SampleNumber,
    pub ended_at: SystemTime,
    pub duration: Duration,
    pub slices: u16,
    /// For how long each online CPU was idle. Empty where that is not known.
    pub idle: Vec<(u16, Duration)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowExcerpt {
    /// The kept seconds in which it ran or waited, oldest first.
    pub seconds: Vec<RowSecond>,
    /// As last seen.
    pub threads: Option<Threads>,
    pub limit: Option<Limit>,
    /// When `limit` took the place of another, and the latest one that throttled the row before.
    pub limit_change: Option<LimitChange>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitChange {
    /// The first sample that was taken wholly under the new limit.
    pub since: SampleNumber,
    pub seen_at: SystemTime,
    pub throttled_by: Option<Limit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowSecond {
    pub number: SampleNumber,
    pub cpu: Duration,
    /// Microseconds of CPU in each slice. Those missing from the end are zero.
    pub cpu_slices: Box<[u32]>,
    pub waited: ByCause,
    pub throttled_wall: Duration,
    pub threads: Option<ThreadCounts>,
    /// What its busiest group of threads ran and how often that slept, read at one instant.
    pub rounds: Option<(Duration, u32)>,
}

/// As in [`Threads`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadCounts {
    pub active: u32,
    pub saturated: u32,
    pub sleeps: u64,
}

/// A cgroup's present settings, and what happened under them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupHistory {
    pub settings: Settings,
    pub has_children: bool,
    /// The first sample that was taken wholly under these settings; 0 if they never changed.
    pub since: SampleNumber,
    /// `nr_periods` and `nr_throttled`, as first and as last read under these settings.
    pub first_counters: (u64, u64),
    pub last_counters: (u64, u64),
}

impl GroupHistory {
    /// The share of periods in which its own quota ran out; `None` if no period was seen.
    pub fn throttled_period_ratio(&self) -> Option<f64> {
        let periods = self.last_counters.0.checked_sub(self.first_counters.0)?;
        let throttled = self.last_counters.1.checked_sub(self.first_counters.1)?;
        (periods > 0).then(|| (throttled as f64 / periods as f64).min(1.0))
    }
}

impl Excerpt {
    /// The CPUs that were online in the latest second that tells.
    pub fn cpus(&self) -> Option<Cpus> {
        let second = self.seconds.iter().rfind(|it| !it.idle.is_empty())?;
        Some(second.idle.iter().map(|&(cpu, _)| cpu).collect())
    }
}

/// A cgroup's path and those of its ancestors, nearest first, without the root.
pub fn lineage(path: &str) -> impl Iterator<Item = &str> {
    let paths = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
    paths.filter(|path| path.len() > 1 && path.starts_with('/'))
}

/// Whether a cgroup is `ancestor` or lies below it.
pub fn is_within(path: &str, ancestor: &str) -> bool {
    let rest = path.strip_prefix(ancestor.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
