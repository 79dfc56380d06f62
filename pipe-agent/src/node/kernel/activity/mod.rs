//! Turns one generation's counters and events, which name indexes, into each cgroup's activity.
//!
//! A counter's key is a cgroup index and a column, which says what is counted: a bucket of a
//! histogram, a slice of CPU time, or waiting with its cause. `pipe_common::counter` lists them.

#[cfg(test)]
mod tests;
mod waiting;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use pipe_common::bucket::OF_EPISODES;
use pipe_common::counter::{CgroupIndex, IDLE, INDEX_MASK, Key, SharedCounters, column};
use pipe_common::event::Wait;
use pipe_core::model::identity::{CgroupId, text};
use pipe_core::model::sample::{Activity, LongWait, WaitedFor};

use self::waiting::{Held, NOBODY, Place, Waiting, split, sum_pairs};
use super::events::CgroupEvents;
use super::slices::Slices;
use super::wall::Wall;

/// A sample shows the longest wait of each cgroup with its thread, for at most this many cgroups.
const WORST_WAITS: usize = 16;

/// One cgroup's activity while it is being summed.
struct PendingActivity {
    activity: Activity,
    /// The throttle episodes that came as events, each from its start to its end.
    episodes: Vec<Range<u64>>,
    /// The total of those that did not, because of the rate cap or a full ring buffer.
    unsent_episode_time: u64,
}

pub struct ActivityBuilder {
    /// In rising order, so `OTHER` is first.
    cgroups: Vec<CgroupId>,
    /// By index. Several indexes may count for one cgroup.
    places: Vec<Place>,
    /// By place.
    pending: Vec<PendingActivity>,
    waiting: Waiting,
    longest_waits: Vec<Wait>,
}

impl ActivityBuilder {
    /// `indexes` says for which cgroup each index counts, in rising order of index. Those that it
    /// leaves out count for `other`.
    pub fn new(indexes: &[(CgroupIndex, CgroupId)]) -> Self {
        let mut cgroups: Vec<_> = indexes
            .iter()
            .map(|&(_, id)| id)
            .chain([CgroupId::OTHER])
            .collect();
        cgroups.sort_unstable();
        cgroups.dedup();
        let mut places = vec![0; indexes.last().map_or(0, |it| it.0 as usize + 1)];
        for &(index, cgroup) in indexes {
            places[index as usize] = cgroups.partition_point(|&id| id < cgroup) as Place;
        }
        let open = |&cgroup| PendingActivity {
            activity: Activity::none(cgroup),
            episodes: Vec::new(),
            unsent_episode_time: 0,
        };
        Self {
            pending: cgroups.iter().map(open).collect(),
            waiting: Waiting::new(cgroups.len()),
            cgroups,
            places,
            longest_waits: Vec::new(),
        }
    }

    pub fn add_events(&mut self, index: CgroupIndex, events: CgroupEvents) {
        self.longest_waits.extend(events.longest_wait);
        let pending = self.pending_of(index);
        pending.activity.waits.merge(&events.waits);
        for episode in &events.episodes {
            pending
                .activity
                .episodes
                .record(Duration::from_nanos(episode.end - episode.start));
        }
        pending.episodes.extend(events.episodes);
    }

    /// Adds one counter that is not zero: a count or nanoseconds. CPU time goes to `slices`, because
    /// the slice that is still open belongs to the next sample; [`Self::add_cpu`] gets it back.
    #[inline(always)]
    pub fn add_counter(&mut self, key: Key, amount: u64, slices: &mut Slices) {
        let (index, at) = (key.cgroup_index(), key.column());
        let after = |first: u32| (at - first) as usize;
        let place = self.place_of(index);
        match at {
            // The column is `HELD_BY` plus the index that had the CPU.
            column::HELD_BY.. => self.waiting.held.push(Held {
                victim: place,
                holder: self.holder(at & INDEX_MASK),
                nanoseconds: amount,
            }),
            column::WAIT_QUADS.. => {
                (self.waiting).count_quad(place, after(column::WAIT_QUADS), amount)
            }
            column::CPU_SLICES..column::WAITED_THROTTLED => {
                slices.add(index, after(column::CPU_SLICES), amount);
            }
            _ => self.add_rare_counter(place, at, amount),
        }
    }

    /// Kept apart, so that the loop over the common counters stays short.
    #[inline(never)]
    fn add_rare_counter(&mut self, place: Place, at: u32, amount: u64) {
        let count = u32::try_from(amount).unwrap_or(u32::MAX);
        let pending = &mut self.pending[usize::from(place)];
        match at {
            column::WAITS..column::EPISODES => {
                (self.waiting).count(place, (at - column::WAITS) as usize, count)
            }
            column::EPISODES..column::CPU_SLICES => {
                let bucket = OF_EPISODES.start + (at - column::EPISODES) as usize;
                (pending.activity.episodes).record_kernel_bucket(bucket, count);
            }
            column::WAITED_THROTTLED => {
                pending.activity.waited.throttle += Duration::from_nanos(amount);
            }
            _ => pending.unsent_episode_time += amount,
        }
    }

    /// Empties a cgroup's shared counters.
    pub fn add_shared_counters(
        &mut self,
        index: CgroupIndex,
        shared: &SharedCounters,
        slices: &mut Slices,
    ) {
        shared.drain(index, |key, amount| self.add_counter(key, amount, slices));
    }

