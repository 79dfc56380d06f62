//! What the engine measured on one node over a window of time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::cause::{ByCause, ratio};
use super::container::{Container, ContainerId};
use super::excerpt::{Excerpt, RowSecond, is_within, lineage};
use super::histogram::Bucket;
use super::identity::Owner;
use super::incident::Incidents;
use super::node::Node;
use super::range::Interval;
use super::sample::Loss;
use super::scheduling::{Cpus, Threads};
use super::spread::Spread;
use super::stall::Stall;
use super::threads::{Coverage, NamedThreads, Stacks};

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub node: Node,
    pub started_at: SystemTime,
    pub duration: Duration,
    pub losses: BTreeMap<Loss, u64>,
    /// Every container that ran, waited or was waited for, in rising order of id.
    pub rows: Vec<Row>,
    pub excerpt: Arc<Excerpt>,
    /// The stretches that only merged samples cover, oldest first.
    pub merged: Vec<Interval>,
    pub coverage: Coverage,
}

impl Snapshot {
    pub fn row(&self, id: ContainerId) -> Option<&Row> {
        let at = self.rows.binary_search_by_key(&id, |row| row.id).ok()?;
        Some(&self.rows[at])
    }

    pub fn threads_of(&self, row: &Row) -> Option<&Threads> {
        self.excerpt.rows.get(&row.id)?.threads.as_ref()
    }

    pub fn cpus(&self) -> Cpus {
        let count = self.node.cpus.clamp(1, 8192) as u16;
        self.excerpt.cpus().unwrap_or_else(|| (0..count).collect())
    }

    /// The CPUs that a row may run on: all of them, unless its threads tell otherwise.
    pub fn cpus_of(&self, row: &Row) -> Cpus {
        let online = self.cpus();
        let allowed = self.threads_of(row).map(|it| &it.allowed & &online);
        allowed.filter(|it| !it.is_empty()).unwrap_or(online)
    }

    /// A row's own cgroup or, if a quota ran out on a cgroup nested in its container, that one.
    pub fn cgroup_that_runs<'a>(&'a self, row: &'a Row) -> &'a str {
        let own = &row.container.cgroup;
        if row.container.owner == Owner::Host {
            return own;
        }
        let mut nested = (self.excerpt.groups.range(format!("{own}/")..))
            .take_while(|(path, _)| is_within(path, own));
        let ran_out = nested.find(|(_, group)| group.throttled_period_ratio() > Some(0.0));
        ran_out.map_or(own, |(path, _)| path)
    }

    /// Of the quota over a row that ran out most often: from `cpu.stat` where that was recorded,
    /// and else from the row's episodes.
    pub fn throttled_period_ratio(&self, row: &Row) -> f64 {
        let groups = lineage(self.cgroup_that_runs(row));
        let counted = groups.filter_map(|it| self.excerpt.groups.get(it)?.throttled_period_ratio());
        // Its pod may have been recorded without it.
        let is_recorded = self.excerpt.groups.contains_key(&row.container.cgroup);
        let counted = counted
            .reduce(f64::max)
            .filter(|&it| is_recorded || it > 0.0);
        counted.unwrap_or(row.throttled_period_ratio())
    }

    /// A row's kept seconds, since the last change to its settings or to its ancestors'.
    pub fn seconds_under_present_settings(&self, row: &Row) -> &[RowSecond] {
        let Some(kept) = self.excerpt.rows.get(&row.id) else {
            return &[];
        };
        let groups = lineage(&row.container.cgroup).filter_map(|it| self.excerpt.groups.get(it));
        let since = groups
            .map(|group| group.since)
            .max()
            .filter(|&since| since > 0);
        let since = since.or(kept.limit_change.as_ref().map(|change| change.since));
        &kept.seconds[kept.seconds.partition_point(|it| Some(it.number) < since)..]
    }
}

/// One container's figures.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub id: ContainerId,
    /// As it was last described.
    pub container: Arc<Container>,
    /// Over the part of the window in which it existed.
    pub usage: Usage,
    pub stall: Stall,
    /// Time for which it held a CPU that interrupts or the hypervisor had. `None` if not recorded.
    pub interrupted: Option<Duration>,
    /// The ten seconds in which it waited longest.
    pub worst_stretch: Option<Stretch>,
    /// Its CPU use over its busiest ten seconds, and at least its average.
    pub sustained_cores: f64,
    pub waits: Distribution,
    /// The delays from the calls that woke its threads until they ran, less `waits`, and their sum.
    /// `None` where they were not measured.
    pub wakeup_delays: Option<(Distribution, Duration)>,
    /// The busiest first. Empty where they were not measured.
    pub threads: Vec<NamedThreads>,
    pub stacks: Stacks,
    pub episodes: Distribution,
    /// The episodes' time, summed over CPUs. The waiting that they caused is summed over threads.
    pub throttled: Duration,
    pub throttled_wall: Duration,
    /// The 64 most to blame, in that order, and the worst stretch's. If there are no others, they add
    /// up to the waiting for neighbors.
    pub culprits: Vec<Culprit>,
    /// Waiting that it inflicted on others.
    pub caused: Duration,
    pub replay: Replay,
    /// Empty unless the window looked for them.
    pub incidents: Incidents,
    /// How the time waited, and the wall time throttled, varied from second to second.
    pub waited_spread: Spread,
    pub throttled_spread: Spread,
}

impl Row {
    /// An estimate of `cpu.stat`'s `nr_throttled ÷ nr_periods`, for the default period.
    pub fn throttled_period_ratio(&self) -> f64 {
        // A throttled period makes one episode on each CPU that was stopped.
        let cpus_at_once = ratio(self.throttled, self.throttled_wall).max(1.0);
        let periods = self.episodes.count as f64 / cpus_at_once;
        (periods / self.replay.periods.max(1) as f64).min(1.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub ended_at: SystemTime,
    pub usage: Usage,
    pub stall: Stall,
    /// The neighbor most to blame within it, and for how long.
    pub top_culprit: Option<(ContainerId, Duration)>,
}

/// Running and waiting over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub elapsed: Duration,
    pub cpu: Duration,
    pub waited: ByCause,
}

impl Usage {
    pub fn cores(&self) -> f64 {
        ratio(self.cpu, self.elapsed)
    }

    pub fn runnable(&self) -> Duration {
        self.cpu + self.waited.total()
    }

    /// The share of its runnable time that was lost to waiting.
    pub fn wait_ratio(&self) -> f64 {
        ratio(self.waited.total(), self.runnable())
    }
}

/// The lengths of waits, or of episodes. All zero where there were none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    pub count: u64,
    pub p50: Duration,
    pub p99: Duration,
    pub max: Duration,
    /// In rising order, with no zero counts.
    pub buckets: Vec<(Bucket, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Culprit {
    pub id: ContainerId,
    pub container: Arc<Container>,
    /// For how long it held a CPU that the victim waited for.
    pub held: Duration,
}

/// The measured CPU use, replayed against quotas.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replay {
    /// The periods that the kernel would count under a quota that is never reached.
    pub periods: u64,
    /// The smallest round limit, in cores, that throttles under 1% of them.
    pub sufficient_cores: f64,
    /// One for each limit that was asked about.
    pub predictions: Vec<Prediction>,
    /// It ran in merged samples, which have no slices. Only `periods` covers those, as an estimate.
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prediction {
    pub limit_cores: f64,
    /// Predicts `cpu.stat`'s `nr_throttled ÷ nr_periods`.
    pub throttled_period_ratio: f64,
}
