//! Durations counted in logarithmic buckets.

use std::time::Duration;

use pipe_common::bucket as kernel;

/// Saves growing in small steps, for every cgroup in every sample.
const USUAL_BUCKETS: usize = 16;

/// A range of durations, 2% wide: one bucket of a Prometheus native histogram of schema 5.
///
/// Four of them make up one of the kernel's buckets. Bucket 0 holds everything up to about 1 µs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket(pub u16);

impl Bucket {
    pub const SCHEMA: u32 = 5;

    /// Ends at 2^20 s, twelve days, and holds everything longer too.
    pub const LAST: Self = Self(40 << Self::SCHEMA);

    const PER_DOUBLING: f64 = (1 << Self::SCHEMA) as f64;
    const PER_KERNEL_BUCKET: u16 = 1 << (Self::SCHEMA - kernel::SCHEMA);

    /// The bucket of an exactly known duration.
    pub fn of(duration: Duration) -> Self {
        let doublings = duration.as_secs_f64().log2() - f64::from(kernel::LOWEST_POWER);
        Self((doublings * Self::PER_DOUBLING).ceil() as u16).min(Self::LAST)
    }

    /// The bucket that stands for a whole kernel bucket: the one just below its middle.
    pub fn of_kernel_bucket(index: usize) -> Self {
        Self((index as u16 * Self::PER_KERNEL_BUCKET).saturating_sub(Self::PER_KERNEL_BUCKET / 2))
    }

    /// The longest duration in the bucket.
    pub fn upper_bound(self) -> Duration {
        let doublings = f64::from(self.0) / Self::PER_DOUBLING;
        Duration::from_secs_f64((doublings + f64::from(kernel::LOWEST_POWER)).exp2())
    }
}

/// The waits, or the throttle episodes, of one cgroup in one sample.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// In rising order of bucket, with no zero counts.
    pub buckets: Vec<(Bucket, u32)>,
    /// Exact if the longest came through the ring buffer; otherwise the bound of its bucket.
    pub max: Duration,
}

impl Histogram {
    pub fn of_kernel_counts(counts: &[u32; kernel::COUNT]) -> Self {
        let mut used = [(Bucket(0), 0); kernel::COUNT];
        let mut length = 0;
        // Most stretches are empty. Within the others, which buckets are in use cannot be
        // predicted, so a branch would cost more than a store.
        const _: () = assert!(kernel::COUNT.is_multiple_of(16));
        let stretches = (0..).step_by(16).zip(counts.as_chunks::<16>().0);
        for (first, counts) in stretches.filter(|(_, it)| it.iter().fold(0, |a, b| a | b) != 0) {
            for (index, &count) in (first..).zip(counts) {
                used[length] = (Bucket::of_kernel_bucket(index), count);
                length += usize::from(count != 0);
            }
        }
        let Some((longest, _)) = used[..length].last() else {
            return Self::default();
        };
        let mut buckets = Vec::with_capacity(length + USUAL_BUCKETS);
        buckets.extend_from_slice(&used[..length]);
        Self {
            buckets,
            max: longest.upper_bound(),
        }
    }

    pub fn record(&mut self, duration: Duration) {
        self.count_in(Bucket::of(duration), 1);
        self.max = self.max.max(duration);
    }

    /// Adds durations that the kernel only counted.
    pub fn record_kernel_bucket(&mut self, index: usize, count: u32) {
        let bucket = Bucket::of_kernel_bucket(index);
        self.count_in(bucket, count);
        self.max = self.max.max(bucket.upper_bound());
    }

    pub fn merge(&mut self, other: &Self) {
        self.max = self.max.max(other.max);
        // From the end, so that each bucket moves once.
        let (mut ours, buckets) = (self.buckets.len(), &mut self.buckets);
        buckets.extend_from_slice(&other.buckets);
        for (before, &theirs) in other.buckets.iter().enumerate().rev() {
            while ours > 0 && buckets[ours - 1].0 > theirs.0 {
                buckets[ours + before] = buckets[ours - 1];
                ours -= 1;
            }
            buckets[ours + before] = theirs;
        }
        buckets.dedup_by(|next, kept| {
            let is_same = next.0 == kept.0;
            kept.1 = kept.1.saturating_add(if is_same { next.1 } else { 0 });
            is_same
        });
    }

    fn count_in(&mut self, bucket: Bucket, count: u32) {
        if self.buckets.is_empty() {
            self.buckets.reserve(USUAL_BUCKETS);
        }
        match self.buckets.binary_search_by_key(&bucket, |&(b, _)| b) {
            Ok(at) => self.buckets[at].1 = self.buckets[at].1.saturating_add(count),
            Err(at) => self.buckets.insert(at, (bucket, count)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_and_kernel_buckets_nest() {
        let mut nanoseconds = 0;
        while nanoseconds < 50_000_000_000 {
            let index = kernel::of(nanoseconds);
            let exact = Bucket::of(Duration::from_nanos(nanoseconds));
            for bucket in [exact, Bucket::of_kernel_bucket(index)] {
                assert_eq!(usize::from(bucket.0.div_ceil(4)), index, "{nanoseconds} ns");
            }
            nanoseconds += nanoseconds / 97 + 1;
        }
    }

    #[test]
    fn both_routes_merge_into_one_histogram() {
        let mut histogram = Histogram::default();
        histogram.record(Duration::from_millis(70));
        histogram.record_kernel_bucket(kernel::of(20_000), 5);
        histogram.record(Duration::from_millis(70));

        assert_eq!(histogram.buckets.iter().map(|it| it.1).sum::<u32>(), 7);
        assert_eq!(histogram.max, Duration::from_millis(70));
        let counts: Vec<_> = histogram.buckets.iter().map(|&(_, n)| n).collect();
        assert_eq!(counts, [5, 2]);
    }
}
