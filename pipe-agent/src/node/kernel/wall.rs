//! Wall-clock time with an episode on at least one CPU: the length of the union of the episodes.

use std::ops::Range;

/// An episode that is reported after this many later ones may be counted twice.
const REMEMBERED: usize = 8;

/// One cgroup's throttling on the wall clock.
pub struct Wall {
    /// Disjoint, in rising order.
    covered: Vec<Range<u64>>,
    /// Wall time for each unit of episode time, when last known.
    ratio: f64,
}

impl Default for Wall {
    fn default() -> Self {
        Self {
            covered: Vec::new(),
            ratio: 1.0,
        }
    }
}

impl Wall {
    /// The wall time that a sample adds. Episodes known only by their total time, `unsent`, are
    /// taken to overlap as the others do, and cannot cover more than the sample's `duration`.
    pub fn add(&mut self, episodes: &[Range<u64>], unsent: u64, duration: u64) -> u64 {
        let length = |ranges: &[Range<u64>]| ranges.iter().map(|r| r.end - r.start).sum::<u64>();
        let before = length(&self.covered);
        self.covered.extend_from_slice(episodes);
        self.covered.sort_unstable_by_key(|range| range.start);
        self.covered.dedup_by(|next, merged| {
            let overlaps = next.start <= merged.end;
            if overlaps {
                merged.end = merged.end.max(next.end);
            }
            overlaps
        });
        let known = length(&self.covered) - before;
        self.covered
            .drain(..self.covered.len().saturating_sub(REMEMBERED));
        self.covered.shrink_to(4 * REMEMBERED);

        if known != 0 {
            self.ratio = known as f64 / length(episodes) as f64;
        }
        known + ((unsent as f64 * self.ratio) as u64).min(duration.saturating_sub(known))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_episodes_count_once_even_across_samples() {
        let mut wall = Wall::default();
        assert_eq!(wall.add(&[30..100, 10..100, 110..200], 0, 1000), 180);
        assert_eq!(wall.add(&[105..201, 300..310], 0, 1000), 16);
    }

    #[test]
    fn unsent_episodes_overlap_like_the_others() {
        let mut wall = Wall::default();
        assert_eq!(wall.add(&[0..90, 0..90], 180, 1000), 180);
        assert_eq!(wall.add(&[], 5000, 1000), 1000);
    }
}
