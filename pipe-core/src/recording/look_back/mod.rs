//! The last hour of a node, kept as frames that are ready to send.
//!
//! Every second is kept as it is until the bytes are used up. From then on, neighboring samples are
//! [merged](merge), starting with those that are oldest and [matter least](worth). The oldest sample
//! is dropped early only when nothing is left to merge.

mod merge;
#[cfg(test)]
mod tests;
mod worth;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::columns::Source;
use super::encoder::Frames;
use super::frame::{self, Kind, Next};
use super::sample;
use crate::model::sample::Sample;
use merge::{Kin, Merger};
use worth::Appraiser;

pub const MAX_BYTES: usize = 16 << 20;

/// Single seconds are merged this many at once. Two by two would take four times the CPU.
const FIRST_MERGE: Duration = Duration::from_millis(16_500);

/// The counts of a longer sample could overflow.
const LONGEST_MERGE: Duration = Duration::from_hours(1);

pub struct LookBack {
    history: Duration,
    max_bytes: usize,
    /// A checkpoint and the changes since, which give the names as they were before `kept`.
    opening: Vec<Bytes>,
    kept: VecDeque<Kept>,
    held: Duration,
    /// Of `kept`.
    bytes: usize,
    appraiser: Appraiser,
}

/// One sample, merged or not.
struct Kept {
    duration: Duration,
    /// Checkpoints and changes of name, in their order.
    names: Vec<Bytes>,
    figures: Bytes,
    /// Each point more makes it worth merging twice as much of other samples instead.
    worth: f64,
    kin: Vec<Kin>,
}

impl Kept {
    fn bytes(&self) -> usize {
        size_of::<Self>() + weigh(&self.names) + self.figures.len() + size_of_val(&*self.kin)
    }
}

pub struct Excerpt {
    /// Opens with every name that was current at its start.
    pub frames: Vec<Bytes>,
    pub duration: Duration,
}

impl LookBack {
    pub fn new(history: Duration, max_bytes: usize) -> Self {
        Self {
            history,
            max_bytes,
            opening: Vec::new(),
            kept: VecDeque::new(),
            held: Duration::ZERO,
            bytes: 0,
            appraiser: Appraiser::default(),
        }
    }

    /// `frames` are those of `sample`. Its scheduling is left out: a reader gets that with each live
    /// sample, and keeping it would cost the look-back detail.
    pub fn push(&mut self, sample: &Sample, frames: &Frames) {
        let mut checkpoint = frames.checkpoint.clone();
        if self.opening.is_empty() {
            self.opening.extend(checkpoint.take());
        }
        let appraisal = self.appraiser.appraise(sample);
        for earlier in self.kept.iter_mut().rev().take(appraisal.earlier) {
            earlier.worth = earlier.worth.max(appraisal.worth);
        }
        let kept = Kept {
            duration: sample.duration,
            names: checkpoint.into_iter().chain(frames.names.clone()).collect(),
            figures: frames.figures.clone(),
            worth: appraisal.worth,
            kin: appraisal.kin,
        };
        self.bytes += kept.bytes();
        self.held += kept.duration;
        self.kept.push_back(kept);

        while (self.kept.front()).is_some_and(|it| self.held - it.duration >= self.history) {
            self.drop_oldest();
        }
        if self.bytes() > self.max_bytes {
            self.make_room();
        }
    }

    /// The last `wanted`, or as much of it as is held. A merged sample comes whole.
    pub fn last(&self, wanted: Duration) -> Excerpt {
        let mut start = self.kept.len();
        let mut duration = Duration::ZERO;
        while start > 0 && duration + Duration::from_millis(500) <= wanted {
            start -= 1;
            duration += self.kept[start].duration;
        }
        let mut frames = self.opening.clone();
        frames.extend((self.kept.range(..start)).flat_map(|it| it.names.iter().cloned()));
        start_at_last_checkpoint(&mut frames);
        for kept in self.kept.range(start..) {
            frames.extend(kept.names.iter().chain([&kept.figures]).cloned());
        }
        Excerpt { frames, duration }
    }

    pub fn bytes(&self) -> usize {
        self.bytes + weigh(&self.opening)
    }

    fn drop_oldest(&mut self) {
        if let Some(oldest) = self.kept.pop_front() {
            self.bytes -= oldest.bytes();
            self.held -= oldest.duration;
            self.opening.extend(oldest.names);
            start_at_last_checkpoint(&mut self.opening);
        }
    }

