//! From each thread's counters to what each group of threads did in one sample.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pipe_common::detail::{Names, ThreadTimes};
use pipe_core::model::detail::{ThreadGroup, ThreadName};
use pipe_core::model::identity::{CgroupId, text};
use rustc_hash::FxHashMap;

use super::Cgroups;

/// A thread that is ending is in no list until its last switch. It is remembered for so many samples.
const MOST_UNSEEN: u8 = 30;
/// Past this many groups in a sample, the least busy are summed for each cgroup.
const MOST_GROUPS: usize = 4096;

#[derive(Default)]
pub struct ThreadReader {
    /// By id and time of start.
    known: FxHashMap<(u64, u64), Known>,
    /// When the youngest thread of the first reading started.
    began_at: Option<u64>,
}

#[derive(Default)]
struct Known {
    ran: u64,
    waited: u64,
    sleeps: u64,
    was_active: bool,
    unseen: u8,
}

/// By cgroup, and by the names with the thread's number cut off.
pub struct Growth(FxHashMap<(u64, Names), Sum>);

#[derive(Clone, Copy, Default)]
struct Sum {
    living: u32,
    ended: u32,
    slept: u32,
    sleeps: u32,
    ran: u64,
    waited: u64,
}

impl ThreadReader {
    /// `ended` must have been read after `living`. The first call finds no growth.
    pub fn grow(&mut self, living: Vec<ThreadTimes>, ended: Vec<ThreadTimes>) -> Growth {
        let is_first = self.began_at.is_none();
        let youngest = || living.iter().map(|it| it.started_at).max().unwrap_or(0);
        let began_at = *self.began_at.get_or_insert_with(youngest);
        let (mut sums, mut present) = (FxHashMap::<_, Sum>::default(), Vec::new());
        let threads =
            (living.iter().map(|it| (it, false))).chain(ended.iter().map(|it| (it, true)));
        for (thread, has_ended) in threads {
            let is_old = thread.started_at <= began_at;
            let known = self.known.entry((thread.id, thread.started_at));
            let known = known.or_insert_with(|| match is_first || is_old {
                true => Known::as_of(thread),
                false => Known::default(),
            });
            let (ran, waited) = (
                grow(&mut known.ran, thread.ran),
                grow(&mut known.waited, thread.waited),
            );
            let sleeps = grow(&mut known.sleeps, thread.sleeps);
            known.was_active |= ran + waited > 0;
            known.unseen = if has_ended { MOST_UNSEEN } else { 0 };
            let group = (thread.cgroup_id, without_number(thread.names));
            if known.was_active && !has_ended {
                present.push((group, (thread.id, thread.started_at)));
            }
            if ran + waited > 0 || known.was_active && has_ended {
                let sum = sums.entry(group).or_default();
                sum.ended += u32::from(has_ended);
                sum.slept += u32::from(is_old && sleeps > 0);
                sum.sleeps = sum.sleeps.saturating_add(sleeps as u32);
                (sum.ran, sum.waited) = (sum.ran + ran, sum.waited + waited);
            }
        }
        self.known.retain(|_, known| {
            known.unseen += 1;
            known.unseen <= MOST_UNSEEN
        });
        for (group, _) in present.iter().filter(|it| self.known.contains_key(&it.1)) {
            sums.entry(*group).and_modify(|sum| sum.living += 1);
        }
        Growth(sums)
    }
}

impl Known {
    fn as_of(thread: &ThreadTimes) -> Self {
        Self {
            ran: thread.ran,
            waited: thread.waited,
            sleeps: thread.sleeps,
            ..Self::default()
        }
    }
}

/// A wait in progress is only estimated, so a counter can seem to fall.
fn grow(known: &mut u64, now: u64) -> u64 {
    let growth = now.saturating_sub(*known);
    *known += growth;
    growth
}

/// `GC Thread#3` and `GC Thread#4` are one group. A name that is only a number stays.
fn without_number(names: Names) -> Names {
    // What follows the first zero is left over from an earlier name.
    let keep =
        |name: [u8; 16], length| std::array::from_fn(|at| if at < length { name[at] } else { 0 });
    let (process, thread) = (until_zero(&names.process), until_zero(&names.thread));
    let stem = thread.iter().rposition(|it| !it.is_ascii_digit());
    Names {
        process: keep(names.process, process.len()),
        thread: keep(names.thread, stem.map_or(thread.len(), |at| at + 1)),
    }
}

pub fn until_zero(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == 0).next().unwrap_or_default()
}

