//! CPU time is counted in 100 ms slices, kept in a ring of positions that the agent empties.

pub const LENGTH: u64 = 100_000_000;
pub const POSITIONS: usize = 32;
const LAP: u64 = LENGTH * POSITIONS as u64;

/// How much of a run from `from` to `to` falls on a position, over any number of laps.
///
/// The agent credits a run that is still going on and takes that back when the kernel counts it, so
/// both must spread it alike.
#[inline(always)]
pub fn share(from: u64, to: u64, position: usize) -> u64 {
    let until = |time: u64| {
        let shifted = time + LAP - position as u64 * LENGTH;
        shifted / LAP * LENGTH + (shifted % LAP).min(LENGTH)
    };
    until(to) - until(from)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_run_is_split_at_the_bounds() {
        let shares: Vec<_> = (0..5).map(|p| share(170 * MS, 320 * MS, p) / MS).collect();
        assert_eq!(shares, [0, 30, 100, 20, 0]);
    }

    #[test]
    fn the_shares_of_any_run_add_up() {
        for (from, length) in [(0, 1), (3_150 * MS, 99 * MS), (77, 10_000 * MS), (LAP, LAP)] {
            let sum: u64 = (0..POSITIONS).map(|p| share(from, from + length, p)).sum();
            assert_eq!(sum, length);
        }
    }
}
