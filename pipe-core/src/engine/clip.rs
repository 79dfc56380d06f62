//! Passes on the samples of a range, with the names that came before it.
//!
//! A sample belongs to the range that holds its middle, so ranges that meet add up to the whole.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::model::identity::{CgroupId, Description};
use crate::model::range::{Interval, Range};
use crate::model::sample::Sample;

/// An end of a range may be moved by this much without anybody being told.
pub const LEEWAY: Duration = Duration::from_millis(1500);

/// A [`Range`], in one recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub from: Option<SystemTime>,
    pub to: Option<SystemTime>,
}

impl Bounds {
    pub fn of(range: Range, start: SystemTime) -> Self {
        Self {
            from: range.from.map(|it| it.resolve(start)),
            to: range.to.map(|it| it.resolve(start)),
        }
    }

    fn holds(self, instant: SystemTime) -> bool {
        self.from.is_none_or(|from| from <= instant) && self.to.is_none_or(|to| instant < to)
    }

    fn overlap(self, sample: Interval) -> Duration {
        let start = self.from.map_or(sample.start, |it| it.max(sample.start));
        let end = self.to.map_or(sample.end, |it| it.min(sample.end));
        Interval { start, end }.length()
    }
}

/// For one node.
#[derive(Default)]
pub struct Clip {
    bounds: Bounds,
    /// The changes of name in the samples that were left out.
    described: BTreeMap<CgroupId, Description>,
    removed: Vec<CgroupId>,
    has_passed_any: bool,
    /// Until one is passed on, the sample that overlaps the range most.
    nearest: Option<(Duration, Sample)>,
    /// An end of the range lies well inside a merged sample.
    pub has_snapped: bool,
}

impl Clip {
    pub fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            ..Self::default()
        }
    }

    pub fn take<'a>(&mut self, sample: &'a Sample) -> Option<Cow<'a, Sample>> {
        let overlap = self.bounds.overlap(sample.interval());
        self.has_snapped |=
            sample.merged.is_some() && !overlap.is_zero() && overlap + LEEWAY < sample.duration;
        if self.bounds.holds(sample.interval().middle()) {
            let named = self.with_earlier_names(sample);
            (self.described, self.removed) = Default::default();
            (self.has_passed_any, self.nearest) = (true, None);
            return Some(named);
        }

        let most = self.nearest.as_ref().map(|it| it.0).unwrap_or_default();
        if !self.has_passed_any && overlap > most {
            let mut nearest = self.with_earlier_names(sample).into_owned();
            nearest.unfinished_waits.clear();
            self.nearest = Some((overlap, nearest));
        }
        self.described.extend(sample.described.iter().cloned());
        for id in &sample.removed {
            self.described.remove(id);
            // The range comes again only if the clock is set back.
            self.removed.extend(self.has_passed_any.then_some(*id));
        }
        None
    }

    /// At the end: the sample that stands in for a range too short to hold the middle of any.
    pub fn stand_in(&mut self) -> Option<Sample> {
        self.nearest.take().map(|(_, sample)| sample)
    }

    fn with_earlier_names<'a>(&self, sample: &'a Sample) -> Cow<'a, Sample> {
        let mut sample = Cow::Borrowed(sample);
        if !self.described.is_empty() || !self.removed.is_empty() {
            let sample = sample.to_mut();
            sample.described.splice(..0, self.described.clone());
            sample.removed.extend(&self.removed);
        }
        sample
    }
}
