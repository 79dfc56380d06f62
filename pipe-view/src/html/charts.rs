//! One row's figures over time, as coarse as the room on the page requires.

use std::time::Duration;

use pipe_core::model::cause::{Cause, ratio};
use pipe_core::model::history::{Axis, Column, Heat, Track, WorstWait};
use pipe_core::model::sample::SLICE;
use serde::Serialize;

use crate::text::printable;

/// However little room there is, a chart keeps at least half as many.
const FEWEST_COLUMNS: u32 = 6;

/// The lowest band in use, and the counts from there up.
type Counts = (usize, Vec<u32>);

/// Waits, episodes, and thousandths of a thread waiting on average, by cause.
type Waiting = (Counts, Counts, [u64; 4]);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Charts {
    offset: f64,
    column_width: f64,
    point_width: f64,
    /// Each with its index.
    columns: Vec<(usize, Waiting)>,
    /// For each point: its index, and the mean and the most millicores.
    cpu: Vec<[u64; 3]>,
    /// Single seconds: the start, the length, the waiting, and the millicores of each slice.
    close_ups: Vec<(f64, f64, Waiting, Vec<u64>)>,
    /// The points at which the limit changes, and to how many cores.
    limits: Vec<(usize, Option<f32>)>,
    worst: Vec<Wait>,
}

#[derive(Serialize)]
struct Wait {
    thread: String,
    id: u32,
    cpu: u16,
    ended: f64,
    unfinished: bool,
    length: f64,
    /// The cause, what stood in the way, and for how long.
    parts: Vec<(&'static str, String, f64)>,
}

impl Charts {
    /// Halves whatever takes most room, until the JSON fits in `bytes` or nothing is left to halve.
    pub fn within(bytes: usize, mut axis: Axis, offset: Duration, mut track: Track) -> Self {
        loop {
            let charts = Self::new(&axis, offset, &track);
            if json_bytes(&charts) <= bytes {
                return charts;
            }
            let can_widen = |width| axis.span > width * FEWEST_COLUMNS;
            let [columns, points, close_ups, worst] = [
                can_widen(axis.column_width).then(|| json_bytes(&charts.columns)),
                can_widen(axis.point_width).then(|| 2 * json_bytes(&charts.cpu)),
                (!charts.close_ups.is_empty()).then(|| json_bytes(&charts.close_ups) / 2),
                (charts.worst.len() > 1).then(|| json_bytes(&charts.worst)),
            ];
            match columns.max(points).max(close_ups).max(worst) {
                None => return charts,
                most if most == columns => {
                    axis.widen_columns();
                    track.columns.widen();
                }
                most if most == points => {
                    axis.widen_points();
                    track.points.widen();
                }
                most if most == close_ups => track.close_ups.truncate(charts.close_ups.len() / 2),
                _ => track.worst_waits.truncate(charts.worst.len() / 2),
            }
        }
    }

    fn new(axis: &Axis, offset: Duration, track: &Track) -> Self {
        let columns = track.columns.iter().map(|(index, column)| {
            let measured = axis.measured.get(index).copied().unwrap_or_default();
            (index, waiting(column, measured))
        });
        let points = || track.points.iter().filter(|(_, point)| point.slices > 0);
        let cpu = points()
            .filter(|(_, it)| it.most > 0)
            .map(|(index, point)| {
                let slices = axis.slices.get(index).copied().unwrap_or(0).max(1);
                let [mean, most] = [point.sum / slices, point.most.into()].map(millicores);
                [index as u64, mean, most]
            });
        let mut limits: Vec<_> = points().map(|(at, p)| (at, p.limit_cores)).collect();
        limits.dedup_by_key(|&mut (_, limit)| limit);

        let is_coarse = axis.column_width > Duration::from_secs(1);
        let close_ups = track.close_ups.iter().filter(|_| is_coarse).map(|it| {
            let slices = it.cpu_slices.iter().map(|&used| millicores(used.into()));
            let (start, length) = (seconds(offset + it.start), seconds(it.duration));
            (
                start,
                length,
                waiting(&it.column, it.duration),
                slices.collect(),
            )
        });
        Self {
            offset: seconds(offset),
            column_width: seconds(axis.column_width),
            point_width: seconds(axis.point_width),
            columns: columns.collect(),
            cpu: cpu.collect(),
            close_ups: close_ups.collect(),
            limits,
            worst: (track.worst_waits.iter().map(|w| Wait::new(w, offset))).collect(),
        }
    }
}

fn waiting(column: &Column, measured: Duration) -> Waiting {
    let trimmed = |Heat(counts): &Heat| {
        let lowest = counts.iter().position(|&count| count > 0)?;
        let highest = counts.iter().rposition(|&count| count > 0)?;
        Some((lowest, counts[lowest..=highest].to_vec()))
    };
    // A last moment, in which long waits happen to end, would dwarf the rest.
    let measured = measured.max(Duration::from_secs(1));
    let threads = |cause| (ratio(column.waited[cause], measured) * 1e3).round() as u64;
    (
        trimmed(&column.waits).unwrap_or_default(),
        trimmed(&column.episodes).unwrap_or_default(),
        Cause::ALL.map(threads),
    )
}

/// Of the microseconds used in one slice.
fn millicores(micros: u64) -> u64 {
    micros.div_ceil(SLICE.as_millis() as u64)
}

impl Wait {
    fn new(wait: &WorstWait, offset: Duration) -> Self {
        let parts = wait.parts().into_iter().map(|part| {
            let cause = part.cause.map_or("unknown", Cause::name);
            (cause, printable(&part.holder), seconds(part.held))
        });
        Self {
            thread: printable(&wait.thread_name),
            id: wait.thread_id,
            cpu: wait.cpu,
            ended: seconds(offset + wait.ended),
            unfinished: wait.unfinished,
            length: seconds(wait.duration),
            parts: parts.collect(),
        }
    }
}

pub fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// To the microsecond, which keeps the page short.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}
