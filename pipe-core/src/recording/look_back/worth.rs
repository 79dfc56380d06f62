//! How much a second's detail is worth. It runs every second for as long as the agent does, so it
//! goes by a few sums and leaves the stall to the report.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::merge::Kin;
use crate::analysis::verdict::{LOST_IN_SHORT_WAITS, LOST_THROUGHPUT, OFTEN_WAITING};
use crate::model::cause::ratio;
use crate::model::identity::{CgroupId, Description, Owner};
use crate::model::sample::{Activity, Sample};
use crate::model::stall::DEFAULT_BUDGET;
use crate::model::usual::Usual;

/// A second in which anybody was harmed outlasts 2^10 quiet ones.
const HARMED: f64 = 10.0;
/// What each usual deviation by which the harm was worse than usual adds to that.
const PER_SURPRISE: f64 = 2.0;
/// Among a thousand loads, chance makes one this surprising in every second. It seldom does so to
/// the same load many times in a row, so each second of such a streak adds a point, up to a bound.
const UNUSUAL: f64 = 2.0;
const LONGEST_STREAK: usize = 12;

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
    /// For how many samples in a row it has been harmed more than usual.
    streak: usize,
}

#[derive(Default)]
pub struct Appraisal {
    /// 0 for a second in which nobody was harmed.
    pub worth: f64,
    /// How many of the samples before it belong to the same streak, and so are worth as much.
    pub earlier: usize,
    pub kin: Vec<Kin>,
}

impl Appraiser {
    pub fn appraise(&mut self, sample: &Sample) -> Appraisal {
        self.now += sample.duration;
        for (id, description) in &sample.described {
            self.cgroups.entry(*id).or_default().family = family(description);
        }
        let mut appraisal = Appraisal::default();
        for activity in &sample.activity {
            let (own, interrupted) = (activity.cgroup, sample.interrupted_of(activity.cgroup));
            let known = self.cgroups.entry(own).or_default();
            let lost = activity.waited.total() + interrupted;
            let surprise = (known.usual).surprise(activity.cpu, lost, sample.duration, self.now);
            let is_harmed = may_be_harmed(activity, lost, sample.duration);
            let is_unusual = is_harmed && surprise >= UNUSUAL;
            let earlier = if is_unusual { known.streak } else { 0 };
            known.streak = (earlier + usize::from(is_unusual)).min(LONGEST_STREAK);
            let worth = HARMED + PER_SURPRISE * surprise + earlier as f64;
            if is_harmed && worth > appraisal.worth {
                (appraisal.worth, appraisal.earlier) = (worth, earlier);
            }

            let family = known.family;
            let is_kin = |id| self.cgroups.get(&id).is_some_and(|it| it.family == family);
            let holders = activity.waited.holders.iter().map(|&(id, _)| id);
            let kin = holders.filter(|&id| id != own && is_kin(id));
            appraisal.kin.extend(kin.map(|id| (own, id)));
        }
        for id in &sample.removed {
            self.cgroups.remove(id);
        }
        appraisal
    }
}

/// The verdict's kinds of harm, drawn wide: long waits for 1% of the time, shorter ones that add up,
/// or the lost throughput of a busy load.
fn may_be_harmed(activity: &Activity, lost: Duration, elapsed: Duration) -> bool {
    let (longest, runnable) = (
        activity.waits.max.max(activity.episodes.max),
        activity.cpu + lost,
    );
    let (of_time, wait_ratio) = (ratio(lost, elapsed), ratio(lost, runnable));
    let waits_add_up = of_time >= OFTEN_WAITING && wait_ratio >= LOST_IN_SHORT_WAITS;
    (longest > DEFAULT_BUDGET && of_time >= 0.01)
        || (longest > DEFAULT_BUDGET / 2 && waits_add_up)
        || (wait_ratio >= LOST_THROUGHPUT && runnable * 2 >= elapsed)
}

fn family(description: &Description) -> u64 {
    FxBuildHasher.hash_one(match &description.owner {
        Owner::Host => &description.path,
        Owner::Standalone(container) => &container.root,
        Owner::Pod(pod) => &pod.uid,
    })
}
