//! The CPUs' counts of waits, summed before they go into histograms.
//!
//! They are most of what a large node's CPUs hand over, and each CPU has the same few buckets of a
//! cgroup. Summing them here, four at a time, leaves one step in the histogram for each bucket.

use pipe_common::counter::{Key, column};
use rustc_hash::FxHashMap;

/// By the key of a [quad](pipe_common::counter::quad).
#[derive(Default)]
pub struct WaitCounts(FxHashMap<u32, [u32; 4]>);

impl WaitCounts {
    pub fn add(&mut self, quad: Key, amount: u64) {
        let sums = self.0.entry(quad.0).or_default();
        for (sum, count) in sums.iter_mut().zip(amount.to_le_bytes()) {
            *sum += u32::from(count);
        }
    }

    /// Calls `each` with the key and the count of every bucket that has any.
    pub fn for_each(self, mut each: impl FnMut(Key, u64)) {
        for (quad, sums) in self.0.into_iter().map(|(key, sums)| (Key(key), sums)) {
            let first = column::WAITS + (quad.column() - column::WAIT_QUADS) * 4;
            for (column, sum) in (first..).zip(sums).filter(|&(_, sum)| sum != 0) {
                each(Key::new(quad.cgroup_index(), column), sum.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use pipe_common::counter::quad;

    use super::*;

    #[test]
    fn a_bucket_is_summed_over_any_number_of_cpus_and_apart_from_all_others() {
        let mut waits = WaitCounts::default();
        for _cpu in 0..1000 {
            for (index, bucket, count) in [(7, 41, 127), (7, 42, 1), (8, 41, 2)] {
                let (key, one) = quad::one(index, bucket);
                waits.add(key, one * count);
            }
        }
        let mut sums = Vec::new();
        waits.for_each(|key, sum| sums.push((key.cgroup_index(), key.column(), sum)));
        sums.sort_unstable();
        assert_eq!(sums, [(7, 41, 127_000), (7, 42, 1000), (8, 41, 2000)]);
    }
}
