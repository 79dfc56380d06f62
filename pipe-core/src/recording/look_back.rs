//! The last minutes of a node, kept as frames that are ready to send.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::encoder::Frames;

pub const MAX_BYTES: usize = 16 << 20;

pub struct LookBack {
    history: Duration,
    max_bytes: usize,
    /// Starts at a checkpoint. The oldest have lost their figures, and are kept for their names.
    seconds: VecDeque<Second>,
    /// How many of them have lost their figures.
    expired: usize,
    held: Duration,
    bytes: usize,
}

struct Second {
    duration: Duration,
    frames: Frames,
}

impl Second {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.frames.iter().map(Bytes::len).sum::<usize>()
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
            seconds: VecDeque::new(),
            expired: 0,
            held: Duration::ZERO,
            bytes: 0,
        }
    }

    pub fn push(&mut self, duration: Duration, mut frames: Frames) {
        // A reader gets it with each live sample. Kept, it would shorten the look-back.
        frames.scheduling = None;
        let second = Second { duration, frames };
        self.bytes += second.bytes();
        self.held += duration;
        self.seconds.push_back(second);

        while let Some(oldest) = self.seconds.get_mut(self.expired)
            && (self.bytes > self.max_bytes || self.held - oldest.duration >= self.history)
        {
            self.bytes -= oldest.frames.figures.take().map_or(0, |frame| frame.len());
            self.held -= oldest.duration;
            self.expired += 1;

            let needless = self.checkpoint_for(self.expired);
            self.bytes -= (self.seconds.drain(..needless).map(|s| s.bytes())).sum::<usize>();
            self.expired -= needless;
        }
    }

    /// The last `wanted`, to the nearest sample, or as much of it as is held.
    pub fn last(&self, wanted: Duration) -> Excerpt {
        let mut start = self.seconds.len();
        let mut duration = Duration::ZERO;
        while start > self.expired && duration + Duration::from_millis(500) <= wanted {
            start -= 1;
            duration += self.seconds[start].duration;
        }
        let lead_in = self.seconds.range(self.checkpoint_for(start)..start);
        let names = lead_in.flat_map(|s| s.frames.checkpoint.iter().chain(&s.frames.names));
        let wanted = self.seconds.range(start..).flat_map(|s| s.frames.iter());
        let frames = names.chain(wanted).cloned().collect();
        Excerpt { frames, duration }
    }

    /// The position of the last checkpoint at or before `position`.
    fn checkpoint_for(&self, position: usize) -> usize {
        let mut earlier = self.seconds.iter().take(position + 1);
        (earlier.rposition(|second| second.frames.checkpoint.is_some())).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::encoder::{NodeEncoder, end_frame};
    use crate::recording::fixtures::{decode, node, run, run_with_scheduling, seconds_of};
    use crate::recording::frame::{Kind, file_header};
    use crate::recording::{FrameCounts, NodeIndex};

    const SECOND: Duration = Duration::from_secs(1);

    /// Feeds `look_back` and returns, after each sample, how many seconds a request got.
    fn lengths(mut look_back: LookBack, wanted: Duration) -> Vec<usize> {
        let samples = run(0, 150);
        let truth = seconds_of(&samples);
        let mut encoder = NodeEncoder::new(NodeIndex(0), node("n1"));
        let mut lengths = Vec::new();
        for (now, sample) in samples.iter().enumerate() {
            look_back.push(sample.duration, encoder.encode(sample).unwrap());
            let bytes: usize = look_back.seconds.iter().map(Second::bytes).sum();
            assert!(bytes <= look_back.max_bytes);

            let excerpt = look_back.last(wanted);
            let mut counts = FrameCounts::default();
            (excerpt.frames.iter()).for_each(|frame| counts.add(Kind::of(frame)));
            let stream = [
                vec![file_header()],
                excerpt.frames,
                vec![end_frame(&counts).unwrap()],
            ];
            let (got, damage) = decode(&stream.concat().concat()).unwrap();
            let got = seconds_of(&got[0]);
            assert_eq!(damage, Default::default());
            assert_eq!(got, truth[now + 1 - got.len()..=now]);
            assert_eq!(excerpt.duration, SECOND * got.len() as u32);
            lengths.push(got.len());
        }
        lengths
    }

    #[test]
    fn an_excerpt_opens_with_the_names_current_at_its_start() {
        let lengths = lengths(LookBack::new(SECOND * 900, MAX_BYTES), SECOND * 7);
        assert!(lengths.into_iter().eq((1..=150).map(|held| held.min(7))));
    }

    #[test]
    fn it_keeps_interrupted_time_but_not_scheduling() {
        let mut look_back = LookBack::new(SECOND * 900, MAX_BYTES);
        let mut encoder = NodeEncoder::new(NodeIndex(0), node("n1"));
        let mut samples = run_with_scheduling(3);
        for sample in &mut samples {
            look_back.push(sample.duration, encoder.encode(sample).unwrap());
            sample.scheduling = None;
        }
        let stream = [vec![file_header()], look_back.last(SECOND * 3).frames];
        assert_eq!(decode(&stream.concat().concat()).unwrap().0[0], samples);
    }

    #[test]
    fn it_keeps_no_more_than_its_history() {
        let lengths = lengths(LookBack::new(SECOND * 20, MAX_BYTES), SECOND * 900);
        assert!(lengths.into_iter().eq((1..=150).map(|held| held.min(20))));
    }

    #[test]
    fn it_keeps_no_more_than_its_bytes() {
        let lengths = lengths(LookBack::new(SECOND * 900, 24 << 10), SECOND * 900);
        assert!((5..100).contains(&lengths[149]), "{lengths:?}");
    }
}
