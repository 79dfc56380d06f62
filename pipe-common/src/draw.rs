//! Random draws that need no helper call and no state.

/// A number below `bound`, drawn from the noise in a clock's low bits. The bound is mixed in, so
/// that draws over a growing sum are independent even at one reading of the clock.
#[inline(always)]
pub fn random_below(bound: u64, noise: u64) -> u64 {
    const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = noise.wrapping_add(bound).wrapping_mul(MIX);
    let fraction = (mixed ^ (mixed >> 32)).wrapping_mul(MIX) >> 48;
    bound.wrapping_mul(fraction) >> 16
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The load balancer moves several threads at one reading of the clock.
    #[test]
    fn waits_that_end_together_each_win_their_share_of_a_pool() {
        let times = [500_000, 100_000, 100_000, 300_000];
        let mut wins = [0_u64; 4];
        for clock in (1 << 40..).step_by(4_001).take(100_000) {
            let (mut gathered, mut winner) = (0, 0);
            for (index, time) in times.into_iter().enumerate() {
                gathered += time;
                if random_below(gathered, clock) < time {
                    winner = index;
                }
            }
            wins[winner] += 1;
        }
        for (won, time) in wins.into_iter().zip(times) {
            assert!(won.abs_diff(time / 10) < 1_000, "{wins:?}");
        }
    }
}
