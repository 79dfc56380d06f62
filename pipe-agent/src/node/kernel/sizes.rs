//! How large the maps are for a machine. docs/scale.md has the memory that this comes to.

use std::time::Duration;

use pipe_common::config::{Config, Layout};
use pipe_common::counter::PerCpuCounters;

/// Room for CPUs beyond the highest that is online, so that the next few to be plugged in are
/// measured from their first switch. For any more, the agent has to load its programs again.
const SPARE_CPUS: u32 = 4;

/// Indexes beyond `--max-cgroups`, so that a new pod is measured from its first switch while the
/// agent makes room for it, and while the indexes of removed cgroups wait to be recycled.
const SPARE_INDEXES: u32 = 256;

/// Queue states are found by css id, and cgroups without threads use up css ids too.
const FEWEST_QUEUES: u32 = 4096;

/// The caps on events for one CPU, and a ring that holds about a second of them.
const WAITS_PER_SECOND: u32 = 1000;
const EPISODES_PER_SECOND: u32 = 4000;
const RING_PER_CPU: u32 = 256 << 10;

/// On a larger node, the CPUs share the caps and the ring of this many. All CPUs take one lock to
/// write to the ring, and the agent reads every event, so neither cost may grow with the node.
const CPUS_WITH_FULL_CAPS: u32 = 32;

const SMALLEST_RING: u32 = 512 << 10;
const UNCAPPED_RING: u32 = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The maps have room for the CPUs with a lower number than this.
    pub cpus: u32,
    pub max_cgroups: u16,
    pub event_threshold: Duration,
    pub ring_buffer_bytes: Option<u32>,
}

impl Sizes {
    /// How many CPUs to make room for. A virtual machine may have hundreds of `possible` CPUs that
    /// are never plugged in, and Linux gives those the highest numbers.
    pub fn room_for(online: &[u32], possible: u32) -> u32 {
        let needed = online.iter().max().map_or(0, |highest| highest + 1);
        (needed + SPARE_CPUS).min(possible).max(needed)
    }

    /// With the one that `other` has.
    pub fn cgroup_indexes(&self) -> u32 {
        1 + u32::from(self.max_cgroups) + SPARE_INDEXES
    }

    pub fn per_cpu_counters(&self) -> PerCpuCounters {
        PerCpuCounters::with_lines(self.lines_per_cpu())
    }

    /// The entries of each map that the loader sizes. aya rounds the ring up to what the kernel takes.
    pub fn entries(&self) -> [(&'static str, u32); 12] {
        let ring = match self.ring_buffer_bytes {
            Some(bytes) => bytes,
            None if self.event_threshold.is_zero() => UNCAPPED_RING,
            None => (self.cpus.min(CPUS_WITH_FULL_CAPS) * RING_PER_CPU).max(SMALLEST_RING),
        };
        [
            ("CPUS", self.cpus),
            ("HISTORIES", self.cpus),
            ("EPISODES", self.cpus),
            ("SCRATCH", self.cpus + 1),
            ("COUNTER_LINES", self.per_cpu_counters().total(self.cpus)),
            ("QUEUE_STATES", self.cpus * self.queues_per_cpu()),
            ("THREADS", 4 << self.thread_line_bits()),
            ("DISPLACED", self.displaced_threads()),
            ("SHARED_COUNTERS", self.cgroup_indexes()),
            ("INDEX_OWNERS", self.cgroup_indexes()),
            ("FREE_INDEXES", self.cgroup_indexes()),
            ("EVENTS", ring),
        ]
    }

    pub fn config(&self, layout: Layout) -> Config {
        Config {
            layout,
            cpus: self.cpus,
            queues_per_cpu: self.queues_per_cpu(),
            lines_per_cpu: self.lines_per_cpu(),
            thread_line_bits: self.thread_line_bits(),
            event_threshold: self
                .event_threshold
                .as_nanos()
                .try_into()
                .unwrap_or(u64::MAX),
            waits_per_second: self.cap_per_cpu(WAITS_PER_SECOND),
            episodes_per_second: self.cap_per_cpu(EPISODES_PER_SECOND),
        }
    }

    fn cap_per_cpu(&self, full: u32) -> u32 {
        if self.event_threshold.is_zero() {
            return u32::MAX;
        }
        full * CPUS_WITH_FULL_CAPS / self.cpus.max(CPUS_WITH_FULL_CAPS)
    }

    /// On a small node, every cgroup runs on every CPU. On a large one each CPU sees only some of
    /// them in a second, and the agent has many more CPUs' lines to read.
    fn lines_per_cpu(&self) -> u32 {
        if self.cpus <= 64 { 512 } else { 256 }
    }

    /// The array has 65,536, 131,072 or 262,144 records.
    fn thread_line_bits(&self) -> u32 {
        match self.cpus {
            ..=8 => 14,
            9..=128 => 15,
            _ => 16,
        }
    }

    /// An LRU map lets each CPU hold back up to 128 free entries, and evicts live ones when the
    /// rest have run out. So each CPU adds those, and more for the threads that a larger node runs.
    fn displaced_threads(&self) -> u32 {
        4096 + self.cpus * (128 + 64)
    }

    pub(super) fn queues_per_cpu(&self) -> u32 {
        u32::from(self.max_cgroups)
            .next_power_of_two()
            .max(FEWEST_QUEUES)
    }
}

#[cfg(test)]
mod tests {
    use pipe_common::event::Wait;

    use super::*;

    #[test]
    fn there_is_room_for_every_online_cpu_and_few_others() {
        assert_eq!(Sizes::room_for(&[0, 1], 2), 2);
        assert_eq!(Sizes::room_for(&[0, 1], 240), 6);
        assert_eq!(Sizes::room_for(&[0, 47], 48), 48);
    }

    #[test]
    fn the_ring_holds_a_second_of_waits_at_the_cap_on_any_node() {
        const RECORD_HEADER: usize = 8;
        for cpus in 1..=1024 {
            let sizes = Sizes {
                cpus,
                max_cgroups: 4096,
                event_threshold: Duration::from_millis(1),
                ring_buffer_bytes: None,
            };
            let waits = cpus * sizes.cap_per_cpu(WAITS_PER_SECOND);
            let (_, ring) = sizes
                .entries()
                .into_iter()
                .find(|it| it.0 == "EVENTS")
                .unwrap();
            assert!(waits >= 1000, "{cpus} CPUs");
            assert!(waits as usize * (size_of::<Wait>() + RECORD_HEADER) < ring as usize);
        }
    }
}
