//! A container's figures over time, for charts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::cause::{ByCause, Cause};
use super::container::{Container, ContainerId};
use super::histogram::{Bucket, Histogram};
use super::sample::Activity;

/// The time axis of one node. Cell `i` of a series starts `i` widths after `started_at`.
#[derive(Clone, Debug)]
pub struct Axis {
    pub started_at: SystemTime,
    /// Up to the end of the latest sample, gaps included.
    pub span: Duration,
    pub column_width: Duration,
    pub point_width: Duration,
    /// The time measured in each column.
    pub measured: Series<Duration>,
    /// The slices measured in each point.
    pub slices: Series<u64>,
}

impl Axis {
    /// The tracks must follow, as with [`Self::widen_points`].
    pub fn widen_columns(&mut self) {
        self.column_width *= 2;
        self.measured.widen();
    }

    pub fn widen_points(&mut self) {
        self.point_width *= 2;
        self.slices.widen();
    }
}

#[derive(Clone, Debug, Default)]
pub struct Track {
    pub columns: Series<Column>,
    pub points: Series<CpuPoint>,
    /// Longest first.
    pub worst_waits: Vec<WorstWait>,
    /// The most unusual first.
    pub close_ups: Vec<CloseUp>,
}

/// One sample in which a container waited unusually long. A zoomed chart shows it within its column.
#[derive(Clone, Debug)]
pub struct CloseUp {
    /// On the axis.
    pub start: Duration,
    pub duration: Duration,
    pub surprise: f64,
    pub column: Column,
    pub cpu_slices: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Column {
    pub waits: Heat,
    pub episodes: Heat,
    pub waited: ByCause,
}

impl Column {
    pub fn add(&mut self, waited: ByCause, cgroups: &[&Activity]) {
        self.waited += waited;
        for cgroup in cgroups {
            self.waits.add(&cgroup.waits);
            self.episodes.add(&cgroup.episodes);
        }
    }

    /// One of `parts` nearly equal parts, whose counts add up to the whole's.
    pub fn part(&self, index: u32, parts: u32) -> Self {
        let share = |heat: &Heat| Heat(heat.0.map(|n| n / parts + u32::from(index < n % parts)));
        let mut waited = self.waited;
        Cause::ALL
            .into_iter()
            .for_each(|cause| waited[cause] /= parts);
        Self {
            waits: share(&self.waits),
            episodes: share(&self.episodes),
            waited,
        }
    }
}

/// Durations counted in bands, each of which ends at twice the one before.
#[derive(Clone, Debug, Default)]
pub struct Heat(pub [u32; Heat::BANDS]);

impl Heat {
    /// From about 1 µs to 64 s. The outer ones also hold everything beyond them.
    pub const BANDS: usize = 27;

    pub fn upper_bound(band: usize) -> Duration {
        Bucket((band as u16) << Bucket::SCHEMA).upper_bound()
    }

    fn add(&mut self, histogram: &Histogram) {
        for &(bucket, count) in &histogram.buckets {
            let band = usize::from(bucket.0.div_ceil(1 << Bucket::SCHEMA));
            let sum = &mut self.0[band.min(Self::BANDS - 1)];
            *sum = sum.saturating_add(count);
        }
    }
}

/// Microseconds of CPU in the slices of one point in which the container ran.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuPoint {
    pub slices: u32,
    pub most: u32,
    pub sum: u64,
    pub limit_cores: Option<f32>,
}

#[derive(Clone, Debug)]
pub struct WorstWait {
    pub thread_id: u32,
    pub thread_name: String,
    pub cpu: u16,
    /// On the axis.
    pub ended: Duration,
    pub unfinished: bool,
    pub duration: Duration,
    /// What is missing from `duration` was spent on other CPUs' queues.
    pub waited: ByCause,
    /// The first few, most to blame first.
    pub neighbors: Vec<(ContainerId, Arc<Container>, Duration)>,
}

/// A part of a wait.
pub struct Part {
    /// `None` for time on other CPUs' queues.
    pub cause: Option<Cause>,
    /// What stood in the way. Not yet safe for a terminal or a page.
    pub holder: String,
    pub held: Duration,
}

