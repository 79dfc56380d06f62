//! One cgroup's waits, while they are gathered from the CPUs' counters and from events.

use std::time::Duration;

use pipe_common::bucket;
use pipe_core::model::histogram::{Bucket, Histogram};

pub struct Waits {
    /// By the kernel's buckets.
    counted: [u32; bucket::COUNT],
    /// One for each event, in any order.
    timed: Vec<Bucket>,
    longest_timed: Duration,
}

impl Waits {
    pub const NONE: Self = Self {
        counted: [0; bucket::COUNT],
        timed: Vec::new(),
        longest_timed: Duration::ZERO,
    };

    pub fn count(&mut self, bucket: usize, count: u32) {
        let sum = &mut self.counted[bucket];
        *sum = sum.saturating_add(count);
    }

    /// `amount` is that of a [quad](pipe_common::counter::quad).
    #[inline]
    pub fn count_quad(&mut self, quad: usize, amount: u64) {
        let sums = &mut self.counted.as_chunks_mut::<4>().0[quad];
        let counts = (amount as u32).to_le_bytes();
        *sums = std::array::from_fn(|at| sums[at].wrapping_add(counts[at].into()));
    }

    pub fn add_timed(&mut self, mut buckets: Vec<Bucket>, longest: Duration) {
        buckets.append(&mut self.timed);
        (self.timed, self.longest_timed) = (buckets, self.longest_timed.max(longest));
    }

    pub fn histogram(&mut self) -> Histogram {
        let mut histogram = Histogram::of_kernel_counts(&self.counted);
        self.timed.sort_unstable();
        let runs = self.timed.chunk_by(|a, b| a == b);
        histogram.merge(&Histogram {
            buckets: runs.map(|it| (it[0], it.len() as u32)).collect(),
            max: self.longest_timed,
        });
        histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timed_and_counted_waits_make_the_histogram_that_recording_each_would() {
        let (mut waits, mut expected) = (Waits::NONE, Histogram::default());
        for lengths in [[900, 20, 70_000], [20, 5, 900]] {
            let lengths = lengths.map(Duration::from_micros);
            let longest = lengths.into_iter().max().unwrap();
            waits.add_timed(lengths.map(Bucket::of).into(), longest);
            lengths.into_iter().for_each(|it| expected.record(it));
        }
        for at in [0, 15, 16, bucket::of(20_000), bucket::of(900_000)] {
            waits.count(at, 3);
            expected.record_kernel_bucket(at, 3);
        }
        assert_eq!(waits.histogram(), expected);
    }
}
