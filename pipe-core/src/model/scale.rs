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
        /// `2^(i/8)`: where the buckets from 1 to 2 begin.
        const BOUNDS: [f64; Scale::PER_DOUBLING as usize] = [
            1.0,
            1.090_507_732_665_257_7,
            1.189_207_115_002_721,
            1.296_839_554_651_009_6,
            std::f64::consts::SQRT_2,
            1.542_210_825_407_940_7,
            1.681_792_830_507_429,
            1.834_008_086_409_342_4,
        ];
        // This runs for every wait's length in every second, and a logarithm is far slower.
        const FRACTION: u32 = f64::MANTISSA_DIGITS - 1;
        let bits = value.max(f64::MIN_POSITIVE).to_bits();
        let power = (bits >> FRACTION) as i32 - (f64::MAX_EXP - 1);
        let mantissa = f64::from_bits(bits & ((1 << FRACTION) - 1) | 1.0_f64.to_bits());
        let passed = BOUNDS.iter().filter(|&&bound| mantissa > bound).count() as i32;
        ((power - self.lowest_power) * Self::PER_DOUBLING + passed).max(0)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_ends_at_its_bound() {
        for scale in [Scale::SECONDS, Scale::CORES] {
            for bucket in 0..300 {
                let bound = (f64::from(scale.native_index(bucket)) / 8.0).exp2();
                assert_eq!(scale.bucket_of(bound * (1.0 - 1e-12)), bucket);
                assert_eq!(scale.bucket_of(bound * (1.0 + 1e-12)), bucket + 1);
            }
        }
        assert_eq!(Scale::CORES.bucket_of(1.0), 80);
        assert_eq!(
            [0.0, -1.0, f64::NAN].map(|it| Scale::CORES.bucket_of(it)),
            [0; 3]
        );
    }
}
