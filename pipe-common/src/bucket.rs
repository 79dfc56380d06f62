//! The kernel's histogram buckets. Their bounds are those of a Prometheus native histogram of
//! schema 3, `2^(i/8)` seconds, so no count is ever split between two exported buckets.

/// Each doubling is split into `2^SCHEMA` buckets, 9% wide.
pub const SCHEMA: u32 = 3;

/// Bucket 0 holds everything up to `2^LOWEST_POWER` seconds, about 1 µs.
pub const LOWEST_POWER: i32 = -20;

/// The last bucket ends at 59 s and also holds everything longer.
pub const COUNT: usize = 208;

/// Episodes that are counted in the kernel are rare, and get only the buckets from 0.3 ms to 2 s.
pub const OF_EPISODES: core::ops::Range<usize> = 66..170;

const LOWEST_NS: u64 = 953;
const HIGHEST_NS: u64 = 56_000_000_000;

/// Turns nanoseconds into units of 2^-58 s, rounding down so that a bound stays in its own bucket.
const UNITS_PER_NS: u64 = (1 << 58) / 1_000_000_000;

/// A step of the table, in nanoseconds. No bucket is narrower, so at most one ends within a step.
const STEP: u64 = 64;
const STEPS: usize = 1024;

/// For each step up to 65 µs: its first bucket times `STEP`, plus how many of its nanoseconds are in
/// the next bucket. Adding a duration's offset in the step then carries into the right bucket.
static SHORT: [u16; STEPS] = {
    let mut table = [0; STEPS];
    let mut step = 0;
    while step < STEPS {
        let (start, mut in_next) = (step as u64 * STEP, 0);
        while computed(start + STEP - 1 - in_next) != computed(start) {
            in_next += 1;
        }
        table[step] = (computed(start) as u64 * STEP + in_next) as u16;
        step += 1;
    }
    table
};

/// The bucket of a duration. Bucket `i` ends at `2^(LOWEST_POWER + i/8)` seconds, inclusive.
///
/// Where switches are frequent, waits are short. So those are looked up, which is quicker.
#[inline(always)]
pub fn of(nanoseconds: u64) -> usize {
    match SHORT.get((nanoseconds / STEP) as usize) {
        Some(&step) => ((u64::from(step) + nanoseconds % STEP) / STEP) as usize,
        None => computed(nanoseconds),
    }
}

/// Durations are unpredictable and eBPF has no instruction to count leading zeros, so the
/// logarithm is taken with arithmetic alone.
#[inline(always)]
const fn computed(nanoseconds: u64) -> usize {
    if nanoseconds <= LOWEST_NS {
        return 0;
    }
    if nanoseconds >= HIGHEST_NS {
        return COUNT - 1;
    }
    let units = nanoseconds * UNITS_PER_NS;

    let whole = units >> (58 + LOWEST_POWER);
    let mut power = 0;
    let mut step = 5;
    while step > 0 {
        step -= 1;
        let does_not_fit = (whole >> (power + (1 << step))).wrapping_neg() >> 63;
        power += does_not_fit << step;
    }

    // Squaring a mantissa in [1, 2) moves the next bit of its logarithm before the point.
    let mut mantissa = units >> (power + (58 + LOWEST_POWER - 31) as u64);
    let mut logarithm = power;
    let mut bits = 0;
    while bits < SCHEMA {
        bits += 1;
        mantissa = (mantissa * mantissa) >> 31;
        let bit = mantissa >> 32;
        mantissa >>= bit;
        logarithm = logarithm * 2 + bit;
    }
    logarithm as usize + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upper_bound_ns(bucket: usize) -> f64 {
        (f64::from(LOWEST_POWER) + bucket as f64 / 8.0).exp2() * 1e9
    }

    #[test]
    fn every_bound_is_a_native_bound() {
        for bucket in 0..COUNT - 1 {
            let bound = upper_bound_ns(bucket);
            assert_eq!(of(bound as u64), bucket, "at {bound} ns");
            assert_eq!(of((bound * (1.0 + 1e-8)) as u64 + 1), bucket + 1);
        }
    }

    #[test]
    fn the_table_agrees_with_the_arithmetic() {
        assert!((0..70_000).all(|nanoseconds| of(nanoseconds) == computed(nanoseconds)));
    }

    #[test]
    fn extremes_land_in_the_outer_buckets() {
        assert_eq!(of(0), 0);
        assert_eq!(of(HIGHEST_NS - 1), COUNT - 1);
        assert_eq!(of(u64::MAX), COUNT - 1);
    }
}
