//! How large the maps are for a machine.

use std::time::Duration;

use pipe_common::config::{Config, Layout};

/// Indexes beyond `--max-cgroups`, so that a new pod is measured from its first switch while the
/// agent makes room for it, and while the indexes of removed cgroups wait to be recycled.
const SPARE_INDEXES: u32 = 256;

/// Queue states are indexed by the kernel's own numbers, which cgroups without threads use up too.
const FEWEST_QUEUES: u32 = 4096;

const WAITS_PER_SECOND: u32 = 1000;
const EPISODES_PER_SECOND: u32 = 4000;

/// Holds about a second of one CPU's waits at the cap.
const RING_PER_CPU: u32 = 256 << 10;
const SMALLEST_RING: u32 = 512 << 10;
const LARGEST_RING: u32 = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Possible CPUs, online or not.
    pub cpus: u32,
    pub max_cgroups: u16,
    pub event_threshold: Duration,
    pub ring_buffer_bytes: Option<u32>,
}

impl Sizes {
    /// With the one that `other` has.
    pub fn cgroup_indexes(&self) -> u32 {
        1 + u32::from(self.max_cgroups) + SPARE_INDEXES
    }

    /// The entries of each map that the loader sizes. aya rounds the ring up to what the kernel takes.
    pub fn entries(&self) -> [(&'static str, u32); 10] {
        let ring = match self.ring_buffer_bytes {
            Some(bytes) => bytes,
            None if self.event_threshold.is_zero() => LARGEST_RING,
            None => (self.cpus * RING_PER_CPU).clamp(SMALLEST_RING, LARGEST_RING),
        };
        [
            ("CPUS", self.cpus),
            ("HISTORIES", self.cpus),
            ("EPISODES", self.cpus),
            ("SCRATCH", self.cpus + 1),
            ("QUEUE_STATES", self.cpus * self.queues_per_cpu()),
            ("THREADS", 4 << self.thread_line_bits()),
            ("SHARED_COUNTERS", self.cgroup_indexes()),
            ("INDEX_OWNERS", self.cgroup_indexes()),
            ("FREE_INDEXES", self.cgroup_indexes()),
            ("EVENTS", ring),
        ]
    }

    pub fn config(&self, layout: Layout) -> Config {
        let capped = |cap| {
            if self.event_threshold.is_zero() {
                u32::MAX
            } else {
                cap
            }
        };
        Config {
            layout,
            queues_per_cpu: self.queues_per_cpu(),
            cpus: self.cpus,
            event_threshold: self
                .event_threshold
                .as_nanos()
                .try_into()
                .unwrap_or(u64::MAX),
            waits_per_second: capped(WAITS_PER_SECOND),
            episodes_per_second: capped(EPISODES_PER_SECOND),
            thread_line_bits: self.thread_line_bits(),
        }
    }

    /// A small machine runs fewer threads, and the table would be a sixth of its maps.
    fn thread_line_bits(&self) -> u64 {
        if self.cpus <= 4 { 14 } else { 15 }
    }

    fn queues_per_cpu(&self) -> u32 {
        u32::from(self.max_cgroups)
            .next_power_of_two()
            .max(FEWEST_QUEUES)
    }
}
