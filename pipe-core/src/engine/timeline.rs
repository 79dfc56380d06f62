//! Keeps one node's figures over time. Memory follows the containers, not the time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::directory::{Directory, Renamed};
use super::fold::{Delta, fold};
use crate::model::cause::{ByCause, Cause};
use crate::model::container::{Container, ContainerId};
use crate::model::focus::Selection;
use crate::model::history::{Axis, CloseUp, Column, CpuPoint, Merge, Series, Track, WorstWait};
use crate::model::sample::{LongWait, SLICE, Sample};
use crate::model::usual::Usual;

/// Enough for 5 minutes at 2 s a column, and for one minute at a slice a point.
pub const COLUMNS: u32 = 160;
pub const POINTS: u32 = 640;

/// The columns of all live containers together: all that 500 containers can have. With more, each
/// gets fewer columns and points, down to `FEWEST_COLUMNS`.
const ALL_COLUMNS: usize = 80_000;
const FEWEST_COLUMNS: u32 = 20;

/// Of all containers together. A sample is one if it is this many deviations worse than usual.
const CLOSE_UPS: usize = 4096;
const LEAST_SURPRISE: f64 = 2.0;

const HALF_A_SAMPLE: Duration = Duration::from_millis(500);
const WORST_WAITS: usize = 8;
const NEIGHBORS_PER_WAIT: usize = 4;

/// What becomes of the past once the columns are used up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Past {
    /// Pairs of columns become one.
    Merged,
    Dropped,
}

pub struct Timeline {
    past: Past,
    axis: Axis,
    ended_at: Option<SystemTime>,
    next_slice: Duration,
    directory: Directory,
    tracks: FxHashMap<ContainerId, Track>,
    unfinished: Vec<(ContainerId, WorstWait)>,
    usual: FxHashMap<ContainerId, Usual>,
    close_ups: Vec<(ContainerId, CloseUp)>,
}

impl Timeline {
    pub fn new(past: Past) -> Self {
        Self {
            past,
            axis: Axis {
                started_at: SystemTime::UNIX_EPOCH,
                span: Duration::ZERO,
                column_width: Duration::from_secs(1),
                point_width: SLICE,
                measured: Series::default(),
                slices: Series::default(),
            },
            ended_at: None,
            next_slice: Duration::ZERO,
            directory: Directory::default(),
            tracks: FxHashMap::default(),
            unfinished: Vec::new(),
            usual: FxHashMap::default(),
            close_ups: Vec::new(),
        }
    }

    pub fn axis(&self) -> &Axis {
        &self.axis
    }

    /// With the waits that the latest sample left unfinished.
    pub fn track(&self, container: &Container) -> Track {
        let id = self.directory.id_of(container);
        let mut track = (id.and_then(|id| self.tracks.get(&id)).cloned()).unwrap_or_default();
        for (_, wait) in self.unfinished.iter().filter(|wait| Some(wait.0) == id) {
            keep_if_worst(&mut track, wait.clone());
        }
        let close_ups = self.close_ups.iter().filter(|it| Some(it.0) == id);
        track.close_ups = close_ups.map(|it| it.1.clone()).collect();
        (track.close_ups).sort_by(|a, b| b.surprise.total_cmp(&a.surprise));
        track
    }

    /// Keeps tracks only of the containers that may be shown.
    pub fn add(&mut self, sample: &Sample, selection: &Selection) {
        for renamed in self.directory.update(sample) {
            self.rename(renamed);
        }
        let start = self.advance(sample);
        self.make_room();

        let columns = self.columns_of(start);
        for column in columns.clone() {
            *self.axis.measured.at(column) += sample.duration / columns.len() as u32;
        }
        let points = self.points_of(start, sample);
        for &point in &points {
            *self.axis.slices.at(point) += 1;
        }

        for delta in fold(&sample.activity, &self.directory) {
            let container = self.directory.get(delta.id);
            if container.awaits_name() || selection.matches(container) {
                let track = self.tracks.entry(delta.id).or_default();
                add_waits(track, &delta, columns.clone());
                add_cpu(track, &delta, &points, container, sample);
                if self.past == Past::Merged {
                    self.keep_if_unusual(&delta, start, sample);
                }
            }
        }
        for wait in &sample.worst_waits {
            let (id, wait) = self.explain(wait, false);
            if let Some(track) = self.tracks.get_mut(&id) {
                keep_if_worst(track, wait);
            }
        }
        let unfinished = sample.unfinished_waits.iter();
        self.unfinished = unfinished.map(|wait| self.explain(wait, true)).collect();
    }

