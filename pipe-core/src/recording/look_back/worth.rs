//! How much a second's detail is worth. It runs every second for as long as the agent does, so it
//! goes by a few sums and leaves the stall to the report.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::merge::Kin;
use crate::model::identity::{CgroupId, Description, Owner};
use crate::model::sample::{Activity, Sample};
use crate::model::stall::DEFAULT_BUDGET;
use crate::model::usual::Usual;

/// A second in which anybody was harmed outlasts 2^10 quiet ones.
const HARMED: f64 = 10.0;
/// What each usual deviation by which the harm was worse than usual adds to that.
const PER_SURPRISE: f64 = 2.0;

#[derive(Default)]
pub struct Appraiser {
    now: Duration,
    cgroups: FxHashMap<CgroupId, Known>,
}

#[derive(Default)]
struct Known {
    /// The same for all the cgroups that may belong to one row.
    family: u64,
    usual: Usual,
}

impl Appraiser {
    /// The worth is 0 for a second in which nobody was harmed.
    pub fn appraise(&mut self, sample: &Sample) -> (f64, Vec<Kin>) {
        self.now += sample.duration;
        for (id, description) in &sample.described {
            self.cgroups.entry(*id).or_default().family = family(description);
        }
        let (mut worth, mut kin) = (0.0f64, Vec::new());
        for activity in &sample.activity {
            let (own, interrupted) = (activity.cgroup, sample.interrupted_of(activity.cgroup));
            let known = self.cgroups.entry(own).or_default();
            let lost = activity.waited.total() + interrupted;
            let surprise = (known.usual).surprise(activity.cpu, lost, sample.duration, self.now);
            if may_be_harmed(activity, lost, sample.duration) {
                worth = worth.max(HARMED + PER_SURPRISE * surprise);
            }

            let family = known.family;
            let is_kin = |id| self.cgroups.get(&id).is_some_and(|it| it.family == family);
            let holders = activity.waited.holders.iter().map(|&(id, _)| id);
            kin.extend((holders.filter(|&id| id != own && is_kin(id))).map(|id| (own, id)));
        }
        for id in &sample.removed {
            self.cgroups.remove(id);
        }
        (worth, kin)
    }
}

/// The verdict's two kinds of harm, drawn wide: long waits for 1% of the time, or a tenth of the
/// throughput of a busy load.
fn may_be_harmed(activity: &Activity, lost: Duration, elapsed: Duration) -> bool {
    let (longest, runnable) = (
        activity.waits.max.max(activity.episodes.max),
        activity.cpu + lost,
    );
    (longest > DEFAULT_BUDGET && lost * 100 >= elapsed)
        || (lost * 10 >= runnable && runnable * 2 >= elapsed)
}

fn family(description: &Description) -> u64 {
    FxBuildHasher.hash_one(match &description.owner {
        Owner::Host => &description.path,
        Owner::Standalone(container) => &container.root,
        Owner::Pod(pod) => &pod.uid,
    })
}
