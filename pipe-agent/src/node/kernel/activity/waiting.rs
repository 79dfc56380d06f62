//! The counters of waiting, while they are gathered from the CPUs.
//!
//! A large node hands over some hundred thousand of them a second. So each takes one store here,
//! and they are put in order only once, at the end.

use std::time::Duration;

use pipe_common::bucket;
use pipe_core::model::histogram::Histogram;
use pipe_core::model::identity::CgroupId;

/// A cgroup's position among those of a sample, which are in rising order of id.
pub type Place = u16;

/// Stands for the holder of an idle CPU.
pub const NOBODY: Place = Place::MAX;

/// One cgroup waited while another held the CPU. It is packed, as sorting moves each several times.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Held {
    pub victim: Place,
    pub holder: Place,
    pub nanoseconds: u64,
}

pub struct Waiting {
    /// By place.
    counts: Vec<Option<Box<[u32; bucket::COUNT]>>>,
    /// A pair of cgroups comes once for each CPU on which they met.
    pub held: Vec<Held>,
}

impl Waiting {
    pub fn new(places: usize) -> Self {
        /// Saves growing in steps.
        const USUAL_PAIRS: usize = 24;
        Self {
            counts: vec![None; places],
            held: Vec::with_capacity(places * USUAL_PAIRS),
        }
    }

    pub fn count(&mut self, place: Place, bucket: usize, count: u32) {
        let sum = &mut self.counts_of(place)[bucket];
        *sum = sum.saturating_add(count);
    }

    /// `amount` is that of a [quad](pipe_common::counter::quad).
    #[inline]
    pub fn count_quad(&mut self, place: Place, quad: usize, amount: u64) {
        let sums = &mut self.counts_of(place).as_chunks_mut::<4>().0[quad];
        let counts = (amount as u32).to_le_bytes();
        *sums = std::array::from_fn(|at| sums[at].wrapping_add(counts[at].into()));
    }

    pub fn take_histogram(&mut self, place: Place) -> Option<Histogram> {
        let counts = self.counts[usize::from(place)].take()?;
        Some(Histogram::of_kernel_counts(&counts))
    }

    #[inline]
    fn counts_of(&mut self, place: Place) -> &mut [u32; bucket::COUNT] {
        self.counts[usize::from(place)].get_or_insert_with(|| Box::new([0; bucket::COUNT]))
    }
}

/// Leaves one entry for each pair, by victim and then by holder.
pub fn sum_pairs(held: &mut Vec<Held>) {
    let pair = |it: &Held| u32::from(it.victim) << Place::BITS | u32::from(it.holder);
    radsort::sort_by_key(held, pair);
    held.dedup_by(|next, kept| {
        let is_same = pair(next) == pair(kept);
        kept.nanoseconds += if is_same { next.nanoseconds } else { 0 };
        is_same
    });
}

/// Splits one victim's summed pairs into the time on an idle CPU and that of each holder.
pub fn split(held: &[Held], cgroups: &[CgroupId]) -> (Duration, Vec<(CgroupId, Duration)>) {
    let time = |it: &Held| Duration::from_nanos(it.nanoseconds);
    let (holders, idle) = held.split_at(held.partition_point(|it| it.holder != NOBODY));
    let holders = (holders.iter()).map(|it| (cgroups[usize::from(it.holder)], time(it)));
    (idle.iter().map(time).sum(), holders.collect())
}
