//! Which instants lie in a period whose quota ran out.
//!
//! A throttle episode ends when its quota is refilled, which is where a period ends. So each
//! episode marks the periods that it touches.

use std::collections::HashMap;
use std::ops::Range;

use pipe_common::detail::CpuSample;
use pipe_core::model::identity::CgroupId;
use pipe_core::model::sample::LongWait;

use super::Cgroups;

/// An episode is known only once a thread has run again, which is at most about this much later.
const DELAY: u64 = 20_000_000;
/// A thread that starves for longer must not hold back the samples of all under its quota.
const LONGEST_HELD: u64 = 2_000_000_000;
/// A sample may wait this long for its symbols.
const KEPT_FOR: u64 = 30_000_000_000;

/// Times are on the run queues' clock.
#[derive(Default)]
pub struct Periods {
    /// By the path of the cgroup that has the quota. In rising order, and none overlaps another.
    ran_out: HashMap<String, Vec<Range<u64>>>,
    /// By the same path: since when it has been frozen, if it still is.
    frozen_since: HashMap<String, u64>,
    began_at: u64,
    now: u64,
}

impl Periods {
    pub fn begin_at(&mut self, now: u64) {
        self.began_at = now;
    }

    pub fn add(&mut self, episodes: &[(CgroupId, Range<u64>)], now: u64, cgroups: &impl Cgroups) {
        self.now = now;
        for (cgroup, episode) in episodes {
            if let Some(limit) = cgroups.limit(*cgroup) {
                let period = (limit.period.as_nanos() as u64).max(1);
                let length = (episode.end - episode.start).next_multiple_of(period);
                let marked = self.ran_out.entry(limit.set_on.clone()).or_default();
                marked.push(episode.end.saturating_sub(length)..episode.end);
            }
        }
        self.ran_out.retain(|_, marked| {
            marked.retain(|it| it.end + KEPT_FOR > now);
            marked.sort_unstable_by_key(|it| it.start);
            marked.dedup_by(|next, it| {
                let overlaps = next.start <= it.end;
                it.end = it.end.max(if overlaps { next.end } else { 0 });
                overlaps
            });
            !marked.is_empty()
        });
    }

    /// Notes the waits that are going on, after [`Self::add`]. A small quota's debt takes many
    /// periods to pay off, and its episode is known only then.
    pub fn follow(&mut self, unfinished: &[LongWait], cgroups: &impl Cgroups) {
        self.frozen_since.clear();
        for wait in unfinished.iter().filter(|it| !it.waited.throttle.is_zero()) {
            if let Some(limit) = cgroups.limit(wait.cgroup) {
                let since = self.now.saturating_sub(wait.duration.as_nanos() as u64);
                let earliest = self.frozen_since.entry(limit.set_on.clone());
                earliest
                    .and_modify(|it| *it = since.min(*it))
                    .or_insert(since);
            }
        }
    }

    pub fn has_ended(&self, sample: &CpuSample, cgroups: &impl Cgroups) -> bool {
        cgroups.limit(CgroupId(sample.cgroup_id)).is_none_or(|it| {
            let known_until = self.frozen_since.get(&it.set_on).unwrap_or(&self.now);
            let known_until = self.now.saturating_sub(LONGEST_HELD).max(*known_until);
            sample.taken_at + it.period.as_nanos() as u64 + DELAY < known_until
        })
    }

    /// `None` for a sample from before the run.
    pub fn ran_out(&self, sample: &CpuSample, cgroups: &impl Cgroups) -> Option<bool> {
        let limit = cgroups.limit(CgroupId(sample.cgroup_id));
        let marked = limit.and_then(|it| self.ran_out.get(&it.set_on));
        let (marked, at) = (marked.map_or(&[][..], Vec::as_slice), sample.taken_at);
        let next = marked.get(marked.partition_point(|it| it.end <= at));
        (at >= self.began_at).then(|| next.is_some_and(|it| it.contains(&at)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytemuck::Zeroable;
    use pipe_core::model::identity::Limit;

    use super::*;

    const MS: u64 = 1_000_000;

    /// Every cgroup but the first is under this limit.
    impl Cgroups for Limit {
        fn counted_as(&self, cgroup: CgroupId) -> CgroupId {
            cgroup
        }

        fn limit(&self, cgroup: CgroupId) -> Option<&Limit> {
            (cgroup.0 != 1).then_some(self)
        }
    }

    #[test]
    fn an_episode_marks_its_whole_period_for_all_under_the_quota() {
        let limit = Limit {
            quota: Duration::from_millis(30),
            period: Duration::from_millis(100),
            set_on: "/pod".into(),
        };
        let episodes = [1230..1300, 1260..1300, 1590..1700];
        let episodes = episodes.map(|it| (CgroupId(2), it.start * MS..it.end * MS));
        let mut periods = Periods::default();
        periods.begin_at(1000 * MS);
        periods.add(&episodes, 2000 * MS, &limit);

        let sample = |cgroup_id, at| CpuSample {
            cgroup_id,
            taken_at: at * MS,
            ..CpuSample::zeroed()
        };
        let ran_out = |cgroup, at| periods.ran_out(&sample(cgroup, at), &limit);
        let marked = Vec::from_iter((1000..2000).filter(|&at| ran_out(3, at) == Some(true)));
        assert_eq!(marked, Vec::from_iter((1200..1300).chain(1500..1700)));
        assert_eq!((ran_out(1, 1250), ran_out(2, 999)), (Some(false), None));
        let has_ended = |cgroup, at| periods.has_ended(&sample(cgroup, at), &limit);
        assert!(has_ended(2, 1850) && !has_ended(2, 1950) && has_ended(1, 1950));

        let mut frozen = LongWait {
            cgroup: CgroupId(3),
            thread_id: 1,
            thread_name: String::new(),
            cpu: 0,
            ended_ago: Duration::ZERO,
            duration: Duration::from_millis(300),
            waited: Default::default(),
        };
        frozen.waited.throttle = frozen.duration;
        periods.follow(&[frozen], &limit);
        let has_ended = |at| periods.has_ended(&sample(2, at), &limit);
        assert!(has_ended(1550) && !has_ended(1698));
    }
}
