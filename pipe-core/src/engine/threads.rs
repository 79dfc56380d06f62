//! Sums a window's thread groups and stacks by container, within bounds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::directory::{Directory, Renamed};
use crate::model::container::ContainerId;
use crate::model::detail::{Stack, ThreadGroup, ThreadName, frame};
use crate::model::sample::Sample;
use crate::model::threads::{Coverage, NamedThreads, StackKey, Stacks};

/// How many groups are kept in all, and at least and at most of one container. Past that, the least
/// busy are summed.
const MOST_GROUPS: usize = 100_000;
const GROUPS_PER_CONTAINER: (usize, usize) = (32, 512);
/// What stacks may take. Past it, those not seen before are summed for each container.
const MOST_STACK_BYTES: usize = 48 << 20;
/// More threads than this often sleep once each on a lock, with no lack of work.
const FEW_THREADS: u32 = 4;
/// A computation too sleeps now and then, for a page that the kernel is reading or moving. About so
/// many sleeps per thread in a sample tell nothing, if they take under this share of the time.
const STRAY_SLEEPS: u32 = 4;
const STRAY_SHARE: f64 = 0.01;

#[derive(Default)]
pub struct ThreadKeeper {
    pub coverage: Coverage,
    groups: FxHashMap<ContainerId, BTreeMap<ThreadName, Sum>>,
    stacks: FxHashMap<ContainerId, FxHashMap<StackKey, u64>>,
    /// Each sample of a recording brings its own copy of a name.
    frame_names: FxHashSet<Arc<str>>,
    stack_bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    /// In the latest sample in which any was active.
    living: u64,
    ended: u64,
    cpu: Duration,
    waited: Duration,
    throttled_period_cpu: Duration,
    is_unsampled: bool,
    have_all_slept: bool,
    have_resumed: bool,
}

impl ThreadKeeper {
    pub fn add(&mut self, sample: &Sample, directory: &Directory) {
        let (Some(detail), duration) = (&sample.detail, sample.duration) else {
            return;
        };
        let coverage = &mut self.coverage;
        coverage.wakeups += duration;
        coverage.threads += duration * u32::from(detail.threads.is_some());
        coverage.stacks += duration * u32::from(detail.stacks.is_some());
        coverage.lost_exits = coverage.lost_exits.saturating_add(detail.lost_exits);
        coverage.lost_samples = coverage.lost_samples.saturating_add(detail.lost_samples);

        // A container's cgroups may each have threads of one name.
        let mut groups = BTreeMap::<_, ThreadGroup>::new();
        for group in detail.threads.iter().flatten() {
            let entry = groups.entry((directory.container_of(group.cgroup), &group.name));
            (entry.and_modify(|it| it.absorb(group))).or_insert_with(|| group.clone());
        }
        let mut interrupted = FxHashMap::<_, Duration>::default();
        for &(cgroup, time) in sample.interrupted.iter().flatten() {
            let id = directory.container_of(cgroup);
            *interrupted.entry(id).or_default() += time;
        }
        for ((id, _), group) in groups {
            // Time lost to interrupts or steal is neither run nor waited, yet it is no sleep.
            let lost = interrupted.get(&id).copied().unwrap_or_default() / group.living.max(1);
            self.add_group(id, group, duration.saturating_sub(lost));
        }
        for stack in detail.stacks.iter().flatten() {
            self.add_stack(directory.container_of(stack.cgroup), stack);
        }
    }

    fn add_group(&mut self, id: ContainerId, group: ThreadGroup, duration: Duration) {
        let (fewest, most) = GROUPS_PER_CONTAINER;
        let most = (MOST_GROUPS / self.groups.len().max(1)).clamp(fewest, most);
        let sums = self.groups.entry(id).or_default();
        let has_each_slept =
            group.slept >= group.living.max(1) && !are_sleeps_stray(&group, duration);
        let sum = sums.entry(group.name).or_default();
        sum.living = 0;
        let have_slept_twice = has_each_slept && group.sleeps >= 2 * group.slept;
        let have_all_slept = have_slept_twice || has_each_slept && group.living <= FEW_THREADS;
        sum.merge(Sum {
            living: group.living.into(),
            ended: group.ended.into(),
            cpu: group.cpu,
            waited: group.waited,
            throttled_period_cpu: group.throttled_period_cpu.unwrap_or_default(),
            is_unsampled: group.throttled_period_cpu.is_none(),
            have_all_slept,
            have_resumed: have_slept_twice || sum.have_all_slept && !group.cpu.is_zero(),
        });
        if sums.len() > most {
            let mut ranked = Vec::from_iter(std::mem::take(sums));
            ranked.sort_by_key(|(_, sum)| std::cmp::Reverse(sum.cpu + sum.waited));
            for (rank, (name, sum)) in ranked.into_iter().enumerate() {
                let name = if rank < most / 2 {
                    name
                } else {
                    ThreadName::rest()
                };
                sums.entry(name).or_default().merge(sum);
            }
        }
    }