impl WorstWait {
    /// Longest first, without those under 1% of the wait.
    pub fn parts(&self) -> Vec<Part> {
        let part = |cause, holder: &str, held| Part {
            cause,
            holder: holder.to_owned(),
            held,
        };
        let of = |cause, holder| part(Some(cause), holder, self.waited[cause]);
        let neighbor = |holder: &str, held| part(Some(Cause::Neighbor), holder, held);
        let named: Duration = self.neighbors.iter().map(|neighbor| neighbor.2).sum();
        let elsewhere = self.duration.saturating_sub(self.waited.total());
        let mut parts = vec![
            of(Cause::Throttled, "its limit"),
            of(Cause::Own, "its own threads"),
            of(Cause::Wakeup, "an idle CPU"),
            neighbor("other neighbors", self.waited[Cause::Neighbor] - named),
            part(None, "before it moved to this CPU", elsewhere),
        ];
        parts.extend(
            (self.neighbors.iter()).map(|(_, by, held)| neighbor(&by.label_in_prose(), *held)),
        );
        parts.retain(|part| part.held > self.duration / 100);
        parts.sort_by_key(|part| std::cmp::Reverse(part.held));
        parts
    }
}

/// A cell that can take in another, as when two columns become one.
pub trait Merge: Default {
    fn merge(&mut self, other: Self);
}

impl Merge for Duration {
    fn merge(&mut self, other: Self) {
        *self += other;
    }
}

impl Merge for u64 {
    fn merge(&mut self, other: Self) {
        *self += other;
    }
}

impl Merge for Heat {
    fn merge(&mut self, other: Self) {
        for (ours, theirs) in self.0.iter_mut().zip(other.0) {
            *ours = ours.saturating_add(theirs);
        }
    }
}

impl Merge for Column {
    fn merge(&mut self, other: Self) {
        self.waits.merge(other.waits);
        self.episodes.merge(other.episodes);
        self.waited += other.waited;
    }
}

impl Merge for CpuPoint {
    fn merge(&mut self, other: Self) {
        if self.slices == 0 {
            *self = other;
        } else if other.slices > 0 {
            self.slices = self.slices.saturating_add(other.slices);
            self.most = self.most.max(other.most);
            self.sum += other.sum;
            self.limit_cores = other.limit_cores;
        }
    }
}

/// Holds only the cells from the first to the last that were touched.
#[derive(Clone, Debug, Default)]
pub struct Series<T> {
    first: usize,
    cells: VecDeque<T>,
}

impl<T: Merge> Series<T> {
    pub fn get(&self, index: usize) -> Option<&T> {
        self.cells.get(index.checked_sub(self.first)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        (self.first..).zip(&self.cells)
    }

    pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> Series<U> {
        Series {
            first: self.first,
            cells: self.cells.iter().map(convert).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub fn at(&mut self, index: usize) -> &mut T {
        if self.cells.is_empty() {
            self.first = index;
        }
        while index < self.first {
            self.cells.push_front(T::default());
            self.first -= 1;
        }
        while index >= self.first + self.cells.len() {
            // Doubling would leave up to half of the memory of every series unused.
            if self.cells.len() == self.cells.capacity() {
                self.cells.reserve_exact(4 + self.cells.len() / 4);
            }
            self.cells.push_back(T::default());
        }
        &mut self.cells[index - self.first]
    }

    pub fn merge(&mut self, other: Self) {
        for (index, cell) in (other.first..).zip(other.cells) {
            self.at(index).merge(cell);
        }
    }

    /// Makes each cell twice as wide.
    pub fn widen(&mut self) {
        let narrow = std::mem::take(self);
        for (index, cell) in (narrow.first..).zip(narrow.cells) {
            self.at(index / 2).merge(cell);
        }
    }

    pub fn drop_before(&mut self, index: usize) {
        while self.first < index && self.cells.pop_front().is_some() {
            self.first += 1;
        }
    }
}
