//! What decides who runs: the settings of the busiest cgroups, and what their threads may do.
//!
//! All of it comes from cgroup files and `/proc`, at several system calls for each cgroup and
//! thread. So it is read only while somebody is profiling, and within fixed bounds. Whatever cannot
//! be read is left out.

mod cpuset;
mod group;
#[cfg(test)]
mod tests;
mod text;
mod thread;
mod threads;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::time::Duration;

use pipe_core::model::identity::CgroupId;
use pipe_core::model::sample::Sample;
use pipe_core::model::scheduling::{Cpus, Group, Scheduling, Threads};

use self::cpuset::Cpusets;
use self::threads::Watch;
use super::cgroup::Hierarchy;
use super::failures::{Failure, if_present};

const MOST_CGROUPS: usize = 64;
/// Beyond this many, a cgroup is read only if it ran or waited for more than a trifle. Most of a
/// node's containers do neither, and their settings decide nothing.
const FEWEST_CGROUPS: usize = 16;
const TRIFLING_CPU: Duration = Duration::from_millis(5);
const TRIFLING_WAIT: Duration = Duration::from_millis(2);
const MOST_THREADS: usize = 512;

/// In a shorter sample, as the last of a run may be, any running thread would look saturated.
const SHORTEST_FOR_THREADS: Duration = Duration::from_millis(200);

pub struct SchedulingReader {
    hierarchy: Hierarchy,
    cpusets: Cpusets,
    /// The threads that the previous sample read.
    watches: BTreeMap<CgroupId, Watch>,
}

struct Busy<'a> {
    cgroup: CgroupId,
    dir: &'a Path,
    cpu: Duration,
}

impl SchedulingReader {
    /// `cgroup_root` holds the mount of `hierarchy`, and on cgroup v1 that of the cpusets too.
    pub fn new(hierarchy: Hierarchy, cgroup_root: &Path) -> Self {
        Self {
            cpusets: Cpusets::new(hierarchy.clone(), cgroup_root),
            hierarchy,
            watches: BTreeMap::new(),
        }
    }

    /// Call it for each sample that is not read, so that no thread's figures span several.
    pub fn skip(&mut self) {
        self.watches.clear();
    }

    /// Reads what goes with a sample that has just ended. `idle` lists every online CPU.
    pub fn read<'a>(
        &mut self,
        sample: &Sample,
        idle: Vec<(u16, Duration)>,
        dir_of: impl Fn(CgroupId) -> Option<&'a Path>,
    ) -> Scheduling {
        let busiest = busiest(sample, dir_of);
        let online = idle.iter().map(|&(cpu, _)| cpu).collect();
        let has_threads = sample.duration >= SHORTEST_FOR_THREADS && thread::ids_are_usable();
        Scheduling {
            threads: self.threads(if has_threads { &busiest } else { &[] }, &online),
            groups: self.groups(&busiest),
            idle,
        }
    }

    fn groups(&self, busiest: &[Busy]) -> Vec<Group> {
        let mount = &self.hierarchy.mount;
        let lineages =
            (busiest.iter()).flat_map(|busy| busy.dir.ancestors().take_while(|dir| dir != mount));
        let mut groups: Vec<_> = BTreeSet::from_iter(lineages)
            .into_iter()
            .filter_map(|dir| reported(dir, group::read(&self.hierarchy, dir)))
            .collect();
        groups.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        groups
    }

    fn threads(&mut self, busiest: &[Busy], online: &Cpus) -> Vec<(CgroupId, Threads)> {
        let mut previous = std::mem::take(&mut self.watches);
        let mut budget = MOST_THREADS;
        let mut all = Vec::new();
        for busy in busiest {
            if budget == 0 {
                break;
            }
            let members = group::members(self.hierarchy.version, busy.dir);
            let Some(members) = reported(busy.dir, members) else {
                continue;
            };
            let mut watch = previous.remove(&busy.cgroup).unwrap_or_default();
            // One cgroup with thousands of threads must leave some of the budget to the rest.
            let allowance = members.len().min(budget.div_ceil(2));
            budget -= allowance;
            let ids: Vec<_> = members.keys().copied().collect();
            if let Some((mut threads, busiest)) =
                watch.read(&ids, allowance, busy.cpu, thread::read)
            {
                threads.allowed.retain(|cpu| online.contains(cpu));
                let cpuset = match busiest.allowed.is_superset(online) {
                    true => Ok(None),
                    false => self.cpusets.of(busiest.id, &members[&busiest.id]),
                };
                all.extend(cpuset.map(|cpuset| (busy.cgroup, Threads { cpuset, ..threads })));
            }
            self.watches.insert(busy.cgroup, watch);
        }
        all.sort_unstable_by_key(|&(cgroup, _)| cgroup);
        all
    }
}

/// What was read of a cgroup, unless that failed or the cgroup is gone.
fn reported<T>(dir: &Path, read: io::Result<T>) -> Option<T> {
    if_present(read).unwrap_or_else(|error| {
        Failure::Settings.report(format_args!("cannot read the settings of {dir:?}: {error}"));
        None
    })
}

/// Those that waited most and those that ran most, in turns, so that a light victim is not crowded
/// out by heavy neighbors.
fn busiest<'a>(sample: &Sample, dir_of: impl Fn(CgroupId) -> Option<&'a Path>) -> Vec<Busy<'a>> {
    let mut times: BTreeMap<_, _> = (sample.activity.iter())
        .map(|activity| (activity.cgroup, (activity.cpu, activity.waited.total())))
        .collect();
    // A cgroup that starves has no activity at all.
    for wait in &sample.unfinished_waits {
        times.entry(wait.cgroup).or_default().1 += wait.duration.min(sample.duration);
    }
    let mut by_cpu = Vec::from_iter(times);
    let mut by_waiting = by_cpu.clone();
    by_cpu.sort_by_key(|&(_, (cpu, _))| Reverse(cpu));
    by_waiting.sort_by_key(|&(_, (_, waited))| Reverse(waited));

    let mut taken = BTreeSet::new();
    (by_waiting.into_iter().zip(by_cpu))
        .flat_map(<[_; 2]>::from)
        .filter(|&(cgroup, _)| taken.insert(cgroup))
        .enumerate()
        .filter(|&(rank, (_, (cpu, waited)))| {
            rank < FEWEST_CGROUPS || cpu > TRIFLING_CPU || waited > TRIFLING_WAIT
        })
        .filter_map(|(_, (cgroup, (cpu, _)))| dir_of(cgroup).map(|dir| Busy { cgroup, dir, cpu }))
        .take(MOST_CGROUPS)
        .collect()
}
