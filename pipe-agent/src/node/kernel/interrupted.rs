//! Shares each CPU's interrupt and steal time out to the cgroups that held that CPU.
//!
//! The kernel says only how much time each CPU lost, not who held it then. So the loss is taken to
//! fall evenly over the sample, and the part that falls on an idle CPU goes to nobody.

use std::time::Duration;

use pipe_common::counter::{CgroupIndex, Key, column};

use super::cpus::OpenRun;

/// How one CPU spent a sample, by the kernel's own accounting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    pub cpu: u16,
    pub idle: Duration,
    /// In hard and soft interrupts, or stolen by the hypervisor.
    pub interrupted: Duration,
}

/// The runs that were going on at one instant, in rising order of CPU.
#[derive(Default)]
pub struct Running {
    pub runs: Vec<OpenRun>,
    pub at: u64,
}

impl Running {
    fn on(&self, cpu: u16) -> Option<OpenRun> {
        let found = self.runs.binary_search_by_key(&cpu, |run| run.cpu);
        found.ok().map(|position| self.runs[position])
    }
}

/// The sharing for one sample. It takes the CPUs one by one, so it never holds more than one's counters.
pub struct Interrupted<'a> {
    /// The CPUs that are still to do, in rising order.
    cpus: &'a [CpuTime],
    start: &'a Running,
    end: &'a Running,
    /// Who held the first of `cpus`, for how many nanoseconds. An index may come several times.
    held: Vec<(CgroupIndex, u64)>,
    /// Nanoseconds, by index.
    shares: Vec<f64>,
}

impl<'a> Interrupted<'a> {
    pub fn new(cpus: &'a [CpuTime], start: &'a Running, end: &'a Running) -> Self {
        Self {
            cpus,
            start,
            end,
            held: Vec::new(),
            shares: Vec::new(),
        }
    }

    /// Takes the counters of the CPUs' tables, in rising order of CPU.
    #[inline]
    pub fn add_counter(&mut self, cpu: u16, key: Key, amount: u64) {
        if !(column::CPU_SLICES..column::WAITED_THROTTLED).contains(&key.column()) {
            return;
        }
        while self.cpus.first().is_some_and(|first| first.cpu < cpu) {
            self.share_first_cpu();
        }
        if self.cpus.first().is_some_and(|first| first.cpu == cpu) {
            self.held.push((key.cgroup_index(), amount));
        }
    }

    /// Each index's time, in nanoseconds.
    pub fn finish(mut self) -> impl Iterator<Item = (CgroupIndex, u64)> + use<> {
        while !self.cpus.is_empty() {
            self.share_first_cpu();
        }
        (0..).zip(self.shares.into_iter().map(|share| share as u64))
    }

    fn share_first_cpu(&mut self) {
        let Some(time) = self.cpus.split_off_first() else {
            return;
        };
        let duration = self.end.at.saturating_sub(self.start.at);
        // The kernel counts in ticks, and one tick can be longer than the last sample of a run.
        let lost = duration.min(time.interrupted.as_nanos() as u64);
        if lost == 0 {
            return self.held.clear();
        }
        let earlier = self.start.on(time.cpu).map(|run| {
            let counted = self.held.iter().filter(|it| it.0 == run.cgroup_index);
            let before_start = self.start.at.saturating_sub(run.since);
            let counted: u64 = counted.map(|it| it.1).sum();
            (run.cgroup_index, before_start.min(counted))
        });
        if let Some(run) = self.end.on(time.cpu) {
            let so_far = self.end.at.saturating_sub(run.since).min(duration);
            self.held.push((run.cgroup_index, so_far));
        }
        let mut whole = time.idle.as_nanos() as u64 + self.held.iter().map(|it| it.1).sum::<u64>();

        // A run is counted when it ends, with its part before this sample, which must come off. The
        // kernel may have left the run's interruptions out, so only the surplus is surely that part.
        let earlier = earlier.map(|(index, part)| {
            let part = part.min(whole.saturating_sub(duration - lost));
            whole -= part;
            (index, -(part as f64))
        });
        let rate = lost as f64 / whole.max(1) as f64;
        let held = self
            .held
            .drain(..)
            .map(|(index, held)| (index, held as f64));
        for (index, held) in held.chain(earlier) {
            let index = index as usize;
            if index >= self.shares.len() {
                self.shares.resize(index + 1, 0.0);
            }
            self.shares[index] += held * rate;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The milliseconds of indexes 1 and 2, in a sample from 10 s to 11 s. `cpus` are the number,
    /// idle and interrupted time; the rest are CPU, index and a length or a start.
    fn shares(
        cpus: &[(u16, u64, u64)],
        counted: &[(u16, CgroupIndex, u64)],
        open: [&[(u16, CgroupIndex, u64)]; 2],
    ) -> [u64; 2] {
        let cpus = Vec::from_iter(cpus.iter().map(|&(cpu, idle, interrupted)| CpuTime {
            cpu,
            idle: Duration::from_millis(idle),
            interrupted: Duration::from_millis(interrupted),
        }));
        let [start, end] = [(open[0], 10_000), (open[1], 11_000)].map(|(runs, at)| Running {
            runs: Vec::from_iter(runs.iter().map(|&(cpu, cgroup_index, since)| OpenRun {
                cpu,
                cgroup_index,
                since: since * MS,
            })),
            at: at * MS,
        });
        let mut interrupted = Interrupted::new(&cpus, &start, &end);
        for &(cpu, index, time) in counted {
            interrupted.add_counter(cpu, Key::new(index, column::CPU_SLICES), time * MS);
            interrupted.add_counter(cpu, Key::new(index, column::HELD_BY), 77 * MS);
        }
        let all = Vec::from_iter(interrupted.finish());
        [1, 2].map(|index| all.get(index).map_or(0, |it| (it.1 + MS / 2) / MS))
    }

    #[test]
    fn a_cpus_loss_goes_to_its_own_holders_by_their_shares() {
        let counted = [(0, 1, 450), (0, 2, 150), (3, 2, 900), (5, 2, 1000)];
        let cpus = [(0, 0, 400), (5, 0, 0)];
        assert_eq!(shares(&cpus, &counted, [&[], &[]]), [300, 100]);
    }

    #[test]
    fn what_an_idle_cpu_lost_goes_to_nobody() {
        assert_eq!(shares(&[(0, 490, 500)], &[(0, 1, 10)], [&[], &[]]), [10, 0]);
    }

    #[test]
    fn a_run_that_spans_samples_counts_for_its_part_in_each() {
        let (cpus, long) = ([(0, 0, 500)], [(0, 1, 2000)]);
        assert_eq!(shares(&cpus, &[], [&long, &long]), [500, 0]);
        // It ends half way, and the kernel counts it with its interruptions or without.
        for counted in [[(0, 1, 8500), (0, 2, 500)], [(0, 1, 4250), (0, 2, 250)]] {
            assert_eq!(shares(&cpus, &counted, [&long, &[]]), [250, 250]);
        }
    }
}
