//! The figures that the page's script draws. Times are in seconds from the start of the report.

use std::time::{Duration, SystemTime};

use pipe_core::engine::Timeline;
use pipe_core::model::cause::{Cause, ratio};
use pipe_core::model::history::{Axis, Column, Heat, Track, WorstWait};
use pipe_core::model::report::{Finding, Report};
use pipe_core::model::sample::SLICE;
use serde::Serialize;

use crate::advice;
use crate::text::{duration, printable};

/// Keeps the page under 10 MiB. The rows after these are in the table, without charts.
const CHARTED_ROWS: usize = 250;
const CULPRITS: usize = 8;

#[derive(Serialize)]
pub struct Charts {
    /// Since 1970.
    started: f64,
    span: f64,
    /// The upper bound of each band of a heatmap.
    bands: Vec<String>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    advice: String,
    request: Option<f64>,
    culprits: Vec<(String, f64)>,
    track: Option<Series>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Series {
    offset: f64,
    column_width: f64,
    point_width: f64,
    /// For each column: its index, the lowest band in use, and the counts from there up.
    waits: Vec<(usize, usize, Vec<u32>)>,
    episodes: Vec<(usize, usize, Vec<u32>)>,
    /// For each column: its index, and thousandths of a thread waiting on average, by cause.
    causes: Vec<(usize, [u64; 4])>,
    /// For each point: its index, and the least, mean and most millicores.
    cpu: Vec<[u64; 4]>,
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
    pub fn new(report: &Report, findings: &[&Finding], timelines: &[&Timeline]) -> Self {
        let offset = |axis: &Axis| between(report.started_at, axis.started_at);
        let row = |(position, finding): (usize, &&Finding)| {
            let (row, timeline) = (&finding.row, timelines[finding.node]);
            let culprits = row.culprits.iter().take(CULPRITS);
            let axis = timeline.axis();
            Row {
                name: printable(&row.container.label()),
                advice: printable(&advice::sentence(finding)),
                request: row.container.request_cores(),
                culprits: (culprits
                    .map(|c| (printable(&c.container.label_in_prose()), seconds(c.held))))
                .collect(),
                track: (position < CHARTED_ROWS)
                    .then(|| Series::new(axis, offset(axis), &timeline.track(&row.container))),
            }
        };
        let ends = timelines.iter().map(|t| offset(t.axis()) + t.axis().span);
        Self {
            started: seconds(between(SystemTime::UNIX_EPOCH, report.started_at)),
            span: seconds(ends.max().unwrap_or_default().max(SLICE)),
            bands: (0..Heat::BANDS)
                .map(Heat::upper_bound)
                .map(duration)
                .collect(),
            rows: findings.iter().enumerate().map(row).collect(),
        }
    }
}

impl Series {
    fn new(axis: &Axis, offset: Duration, track: &Track) -> Self {
        let heatmap = |of: fn(&Column) -> &Heat| {
            let trimmed = |(index, column)| {
                let counts = &of(column).0;
                let lowest = counts.iter().position(|&count| count > 0)?;
                let highest = counts.iter().rposition(|&count| count > 0)?;
                Some((index, lowest, counts[lowest..=highest].to_vec()))
            };
            track.columns.iter().filter_map(trimmed).collect()
        };
        let causes = track.columns.iter().map(|(index, column)| {
            // A last moment, in which long waits happen to end, would dwarf the rest.
            let measured = axis.measured.get(index).copied().unwrap_or_default();
            let measured = measured.max(Duration::from_secs(1));
            let threads = |cause| (ratio(column.waited[cause], measured) * 1e3).round() as u64;
            (index, Cause::ALL.map(threads))
        });

        let points = || track.points.iter().filter(|(_, point)| point.slices > 0);
        let cpu = points()
            .filter(|(_, point)| point.most > 0)
            .map(|(index, point)| {
                let slices = axis.slices.get(index).copied().unwrap_or(0).max(1);
                let least = if u64::from(point.slices) < slices {
                    0
                } else {
                    point.least
                };
                let millicores = |micros: u64| micros.div_ceil(SLICE.as_millis() as u64);
                let [least, mean, most] = [least.into(), point.sum / slices, point.most.into()];
                [
                    index as u64,
                    millicores(least),
                    millicores(mean),
                    millicores(most),
                ]
            });
        let mut limits: Vec<_> = points().map(|(at, p)| (at, p.limit_cores)).collect();
        limits.dedup_by_key(|&mut (_, limit)| limit);

        Self {
            offset: seconds(offset),
            column_width: seconds(axis.column_width),
            point_width: seconds(axis.point_width),
            waits: heatmap(|column| &column.waits),
            episodes: heatmap(|column| &column.episodes),
            causes: causes.collect(),
            cpu: cpu.collect(),
            limits,
            worst: (track.worst_waits.iter().map(|w| Wait::new(w, offset))).collect(),
        }
    }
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

fn between(earlier: SystemTime, later: SystemTime) -> Duration {
    later.duration_since(earlier).unwrap_or_default()
}

/// To the microsecond, which keeps the page short.
fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}
