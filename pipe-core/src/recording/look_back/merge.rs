//! Sums samples that follow one another into one. Every total stays exact.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::identity::CgroupId;
use crate::model::sample::{Activity, Merged, Sample};

const WORST_WAITS: usize = 32;
const FEWEST_CULPRITS: usize = 8;

/// A cgroup, and another of the same pod or container that it waited for.
pub type Kin = (CgroupId, CgroupId);

/// Takes samples without their changes of name, oldest first.
#[derive(Default)]
pub struct Merger {
    /// Without its activity.
    sum: Option<Sample>,
    activity: BTreeMap<CgroupId, Activity>,
    unlisted: Vec<(CgroupId, Duration)>,
}

impl Merger {
    pub fn add(&mut self, mut sample: Sample) {
        for activity in std::mem::take(&mut sample.activity) {
            let none = || Activity::none(activity.cgroup);
            let sum = self.activity.entry(activity.cgroup).or_insert_with(none);
            sum.cpu += activity.cpu;
            sum.waits.merge(&activity.waits);
            sum.waited.throttle += activity.waited.throttle;
            sum.waited.wakeup += activity.waited.wakeup;
            sum.waited.holders.extend(activity.waited.holders);
            sum.episodes.merge(&activity.episodes);
            sum.throttled += activity.throttled;
            sum.throttled_wall += activity.throttled_wall;
        }
        (self.unlisted).extend(sample.merged.take().into_iter().flat_map(|it| it.unlisted));

        if let Some(earlier) = self.sum.take() {
            for mut wait in earlier.worst_waits {
                wait.ended_ago += sample.duration;
                sample.worst_waits.push(wait);
            }
            sample.duration += earlier.duration;
            sample.node_cpu.busy += earlier.node_cpu.busy;
            sample.node_cpu.idle += earlier.node_cpu.idle;
            sample.node_cpu.steal += earlier.node_cpu.steal;
            sample.losses.extend(earlier.losses);
            if let Some(interrupted) = earlier.interrupted {
                (sample.interrupted.get_or_insert_default()).extend(interrupted);
            }
        }
        self.sum = Some(sample);
    }

    /// With more than `most_pairs` of victim and culprit, each victim's lesser culprits are summed
    /// under `other`. Its `kin`, in rising order, never are: they may turn out to be itself.
    pub fn finish(mut self, most_pairs: usize, kin: &[Kin]) -> Option<Sample> {
        let mut sum = self.sum?;
        sum.activity = self.activity.into_values().collect();
        let mut pairs = 0;
        for activity in &mut sum.activity {
            add_up(&mut activity.waited.holders);
            pairs += activity.waited.holders.len();
        }
        if pairs > most_pairs {
            let most = (most_pairs / sum.activity.len()).max(FEWEST_CULPRITS);
            let victims = sum.activity.iter_mut();
            for victim in victims.filter(|it| it.cgroup != CgroupId::OTHER) {
                self.unlisted.extend(unlist(victim, most, kin));
            }
        }
        add_up(&mut self.unlisted);
        add_up(&mut sum.losses);
        sum.interrupted.iter_mut().for_each(add_up);
        sum.worst_waits.sort_by_key(|wait| Reverse(wait.duration));
        sum.worst_waits.truncate(WORST_WAITS);
        sum.slices = 0;
        sum.merged = Some(Box::new(Merged {
            unlisted: self.unlisted,
        }));
        Some(sum)
    }
}

/// Moves all but a victim's `most` greatest culprits to `other`, and returns them.
fn unlist(victim: &mut Activity, most: usize, kin: &[Kin]) -> Vec<(CgroupId, Duration)> {
    let (own, holders) = (victim.cgroup, &mut victim.waited.holders);
    let is_neighbor = |&mut (id, _): &mut (CgroupId, Duration)| {
        id != own && id != CgroupId::OTHER && kin.binary_search(&(own, id)).is_err()
    };
    let mut neighbors: Vec<_> = holders.extract_if(.., is_neighbor).collect();
    neighbors.sort_unstable_by_key(|&(id, held)| (Reverse(held), id));
    let lesser = neighbors.split_off(most.min(neighbors.len()));
    holders.extend(neighbors);
    holders.extend(lesser.iter().map(|&(_, held)| (CgroupId::OTHER, held)));
    add_up(holders);
    lesser
}

/// Leaves each key once, in rising order, with the sum of its amounts.
pub fn add_up<K: Ord + Copy, V: std::ops::AddAssign + Copy>(amounts: &mut Vec<(K, V)>) {
    amounts.sort_by_key(|&(key, _)| key);
    amounts.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        if is_same {
            kept.1 += next.1;
        }
        is_same
    });
}
