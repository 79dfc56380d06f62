//! Folds one sample's cgroups into containers, and only then tells `self` from `neighbor`.

use std::borrow::Cow;
use std::time::Duration;

use super::directory::Directory;
use crate::model::cause::{ByCause, Cause};
use crate::model::container::ContainerId;
use crate::model::detail::Wakeups;
use crate::model::sample::{Activity, Sample};

/// What one container did in one sample.
pub struct Delta<'a> {
    pub id: ContainerId,
    /// Its cgroups, for their histograms.
    pub cgroups: Vec<&'a Activity>,
    pub cpu: Duration,
    /// Microseconds of CPU in each slice. Those missing from the end are zero.
    pub cpu_slices: Cow<'a, [u32]>,
    pub waited: ByCause,
    /// They add up to the waiting for neighbors. One may appear more than once.
    pub culprits: Vec<(ContainerId, Duration)>,
    pub throttled: Duration,
    pub throttled_wall: Duration,
    /// Empty unless [`add_wakeups`] filled it.
    pub wakeups: Vec<&'a Wakeups>,
}

/// In rising order of id.
pub fn fold<'a>(activity: &'a [Activity], directory: &Directory) -> Vec<Delta<'a>> {
    let mut cgroups: Vec<_> = activity
        .iter()
        .map(|activity| (directory.container_of(activity.cgroup), activity))
        .collect();
    cgroups.sort_by_key(|&(id, _)| id);
    cgroups
        .chunk_by(|a, b| a.0 == b.0)
        .map(|cgroups| {
            let mut delta = Delta::new(cgroups[0].0);
            for (_, activity) in cgroups {
                delta.add(activity, directory);
            }
            delta
        })
        .collect()
}

pub fn add_wakeups<'a>(deltas: &mut [Delta<'a>], sample: &'a Sample, directory: &Directory) {
    for wakeups in sample.detail.iter().flat_map(|it| &it.wakeups) {
        let id = directory.container_of(wakeups.cgroup);
        if let Ok(at) = deltas.binary_search_by_key(&id, |delta| delta.id) {
            deltas[at].wakeups.push(wakeups);
        }
    }
}

impl<'a> Delta<'a> {
    fn new(id: ContainerId) -> Self {
        Self {
            id,
            cgroups: Vec::new(),
            cpu: Duration::ZERO,
            cpu_slices: Cow::default(),
            waited: ByCause::default(),
            culprits: Vec::new(),
            throttled: Duration::ZERO,
            throttled_wall: Duration::ZERO,
            wakeups: Vec::new(),
        }
    }

    fn add(&mut self, activity: &'a Activity, directory: &Directory) {
        self.cgroups.push(activity);
        self.cpu += activity.cpu;
        self.throttled += activity.throttled;
        // The cgroups of a container share its quota, so they are stopped at the same time.
        self.throttled_wall = self.throttled_wall.max(activity.throttled_wall);

        if self.cpu_slices.is_empty() {
            self.cpu_slices = Cow::Borrowed(&activity.cpu_slices);
        } else {
            let sums = self.cpu_slices.to_mut();
            sums.resize(sums.len().max(activity.cpu_slices.len()), 0);
            for (sum, &used) in sums.iter_mut().zip(&activity.cpu_slices) {
                *sum = sum.saturating_add(used);
            }
        }

        self.waited[Cause::Throttled] += activity.waited.throttle;
        self.waited[Cause::Wakeup] += activity.waited.wakeup;
        self.culprits.reserve(activity.waited.holders.len());
        for &(holder, held) in &activity.waited.holders {
            let holder = directory.container_of(holder);
            if holder == self.id {
                self.waited[Cause::Own] += held;
            } else if !held.is_zero() {
                self.waited[Cause::Neighbor] += held;
                self.culprits.push((holder, held));
            }
        }
    }
}

/// Each of a sample's slices, the idle ones too.
pub fn all_slices(used: &[u32], slices: u16) -> impl Iterator<Item = u32> {
    let idle = std::iter::repeat(0);
    used.iter().copied().chain(idle).take(slices.into())
}
