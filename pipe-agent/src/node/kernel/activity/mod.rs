//! Turns one generation's counters and events, which name indexes, into each cgroup's activity.
//!
//! A counter's key is a cgroup index and a column, which says what is counted: a bucket of a
//! histogram, a slice of CPU time, or waiting with its cause. `pipe_common::counter` lists them.

mod holders;
#[cfg(test)]
mod tests;
mod waits;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use pipe_common::bucket::OF_EPISODES;
use pipe_common::counter::{CgroupIndex, IDLE, INDEX_MASK, Key, SharedCounters, column};
use pipe_common::event::Wait;
use pipe_core::model::identity::{CgroupId, text};
use pipe_core::model::sample::{Activity, LongWait, WaitedFor};

use self::holders::Holders;
use self::waits::Waits;
use super::events::CgroupEvents;
use super::slices::Slices;
use super::wall::Wall;

/// A sample shows the longest wait of each cgroup with its thread, for at most this many cgroups.
const WORST_WAITS: usize = 16;

/// A cgroup's position among those of a sample, which are in rising order of id.
type Place = u16;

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
    /// By place too. They are kept apart because most counters are theirs.
    waits: Vec<Waits>,
    holders: Holders,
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
            waits: cgroups.iter().map(|_| Waits::NONE).collect(),
            holders: Holders::new(cgroups.len()),
            cgroups,
            places,
            longest_waits: Vec::new(),
        }
    }

    pub fn add_events(&mut self, index: CgroupIndex, events: CgroupEvents) {
        self.longest_waits.extend(events.longest_wait);
        let longest = Duration::from_nanos(events.longest_wait.map_or(0, |it| it.duration));
        let place = usize::from(self.place_of(index));
        self.waits[place].add_timed(events.waits, longest);
        let pending = &mut self.pending[place];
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
            column::HELD_BY.. => {
                let holder = self.holder(at & INDEX_MASK);
                self.holders.add(place, holder, amount);
            }
            column::WAIT_QUADS.. => {
                self.waits[usize::from(place)].count_quad(after(column::WAIT_QUADS), amount)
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
                self.waits[usize::from(place)].count((at - column::WAITS) as usize, count)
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
        let place = usize::from(self.place_of(index));
        let activity = &mut self.pending[place].activity;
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
        let (mut wakeup, mut holders) = (Duration::ZERO, BTreeMap::new());
        for share in shares {
            let sum = match self.cgroups.get(usize::from(self.holder(share.holder()))) {
                Some(&cgroup) => holders.entry(cgroup).or_default(),
                None => &mut wakeup,
            };
            *sum += Duration::from_nanos(share.time());
        }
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
                holders: holders.into_iter().collect(),
            },
        }
    }

    /// The activity of each cgroup that did anything, in a sample of `duration` nanoseconds.
    /// `walls` carries each cgroup's latest episodes to the next sample, whose own may overlap them.
    pub fn finish(mut self, walls: &mut HashMap<CgroupId, Wall>, duration: u64) -> Vec<Activity> {
        walls.retain(|id, _| self.cgroups.binary_search(id).is_ok());
        let gathered = (self.waits.iter_mut()).zip(self.holders.sums(&self.cgroups));
        let finish = |(pending, (waits, held)): (PendingActivity, (&mut Waits, _))| {
            let (mut activity, episodes) = (pending.activity, pending.episodes);
            activity.waits = waits.histogram();
            (activity.waited.wakeup, activity.waited.holders) = held;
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
        let pending = self.pending.into_iter().zip(gathered);
        pending.filter_map(finish).collect()
    }

    #[inline]
    fn place_of(&self, index: CgroupIndex) -> Place {
        self.places.get(index as usize).copied().unwrap_or(0)
    }

    /// The holder's place. For an idle CPU, that is the one after the last.
    #[inline]
    fn holder(&self, index: CgroupIndex) -> Place {
        match index {
            IDLE => self.cgroups.len() as Place,
            _ => self.place_of(index),
        }
    }
}