pub fn name_of(names: &Names) -> ThreadName {
    let names = without_number(*names);
    let as_text = |name| Arc::from(text(until_zero(name)));
    ThreadName {
        process: as_text(&names.process),
        thread: as_text(&names.thread),
    }
}

/// How often each cgroup and each group was sampled: in throttled periods, and in all.
#[derive(Default)]
pub struct SampleCounts(BTreeMap<(CgroupId, Option<ThreadName>), (u32, u32)>);

impl SampleCounts {
    pub fn add(&mut self, cgroup: CgroupId, name: ThreadName, is_throttled: bool) {
        for name in [None, Some(name)] {
            let counts = self.0.entry((cgroup, name)).or_default();
            *counts = (counts.0 + u32::from(is_throttled), counts.1 + 1);
        }
    }

    /// A group that no sample caught is taken to be like its cgroup.
    fn throttled_share(&self, cgroup: CgroupId, name: &ThreadName) -> f64 {
        let own = self.0.get(&(cgroup, Some(name.clone())));
        let counts = own.or(self.0.get(&(cgroup, None)));
        counts.map_or(0.0, |&(throttled, all)| {
            f64::from(throttled) / f64::from(all)
        })
    }
}

impl Growth {
    pub fn into_groups(
        self,
        sampled: Option<&SampleCounts>,
        cgroups: &impl Cgroups,
    ) -> Vec<ThreadGroup> {
        let mut sums = Vec::from_iter(self.0);
        sums.sort_unstable_by_key(|(_, sum)| std::cmp::Reverse(sum.ran + sum.waited));
        let mut groups = BTreeMap::<_, ThreadGroup>::new();
        for (rank, ((cgroup, names), sum)) in sums.into_iter().enumerate() {
            let (cgroup, name) = (cgroups.counted_as(CgroupId(cgroup)), name_of(&names));
            let cpu = Duration::from_nanos(sum.ran);
            let share = sampled.map(|it| it.throttled_share(cgroup, &name));
            let name = if rank < MOST_GROUPS {
                name
            } else {
                ThreadName::rest()
            };
            let group = ThreadGroup {
                cgroup,
                name: name.clone(),
                living: sum.living,
                ended: sum.ended,
                slept: sum.slept,
                sleeps: sum.sleeps,
                cpu,
                waited: Duration::from_nanos(sum.waited),
                throttled_period_cpu: share.map(|share| cpu.mul_f64(share)),
            };
            let entry = groups.entry((cgroup, name));
            entry.and_modify(|it| it.absorb(&group)).or_insert(group);
        }
        groups.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thread(id: u64, started_at: u64, name: &str, ran: u64) -> ThreadTimes {
        let padded = |name: &str| std::array::from_fn(|at| *name.as_bytes().get(at).unwrap_or(&0));
        ThreadTimes {
            cgroup_id: 7,
            started_at,
            ran,
            waited: 0,
            sleeps: 0,
            id,
            names: Names {
                process: padded("java"),
                thread: padded(name),
            },
        }
    }

    /// Each group's name, its living and ended threads, and their CPU time.
    fn summary(growth: Growth) -> Vec<(String, u32, u32, u64)> {
        let groups = growth.0.iter();
        let groups = groups.map(|(key, it)| {
            (
                name_of(&key.1).thread.to_string(),
                it.living,
                it.ended,
                it.ran,
            )
        });
        Vec::from_iter(std::collections::BTreeSet::from_iter(groups))
    }

    #[test]
    fn only_growth_counts_however_threads_come_and_go() {
        let mut reader = ThreadReader::default();
        let mut grow = |living, ended| summary(reader.grow(living, ended));
        let gc = |id, ran| thread(id, id, &format!("GC#{id}"), ran);
        assert_eq!(grow(vec![gc(1, 500), gc(2, 500), gc(9, 500)], vec![]), []);

        // One was already ending at the start, and one ends between the two lists.
        let (early, job) = (gc(3, 900), |ran| thread(20, 20, "job\0ld", ran));
        assert_eq!(
            grow(vec![gc(1, 510), gc(2, 520), job(5)], vec![early, job(7)]),
            [("GC#".into(), 2, 0, 30), ("job".into(), 0, 1, 7)]
        );
        // The ninth was in neither list for a while, and a new thread has the second's id.
        assert_eq!(
            grow(vec![gc(1, 510), thread(2, 30, "42", 3)], vec![gc(9, 504)]),
            [("42".into(), 1, 0, 3), ("GC#".into(), 1, 1, 4)]
        );
    }
}
