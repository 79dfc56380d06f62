//! The kernel's own account of a thread's waiting.

use std::iter::Sum;
use std::ops::{Add, Sub};
use std::time::Duration;

use procfs::{CurrentSI, KernelStats};

use crate::assert_within;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedstat {
    pub cpu: Duration,
    pub wait: Duration,
    /// How many waits have ended.
    pub count: u64,
}

impl Schedstat {
    /// Parses the text of `/proc/PID/task/TID/schedstat`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split_whitespace().map_while(|word| word.parse().ok());
        Some(Self {
            cpu: Duration::from_nanos(numbers.next()?),
            wait: Duration::from_nanos(numbers.next()?),
            count: numbers.next()?,
        })
    }

    /// The share of its runnable time that it spent waiting.
    pub fn wait_ratio(self) -> f64 {
        self.wait.div_duration_f64(self.wait + self.cpu)
    }

    /// The time waited and the number of waits are both within 1% of the kernel's.
    #[track_caller]
    pub fn assert_agrees(self, what: &str, kernel: Self) {
        let (wait, kernel_wait) = (self.wait.as_secs_f64(), kernel.wait.as_secs_f64());
        assert_within(0.01, &format!("{what}, wait"), wait, kernel_wait);
        let (count, kernel_count) = (self.count as f64, kernel.count as f64);
        assert_within(0.01, &format!("{what}, count"), count, kernel_count);
    }

    /// The CPU time is within 1% of the kernel's.
    #[track_caller]
    pub fn assert_cpu_agrees(self, what: &str, kernel: Self) {
        let (cpu, kernel_cpu) = (self.cpu.as_secs_f64(), kernel.cpu.as_secs_f64());
        assert_within(0.01, &format!("{what}, CPU"), cpu, kernel_cpu);
    }
}

impl Add for Schedstat {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpu: self.cpu + other.cpu,
            wait: self.wait + other.wait,
            count: self.count + other.count,
        }
    }
}

impl Sub for Schedstat {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            cpu: self.cpu - earlier.cpu,
            wait: self.wait - earlier.wait,
            count: self.count - earlier.count,
        }
    }
}

impl Sum for Schedstat {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

/// For how long the hypervisor has kept this machine's CPUs from it, summed over them. That delays
/// a thread, but is no wait.
pub fn steal_time() -> Duration {
    let stats = KernelStats::current().expect("cannot read /proc/stat");
    stats.total.steal_duration().unwrap_or_default()
}