    /// Frees more than is needed, so that several seconds gather before the next merge.
    fn make_room(&mut self) {
        while self.bytes() > self.max_bytes - self.max_bytes / 16
            && let Some(run) = self.cheapest_run()
            && let Some(merged) = self.merged(run.clone())
        {
            self.bytes += merged.bytes();
            self.bytes -= (self.kept.drain(run.clone()).map(|it| it.bytes())).sum::<usize>();
            self.kept.insert(run.start, merged);
        }
        while self.bytes() > self.max_bytes && !self.kept.is_empty() {
            self.drop_oldest();
        }
    }

    /// The neighboring samples whose detail is missed least.
    fn cheapest_run(&self) -> Option<Range<usize>> {
        // The latest eighth stays as it is, for `top` and for the advice, which replays seconds.
        let (mut end, mut latest_bytes, mut age) = (self.kept.len(), 0, Duration::ZERO);
        while end > 0 && latest_bytes < self.max_bytes / 8 {
            end -= 1;
            latest_bytes += self.kept[end].bytes();
            age += self.kept[end].duration;
        }
        // A sample expires whole, so it must stay short. Merging a large one takes much memory.
        let longest = (self.history / 4).min(LONGEST_MERGE);
        let fits = |length, bytes| length <= longest && bytes <= self.max_bytes / 4;

        let pairs = (1..end).rev().filter_map(|second| {
            let (a, b) = (&self.kept[second - 1], &self.kept[second]);
            let (length, worth) = (a.duration + b.duration, a.worth.max(b.worth));
            age += b.duration;
            let cost = worth + (length.as_secs_f64() / age.as_secs_f64().sqrt()).log2();
            fits(length, a.bytes() + b.bytes()).then_some((cost, second, worth))
        });
        let (_, second, worth) = pairs.min_by(|a, b| a.0.total_cmp(&b.0))?;

        let mut run = second - 1..second + 1;
        let can_take = |run: Range<usize>, new: usize| {
            let length = self.kept.range(run.clone()).map(|it| it.duration).sum();
            // Going from two seconds to sixteen is worth three points.
            self.kept[new].worth <= worth + 3.0
                && length <= FIRST_MERGE
                && fits(length, self.kept.range(run).map(Kept::bytes).sum())
        };
        while run.start > 0 && can_take(run.start - 1..run.end, run.start - 1) {
            run.start -= 1;
        }
        while run.end < end && can_take(run.start..run.end + 1, run.end) {
            run.end += 1;
        }
        Some(run)
    }

    fn merged(&self, run: Range<usize>) -> Option<Kept> {
        let parts = || self.kept.range(run.clone());
        let (mut merger, mut label) = (Merger::default(), None);
        for part in parts() {
            let Next::Intact(frame) = frame::next(&mut part.figures[..].into()) else {
                return None;
            };
            merger.add(sample::decode(&mut Source::new(&frame.unpack()?)?)?);
            label = Some(frame.label);
        }
        let mut kin: Vec<_> = parts().flat_map(|it| it.kin.iter().copied()).collect();
        kin.sort_unstable();
        kin.dedup();
        kin.shrink_to_fit();
        // A pair of victim and culprit takes about five bytes, so they fill a fiftieth at most.
        let sum = merger.finish(self.max_bytes / 256, &kin)?;

        // A reader needs every change of name, but only the last checkpoint.
        let all: Vec<_> = parts().flat_map(|it| &it.names).collect();
        let checkpoint = all.iter().rposition(|frame| is_checkpoint(frame));
        let needed = |&(at, frame): &(_, &Bytes)| Some(at) == checkpoint || !is_checkpoint(frame);
        let names = all.into_iter().enumerate().filter(needed);
        let worth: f64 = parts().map(|it| it.worth * it.duration.as_secs_f64()).sum();
        Some(Kept {
            duration: sum.duration,
            names: names.map(|(_, frame)| frame.clone()).collect(),
            figures: frame::pack(label?, &sample::encode(&sum).into_parts()).ok()?,
            worth: worth / sum.duration.as_secs_f64().max(1.0),
            kin,
        })
    }
}

fn is_checkpoint(frame: &Bytes) -> bool {
    Kind::of(frame) == Kind::CHECKPOINT
}

fn start_at_last_checkpoint(names: &mut Vec<Bytes>) {
    names.drain(..names.iter().rposition(is_checkpoint).unwrap_or(0));
}

fn weigh(frames: &[Bytes]) -> usize {
    size_of_val(frames) + frames.iter().map(Bytes::len).sum::<usize>()
}
