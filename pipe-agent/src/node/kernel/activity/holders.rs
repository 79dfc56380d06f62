//! Who held the CPUs while each cgroup waited.
//!
//! A pair of cgroups comes once for each CPU on which they met, so a large node hands over tens of
//! thousands a second. Each takes one store here. They are put in order only once, at the end.

use std::time::Duration;

use pipe_core::model::identity::CgroupId;

use super::Place;

/// It is packed, as there are many and each is moved.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Held {
    victim: Place,
    holder: Place,
    nanoseconds: u64,
}

/// The place after the last cgroup's stands for the holder of an idle CPU.
pub struct Holders {
    entries: Vec<Held>,
    /// How many of them each victim has.
    counts: Vec<usize>,
}

impl Holders {
    pub fn new(places: usize) -> Self {
        /// Saves growing in steps.
        const USUAL_PAIRS: usize = 48;
        Self {
            entries: Vec::with_capacity(places * USUAL_PAIRS),
            counts: vec![0; places],
        }
    }

    #[inline]
    pub fn add(&mut self, victim: Place, holder: Place, nanoseconds: u64) {
        self.counts[usize::from(victim)] += 1;
        self.entries.push(Held {
            victim,
            holder,
            nanoseconds,
        });
    }

    /// For each of the `cgroups`: its time on an idle CPU, and that behind each holder in order.
    pub fn sums(
        self,
        cgroups: &[CgroupId],
    ) -> impl Iterator<Item = (Duration, Vec<(CgroupId, Duration)>)> {
        let (entries, mut start) = (self.by_victim(), 0);
        // By holder. A bit for each that is in use gives their order without a sort.
        let mut sums = vec![0; cgroups.len() + 1];
        let mut in_use = vec![0_u64; sums.len().div_ceil(64)];
        self.counts.into_iter().map(move |count| {
            if count == 0 {
                return Default::default();
            }
            for held in &entries[start..][..count] {
                let holder = usize::from(held.holder);
                sums[holder] += held.nanoseconds;
                in_use[holder / 64] |= 1 << (holder % 64);
            }
            start += count;
            let distinct: u32 = in_use.iter().map(|bits| bits.count_ones()).sum();
            let (mut idle, mut holders) = (Duration::ZERO, Vec::with_capacity(distinct as usize));
            for (first, bits) in (0..).step_by(64).zip(&mut in_use) {
                while *bits != 0 {
                    let holder = first + bits.trailing_zeros() as usize;
                    *bits &= *bits - 1;
                    let time = Duration::from_nanos(std::mem::take(&mut sums[holder]));
                    match cgroups.get(holder) {
                        Some(&cgroup) => holders.push((cgroup, time)),
                        None => idle = time,
                    }
                }
            }
            (idle, holders)
        })
    }

    /// A counting sort.
    fn by_victim(&self) -> Vec<Held> {
        let start = |next: &mut usize, count| Some(std::mem::replace(next, *next + count));
        let mut next = Vec::from_iter(self.counts.iter().scan(0, start));
        let mut sorted = vec![Held::default(); self.entries.len()];
        for &held in &self.entries {
            let at = &mut next[usize::from(held.victim)];
            sorted[*at] = held;
            *at += 1;
        }
        sorted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_victims_holders_are_summed_in_order_however_many_cgroups_there_are() {
        for places in [63, 64, 65, 200] {
            let cgroups = Vec::from_iter((0..places.into()).map(CgroupId));
            let mut holders = Holders::new(cgroups.len());
            for holder in (0..=places).rev().chain(0..=places) {
                holders.add(3, holder, 1 + u64::from(holder));
                holders.add(4, 7, 1);
            }
            let twice = |holder: u64| Duration::from_nanos(2 * (1 + holder));
            let each = Vec::from_iter(cgroups.iter().map(|&it| (it, twice(it.0))));
            let all = twice(places.into());
            let sums = Vec::from_iter(holders.sums(&cgroups));
            assert_eq!(sums[3], (all, each));
            assert_eq!(sums[4], (Duration::ZERO, vec![(CgroupId(7), all)]));
            assert_eq!(sums[5], (Duration::ZERO, Vec::new()));
        }
    }
}