    fn add_stack(&mut self, id: ContainerId, stack: &Stack) {
        let known = self.stacks.entry(id).or_default();
        let mut key = StackKey {
            is_throttled: stack.is_throttled,
            name: stack.name.clone(),
            frames: stack.frames.clone(),
        };
        if known.contains_key(&key) {
            // It has its room.
        } else if self.stack_bytes > MOST_STACK_BYTES {
            (key.name, key.frames) = (ThreadName::rest(), [frame::REST.into()].into());
        } else {
            self.stack_bytes += 2 * size_of::<StackKey>() + size_of_val(&*key.frames);
            let shared = |name: &Arc<str>| {
                if self.frame_names.insert(name.clone()) {
                    self.stack_bytes += name.len() + 3 * size_of_val(name);
                }
                self.frame_names.get(name).unwrap_or(name).clone()
            };
            key.frames = stack.frames.iter().map(shared).collect();
        }
        *known.entry(key).or_default() += u64::from(stack.samples);
    }

    pub fn rename(&mut self, Renamed { from, to }: Renamed) {
        for (name, sum) in self.groups.remove(&from).unwrap_or_default() {
            let sums = self.groups.entry(to).or_default();
            sums.entry(name).or_default().merge(sum);
        }
        for (key, samples) in self.stacks.remove(&from).unwrap_or_default() {
            *self.stacks.entry(to).or_default().entry(key).or_default() += samples;
        }
    }

    /// The busiest first.
    pub fn threads_of(&self, id: ContainerId) -> Vec<NamedThreads> {
        let sums = self.groups.get(&id).into_iter().flatten();
        let mut threads = Vec::from_iter(sums.map(|(name, sum)| NamedThreads {
            name: name.clone(),
            count: sum.living + sum.ended,
            cpu: sum.cpu,
            waited: sum.waited,
            throttled_period_cpu: (!sum.is_unsampled).then_some(sum.throttled_period_cpu),
            have_all_slept: sum.have_resumed,
        }));
        threads.sort_by_key(|it| std::cmp::Reverse((it.cpu, it.waited)));
        threads
    }

    pub fn stacks_of(&self, id: ContainerId) -> Stacks {
        let stacks = self.stacks.get(&id).into_iter().flatten();
        let mut stacks = Vec::from_iter(stacks.map(|(key, &samples)| (key.clone(), samples)));
        stacks.sort_unstable();
        stacks.into()
    }
}

fn are_sleeps_stray(group: &ThreadGroup, duration: Duration) -> bool {
    let threads = group.living.max(1);
    let runnable = (group.cpu + group.waited).div_duration_f64(duration) / f64::from(threads);
    group.sleeps / threads <= STRAY_SLEEPS && runnable > 1.0 - STRAY_SHARE
}

impl Sum {
    fn merge(&mut self, other: Self) {
        self.living += other.living;
        self.ended += other.ended;
        self.cpu += other.cpu;
        self.waited += other.waited;
        self.throttled_period_cpu += other.throttled_period_cpu;
        self.is_unsampled |= other.is_unsampled;
        self.have_all_slept |= other.have_all_slept;
        self.have_resumed |= other.have_resumed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::second;
    use crate::model::identity::CgroupId;

    const SECOND: Duration = Duration::from_secs(1);
    const LONG: Duration = Duration::from_millis(20);
    const BRIEF: Duration = Duration::from_millis(1);

    fn ran_out_of_work(threads: u32, naps: u32, nap: Duration) -> bool {
        ran_out_despite_steal(threads, naps, nap, Duration::ZERO)
    }

    /// Each of the threads takes so many naps in one second, and then works through the next.
    fn ran_out_despite_steal(threads: u32, naps: u32, nap: Duration, steal: Duration) -> bool {
        let (mut keeper, directory) = (ThreadKeeper::default(), Directory::default());
        let cgroup = CgroupId(1);
        for sleeps_each in [naps, 0] {
            let group = ThreadGroup {
                cgroup,
                name: ThreadName::rest(),
                living: threads,
                ended: 0,
                slept: threads * sleeps_each.min(1),
                sleeps: threads * sleeps_each,
                cpu: (SECOND / 2 - steal) * threads,
                waited: (SECOND / 2 - nap * sleeps_each) * threads,
                throttled_period_cpu: None,
            };
            let mut sample = second();
            sample.interrupted = Some(vec![(cgroup, steal * threads)]);
            sample.detail.get_or_insert_default().threads = Some(vec![group]);
            keeper.add(&sample, &directory);
        }
        keeper.threads_of(directory.container_of(cgroup))[0].have_all_slept
    }

    #[test]
    fn many_threads_that_sleep_once_each_have_not_run_out_of_work() {
        assert!(!ran_out_of_work(8, 1, LONG) && !ran_out_of_work(1, 0, LONG));
        assert!(ran_out_of_work(8, 2, LONG) && ran_out_of_work(2, 1, LONG));
    }

    #[test]
    fn a_few_brief_sleeps_are_no_lack_of_work() {
        for threads in [1, 2, 8, 200] {
            assert!((1..=4).all(|naps| !ran_out_of_work(threads, naps, BRIEF)));
            assert!(ran_out_of_work(threads, 5, BRIEF));
        }
    }

    #[test]
    fn steal_does_not_make_a_brief_sleep_a_long_one() {
        for threads in [1, 8] {
            assert!(!ran_out_despite_steal(threads, 2, BRIEF, SECOND / 10));
            assert!(ran_out_despite_steal(threads, 2, LONG, SECOND / 10));
        }
    }
}