    fn keep_if_unusual(&mut self, delta: &Delta, start: Duration, sample: &Sample) {
        let (usual, duration) = (self.usual.entry(delta.id).or_default(), sample.duration);
        let surprise = usual.surprise(delta.cpu, delta.waited.total(), duration, self.axis.span);
        if surprise < LEAST_SURPRISE || sample.merged.is_some() {
            return;
        }
        let mut close_up = CloseUp {
            start,
            duration,
            surprise,
            column: Column::default(),
            cpu_slices: delta.cpu_slices.to_vec(),
        };
        close_up.column.add(delta.waited, &delta.cgroups);
        self.close_ups.push((delta.id, close_up));
        if self.close_ups.len() == 2 * CLOSE_UPS {
            (self.close_ups).sort_by(|a, b| b.1.surprise.total_cmp(&a.1.surprise));
            self.close_ups.truncate(CLOSE_UPS);
        }
    }

    /// Extends the axis over the sample, and returns where the sample starts on it.
    fn advance(&mut self, sample: &Sample) -> Duration {
        let started_at = (sample.ended_at.checked_sub(sample.duration)).unwrap_or(sample.ended_at);
        match self.ended_at.replace(sample.ended_at) {
            None => self.axis.started_at = started_at,
            Some(previous) => {
                let gap = started_at.duration_since(previous).unwrap_or_default();
                if gap >= HALF_A_SAMPLE {
                    self.axis.span += gap;
                }
            }
        }
        let start = self.axis.span;
        self.axis.span += sample.duration;
        start
    }

    /// The columns from `start` on, to the nearest second, so that jitter leaves none empty.
    /// There are several only if the agent was held up.
    fn columns_of(&self, start: Duration) -> Range<usize> {
        let (end, width) = (self.axis.span, self.axis.column_width);
        let margin = HALF_A_SAMPLE.min((end - start) / 2);
        let last = cell(end - margin, width);
        let first = cell(start + margin, width).max(last.saturating_sub(COLUMNS as usize));
        first..last + 1
    }

    /// The point of each slice. Slices follow one another, whenever their sample was taken.
    fn points_of(&mut self, start: Duration, sample: &Sample) -> Vec<usize> {
        if self.past == Past::Dropped {
            return Vec::new();
        }
        if self.next_slice.abs_diff(start) > HALF_A_SAMPLE {
            self.next_slice = start;
        }
        let first = self.next_slice;
        let slices = match sample.merged {
            Some(_) => sample.duration.div_duration_f64(SLICE).round() as u16,
            None => sample.slices,
        };
        self.next_slice += SLICE * slices.into();
        (0..slices)
            .map(|slice| first + SLICE * slice.into() + SLICE / 2)
            .take_while(|&middle| middle < self.axis.span + HALF_A_SAMPLE)
            .map(|middle| cell(middle, self.axis.point_width))
            .collect()
    }

    fn make_room(&mut self) {
        let live = self.tracks.keys().filter(|&&id| self.directory.is_live(id));
        let columns = ((ALL_COLUMNS / live.count().max(1)) as u32).clamp(FEWEST_COLUMNS, COLUMNS);
        let points = POINTS * columns / COLUMNS;
        let axis = &mut self.axis;
        if self.past == Past::Dropped {
            let horizon = axis.span.saturating_sub(axis.column_width * columns);
            let first = cell(horizon, axis.column_width);
            axis.measured.drop_before(first);
            self.tracks.retain(|_, track| {
                track.columns.drop_before(first);
                track.worst_waits.retain(|wait| wait.ended >= horizon);
                !track.columns.is_empty()
            });
            return (self.directory).forget_finished(|id| self.tracks.contains_key(&id));
        }
        while axis.span > axis.column_width * columns {
            axis.widen_columns();
            self.tracks.values_mut().for_each(|t| t.columns.widen());
        }
        while axis.span + HALF_A_SAMPLE > axis.point_width * points {
            axis.widen_points();
            self.tracks.values_mut().for_each(|t| t.points.widen());
        }
    }

