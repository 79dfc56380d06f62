//! Loads that do little but switch, all on one CPU.

use std::process::Command;
use std::time::Duration;

use pipe_tests::{Background, Cgroup, Load};

use super::LOADED_CPU;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Workload {
    /// Two processes in two cgroups pass a byte to and fro
    Pair,
    /// 500 processes in 500 cgroups pass it round
    Ring,
    /// 25 such pairs at once, in 50 cgroups that each have a limit of 0.02
    Contended,
    /// hackbench's 160 threads, in one cgroup
    Hackbench,
}

/// Ends when dropped.
pub struct Running {
    loads: Vec<Load>,
    _hackbench: Option<Background>,
    cgroups: Vec<Cgroup>,
}

impl Workload {
    pub fn start(self) -> Running {
        let scratch = Cgroup::scratch().with_weight(10_000);
        let (count, ring) = match self {
            Self::Pair => (2, 2),
            Self::Ring => (500, 500),
            Self::Contended => (50, 2),
            Self::Hackbench => (1, 2),
        };
        let cgroups: Vec<_> = (0..count)
            .map(|index| scratch.child(index.to_string()))
            .collect();
        if let Self::Contended = self {
            let limit =
                |it: &Cgroup| it.set_quota(Duration::from_millis(2), Duration::from_millis(100));
            cgroups.iter().for_each(limit);
        }
        let rings = cgroups.chunks_exact(ring);
        let loads: Vec<_> = rings
            .flat_map(|members| Load::ring(members, &[LOADED_CPU]))
            .collect();
        loads.iter().for_each(Load::start);

        let hackbench = matches!(self, Self::Hackbench).then(|| {
            let mut command = Command::new("taskset");
            command.args(["--cpu-list", &LOADED_CPU.to_string()]);
            command.args("hackbench --threads --pipe --groups=4 --loops=1000000000".split(' '));
            let hackbench = Background::spawn(&mut command);
            cgroups[0].adopt(hackbench.pid());
            hackbench
        });
        Running {
            loads,
            _hackbench: hackbench,
            cgroups,
        }
    }
}

impl Drop for Running {
    /// A member of a ring that outlives its neighbor would complain.
    fn drop(&mut self) {
        Load::park_all(&self.loads);
    }
}

impl Running {
    pub fn describe(&self) -> String {
        let stats: Vec<_> = self.cgroups.iter().map(Cgroup::stat).collect();
        let periods: u64 = stats.iter().map(|stat| stat.periods).sum();
        let throttled: u64 = stats.iter().map(|stat| stat.throttled_periods).sum();
        format!(
            "{} cgroups, throttled in {}% of periods",
            stats.len(),
            100 * throttled / periods.max(1)
        )
    }
}
