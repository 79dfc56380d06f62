//! Notices whole frames that are missing or doubled, which no checksum shows.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use super::columns::Column::General;
use super::columns::{Sink, Source};
use super::frame::Kind;
use crate::model::sample::Sample;

/// How many samples of a node are remembered, to know a copy: over four hours.
const REMEMBERED: usize = 1 << 14;

/// Samples follow one another more closely than this, unless the clock is set.
const SHORTEST_GAP: Duration = Duration::from_millis(500);

/// How many frames there were of each kind. The end frame holds the writer's count.
#[derive(Clone, Debug, Default)]
pub struct FrameCounts(BTreeMap<u8, u64>);

impl FrameCounts {
    pub fn add(&mut self, kind: Kind) {
        *self.0.entry(kind.0).or_default() += 1;
    }

    /// How many more frames there are here than in `written`, of the kinds that it counts.
    pub(super) fn surplus(&self, written: &Self) -> u64 {
        let mut counted = self.clone();
        counted.0.retain(|kind, _| written.0.contains_key(kind));
        counted.beyond(written)
    }

    /// How many of the frames counted here `other` lacks.
    pub(super) fn beyond(&self, other: &Self) -> u64 {
        (self.0.iter())
            .map(|(kind, count)| count.saturating_sub(other.0.get(kind).copied().unwrap_or(0)))
            .fold(0, u64::saturating_add)
    }

    pub(super) fn put(&self, out: &mut Sink) {
        out.list(self.0.iter(), |out, count| out.put(General, count));
    }

    pub(super) fn take(input: &mut Source) -> Option<Self> {
        let counts: Vec<(u8, u64)> = input.list(|input| input.take(General))?;
        Some(Self(counts.into_iter().collect()))
    }
}

/// When one node's samples ended.
#[derive(Default)]
pub struct Succession {
    ends: VecDeque<SystemTime>,
    latest: Option<SystemTime>,
    /// Time between the samples that none of them covers.
    pub uncovered: Duration,
}

impl Succession {
    /// Takes the next sample, and says whether it is new. A sample that merely ends before the
    /// previous one is new: the node's clock was set back.
    pub fn admit(&mut self, sample: &Sample) -> bool {
        let end = sample.ended_at;
        if Some(end) <= self.latest && self.ends.contains(&end) {
            return false;
        }
        if let (Some(&previous), Some(start)) = (self.ends.back(), end.checked_sub(sample.duration))
        {
            // A starved agent may note one end late, which leaves a gap and then an equal overlap.
            self.uncovered = match start.duration_since(previous) {
                Ok(gap) if gap < SHORTEST_GAP => self.uncovered,
                Ok(gap) => self.uncovered.saturating_add(gap),
                Err(overlap) if overlap.duration() < SHORTEST_GAP => self.uncovered,
                Err(overlap) => self.uncovered.saturating_sub(overlap.duration()),
            };
        }
        if self.ends.len() == REMEMBERED {
            self.ends.pop_front();
        }
        self.ends.push_back(end);
        self.latest = self.latest.max(Some(end));
        true
    }
}