    /// Adds nanoseconds of CPU time, one figure for each of the sample's `slices`. Any further
    /// figure is time whose slice is not known, and counts only in the total.
    pub fn add_cpu(&mut self, index: CgroupIndex, times: &[u64], slices: usize) {
        let activity = &mut self.pending_of(index).activity;
        let microseconds = times.iter().map(|time| (time + 500) / 1000);
        let total = microseconds.clone().sum();
        if total != 0 {
            activity.cpu += Duration::from_micros(total);
            activity.cpu_slices.resize(slices, 0);
            for (slice, more) in activity.cpu_slices.iter_mut().zip(microseconds) {
                *slice += more as u32;
            }
        }
    }

    /// Sums nanoseconds by cgroup, to whole microseconds, and leaves out the zeros.
    pub fn by_cgroup(
        &self,
        times: impl Iterator<Item = (CgroupIndex, u64)>,
    ) -> Vec<(CgroupId, Duration)> {
        let mut sums = vec![0; self.cgroups.len()];
        times.for_each(|(index, time)| sums[usize::from(self.place_of(index))] += time);
        (self.cgroups.iter().zip(sums))
            .map(|(&cgroup, sum)| (cgroup, Duration::from_micros(sum / 1000)))
            .filter(|(_, time)| !time.is_zero())
            .collect()
    }

    /// The episodes that came as events, on the run queues' clock.
    pub fn episodes(&self) -> impl Iterator<Item = (CgroupId, Range<u64>)> {
        self.pending.iter().flat_map(|pending| {
            (pending.episodes.iter()).map(|it| (pending.activity.cgroup, it.clone()))
        })
    }

    /// The longest waits that ended in this sample, longest first.
    pub fn worst_waits(&mut self, now: u64) -> Vec<LongWait> {
        self.longest_waits
            .sort_unstable_by_key(|wait| Reverse(wait.duration));
        let worst = self.longest_waits.iter().take(WORST_WAITS);
        worst.map(|wait| self.long_wait(wait, now)).collect()
    }

    /// A wait as the kernel sent it, with its indexes turned into cgroups.
    pub fn long_wait(&self, wait: &Wait, now: u64) -> LongWait {
        let shares = wait.holders.iter().take(wait.holder_count as usize);
        let shares = shares.filter(|share| share.time() != 0);
        let victim = self.place_of(wait.cgroup_index);
        let mut held = Vec::from_iter(shares.map(|share| Held {
            victim,
            holder: self.holder(share.holder()),
            nanoseconds: share.time(),
        }));
        sum_pairs(&mut held);
        let (wakeup, holders) = split(&held, &self.cgroups);
        let name = wait.thread_name.split(|&byte| byte == 0).next();
        LongWait {
            cgroup: self.cgroups[usize::from(victim)],
            thread_id: wait.thread_id,
            thread_name: text(name.unwrap_or_default()),
            cpu: wait.cpu as u16,
            ended_ago: Duration::from_nanos(now.saturating_sub(wait.end)),
            duration: Duration::from_nanos(wait.duration),
            waited: WaitedFor {
                throttle: Duration::from_nanos(wait.throttled),
                wakeup,
                holders,
            },
        }
    }

    /// The activity of each cgroup that did anything, in a sample of `duration` nanoseconds.
    /// `walls` carries each cgroup's latest episodes to the next sample, whose own may overlap them.
    pub fn finish(mut self, walls: &mut HashMap<CgroupId, Wall>, duration: u64) -> Vec<Activity> {
        walls.retain(|id, _| self.cgroups.binary_search(id).is_ok());
        sum_pairs(&mut self.waiting.held);
        for held in self.waiting.held.chunk_by(|a, b| a.victim == b.victim) {
            let waited = &mut self.pending[usize::from(held[0].victim)].activity.waited;
            (waited.wakeup, waited.holders) = split(held, &self.cgroups);
        }
        let finish = |(pending, place): (PendingActivity, Place)| {
            let (mut activity, episodes) = (pending.activity, pending.episodes);
            if let Some(counted) = self.waiting.take_histogram(place) {
                let timed = std::mem::replace(&mut activity.waits, counted);
                activity.waits.merge(&timed);
            }
            let sent: u64 = episodes.iter().map(|it| it.end - it.start).sum();
            let unsent = pending.unsent_episode_time;
            if sent + unsent != 0 {
                let wall = walls.entry(activity.cgroup).or_default();
                activity.throttled = Duration::from_nanos(sent + unsent);
                activity.throttled_wall =
                    Duration::from_nanos(wall.add(&episodes, unsent, duration));
            }
            (activity != Activity::none(activity.cgroup)).then_some(activity)
        };
        self.pending
            .into_iter()
            .zip(0..)
            .filter_map(finish)
            .collect()
    }

    #[inline]
    fn place_of(&self, index: CgroupIndex) -> Place {
        self.places.get(index as usize).copied().unwrap_or(0)
    }

    #[inline]
    fn holder(&self, index: CgroupIndex) -> Place {
        match index {
            IDLE => NOBODY,
            _ => self.place_of(index),
        }
    }

    fn pending_of(&mut self, index: CgroupIndex) -> &mut PendingActivity {
        let place = self.place_of(index);
        &mut self.pending[usize::from(place)]
    }
}
