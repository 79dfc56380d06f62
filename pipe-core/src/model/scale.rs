//! The buckets of Prometheus's native histograms.

use pipe_common::bucket::{LOWEST_POWER, SCHEMA};

/// The buckets of a native histogram, numbered from its zero bucket.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    /// The zero bucket ends at 2 to this power.
    lowest_power: i32,
}

impl Scale {
    /// The kernel's own buckets.
    pub const SECONDS: Self = Self {
        lowest_power: LOWEST_POWER,
    };
    /// Up to a thousandth of a core counts as idle.
    pub const CORES: Self = Self { lowest_power: -10 };

    pub const SCHEMA: u32 = SCHEMA;
    const PER_DOUBLING: i32 = 1 << SCHEMA;

    pub fn bucket_of(self, value: f64) -> i32 {
        self.bucket_at(value.log2()).max(0)
    }

    /// The bucket that holds 2 to this power.
    pub fn bucket_at(self, power: f64) -> i32 {
        ((power - f64::from(self.lowest_power)) * f64::from(Self::PER_DOUBLING)).ceil() as i32
    }

    /// Prometheus numbers buckets from the one that ends at 1.
    pub fn native_index(self, bucket: i32) -> i32 {
        bucket + self.lowest_power * Self::PER_DOUBLING
    }

    pub fn zero_threshold(self) -> f64 {
        f64::from(self.lowest_power).exp2()
    }
}