    fn rename(&mut self, Renamed { from, to }: Renamed) {
        if let Some(former) = self.tracks.remove(&from) {
            let track = self.tracks.entry(to).or_default();
            track.columns.merge(former.columns);
            track.points.merge(former.points);
            (former.worst_waits.into_iter()).for_each(|wait| keep_if_worst(track, wait));
        }
        for (id, _) in self.close_ups.iter_mut().filter(|it| it.0 == from) {
            *id = to;
        }
        let waits = self.tracks.values_mut().flat_map(|t| &mut t.worst_waits);
        for (id, container, _) in waits.flat_map(|wait| &mut wait.neighbors) {
            if *id == from {
                (*id, *container) = (to, self.directory.get(to).clone());
            }
        }
    }

    fn explain(&self, wait: &LongWait, unfinished: bool) -> (ContainerId, WorstWait) {
        let id = self.directory.container_of(wait.cgroup);
        let mut holders = BTreeMap::<_, Duration>::new();
        for &(cgroup, held) in &wait.waited.holders {
            *(holders.entry(self.directory.container_of(cgroup))).or_default() += held;
        }
        let mut waited = ByCause::default();
        waited[Cause::Throttled] = wait.waited.throttle;
        waited[Cause::Wakeup] = wait.waited.wakeup;
        waited[Cause::Own] = holders.remove(&id).unwrap_or_default();
        waited[Cause::Neighbor] = holders.values().sum();

        let mut holders = Vec::from_iter(holders);
        holders.sort_by_key(|&(_, held)| Reverse(held));
        let neighbors = holders.into_iter().take(NEIGHBORS_PER_WAIT);
        let named = |(id, held)| (id, self.directory.get(id).clone(), held);
        let wait = WorstWait {
            thread_id: wait.thread_id,
            thread_name: wait.thread_name.chars().take(64).collect(),
            cpu: wait.cpu,
            ended: self.axis.span.saturating_sub(wait.ended_ago),
            unfinished,
            duration: wait.duration,
            waited,
            neighbors: neighbors.map(named).collect(),
        };
        (id, wait)
    }
}

fn cell(position: Duration, width: Duration) -> usize {
    (position.as_millis() / width.as_millis()) as usize
}

fn add_waits(track: &mut Track, delta: &Delta, columns: Range<usize>) {
    if columns.len() == 1 {
        return track
            .columns
            .at(columns.start)
            .add(delta.waited, &delta.cgroups);
    }
    let mut whole = Column::default();
    whole.add(delta.waited, &delta.cgroups);
    for (index, column) in (0..).zip(columns.clone()) {
        track
            .columns
            .at(column)
            .merge(whole.part(index, columns.len() as u32));
    }
}

fn add_cpu(track: &mut Track, delta: &Delta, points: &[usize], of: &Container, sample: &Sample) {
    let limit_cores = of.limit_cores().map(|cores| cores as f32);
    // A merged sample has no slices, so its average stands for each.
    let average = (sample.merged.as_ref()).map(|_| delta.cpu / points.len().max(1) as u32);
    let average = average.map(|it| it.as_micros() as u32).into_iter().cycle();
    for (&point, used) in points
        .iter()
        .zip(delta.cpu_slices.iter().copied().chain(average))
    {
        track.points.at(point).merge(CpuPoint {
            slices: 1,
            most: used,
            sum: used.into(),
            limit_cores,
        });
    }
}

fn keep_if_worst(track: &mut Track, wait: WorstWait) {
    let waits = &mut track.worst_waits;
    let rank = waits.partition_point(|kept| kept.duration >= wait.duration);
    waits.insert(rank, wait);
    waits.truncate(WORST_WAITS);
}
