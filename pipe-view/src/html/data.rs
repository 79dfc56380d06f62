//! What the page's script is given. Times are in seconds from the start of the report.

use std::time::SystemTime;

use pipe_core::engine::Timeline;
use pipe_core::model::cause::Cause;
use pipe_core::model::history::Heat;
use pipe_core::model::range::Interval;
use pipe_core::model::sample::SLICE;
use serde::Serialize;

use super::blame::{Blame, Party, Share};
use super::charts::{Charts, json_bytes, seconds};
use super::code::Code;
use super::row::Row;
use crate::contents::Contents;
use crate::text::band;
use crate::words;

/// Keeps the page under 10 MiB.
const PAGE_BYTES: usize = 9 << 20;
/// A row's line in the table, apart from its name.
const MARKUP_BYTES: usize = 450;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Data {
    /// Since 1970.
    started: f64,
    span: f64,
    has_dates: bool,
    /// The upper bound of each band of a heatmap.
    bands: Vec<String>,
    /// For each node, the stretches that only merged samples cover.
    merged: Vec<Vec<[f64; 2]>>,
    parties: Vec<Party>,
    rows: Vec<Details>,
    code: Code,
    /// One for each row.
    charts: Vec<Charts>,
}

#[derive(Serialize)]
struct Details {
    node: usize,
    advice: String,
    action: Vec<(&'static str, String)>,
    /// In the order of the table's headings that have `data-figure`.
    figures: [Option<f32>; 7],
    waited: [f64; 4],
    request: Option<f64>,
    culprits: Vec<Share>,
    victims: Vec<Share>,
    /// From, to, the cause, and what stood in the way.
    incidents: Vec<([f64; 2], &'static str, String)>,
    /// Each figure's label, its two values, and the outcome.
    changes: Vec<(&'static str, String, &'static str)>,
}

impl Data {
    pub fn new(contents: &Contents, rows: &[Row], timelines: &[&Timeline]) -> Self {
        let start = contents.report.started_at;
        let since = |start, end| Interval { start, end }.length();
        let placed = |it: &Interval| [it.start, it.end].map(|time| seconds(since(start, time)));
        let offset = |timeline: &Timeline| since(start, timeline.axis().started_at);
        let ends = timelines.iter().map(|it| offset(it) + it.axis().span);

        let mut blame = Blame::new(contents, rows.iter().map(|row| row.finding));
        let details = rows.iter().map(|row| Details::new(row, &mut blame, placed));
        let details = Vec::from_iter(details);
        let mut parties = Vec::from_iter(blame.rows.iter().map(|row| row.map(|it| (it, false))));
        for (at, own) in details
            .iter()
            .enumerate()
            .filter(|&(at, _)| rows[at].stands_out)
        {
            for party in own.culprits.iter().map(|it| it.0).chain([at]) {
                parties[party]
                    .iter_mut()
                    .for_each(|(_, stands_out)| *stands_out = true);
            }
        }
        let mut data = Self {
            started: seconds(since(SystemTime::UNIX_EPOCH, start)),
            span: seconds(ends.max().unwrap_or_default().max(SLICE)),
            has_dates: contents.has_dates(),
            bands: (0..Heat::BANDS).map(band).collect(),
            merged: (contents.snapshots.iter())
                .map(|node| node.merged.iter().map(placed).collect())
                .collect(),
            rows: details,
            code: Code::new(&parties),
            parties: blame.parties,
            charts: Vec::new(),
        };

        // The rows share what room is left. Those with the least claim go first, and leave what
        // they do not need to the others.
        let markup = rows
            .iter()
            .map(|row| MARKUP_BYTES + row.name.len() + row.node.name.len());
        let mut room = PAGE_BYTES.saturating_sub(json_bytes(&data) + markup.sum::<usize>());
        let claim = |at: usize| match (rows[at].stands_out, at < 25) {
            (false, _) => 1,
            (true, false) => 8,
            (true, true) => 256,
        };
        let mut claims: usize = (0..rows.len()).map(claim).sum();
        for (at, row) in rows.iter().enumerate().rev() {
            let (timeline, share) = (timelines[row.finding.node], room * claim(at) / claims);
            let track = timeline.track(&row.finding.row.container);
            let charts = Charts::within(share, timeline.axis().clone(), offset(timeline), track);
            (room, claims) = (room.saturating_sub(json_bytes(&charts)), claims - claim(at));
            data.charts.push(charts);
        }
        data.charts.reverse();
        data
    }
}

impl Details {
    fn new(of: &Row, blame: &mut Blame, placed: impl Fn(&Interval) -> [f64; 2]) -> Self {
        let (finding, row) = (of.finding, &of.finding.row);
        let figures = [
            Some(seconds(row.stall.p99)),
            Some(row.usage.wait_ratio()),
            Some(seconds(row.usage.waited.total())),
            Some(seconds(row.waits.p99)),
            Some(seconds(row.waits.max)),
            Some(row.usage.cores()),
            row.container.limit_cores(),
        ];
        let incidents = row.incidents.listed.iter();
        let changes = of.changes().into_iter();
        Self {
            node: finding.node,
            advice: of.advice(),
            action: of.first_action(),
            figures: figures.map(|figure| figure.map(|it| it as f32)),
            waited: Cause::ALL.map(|cause| seconds(row.usage.waited[cause])),
            request: row.container.request_cores(),
            culprits: blame.culprits(finding),
            victims: blame.victims(finding),
            incidents: (incidents
                .map(|it| (placed(&it.during), words::cause(it), words::culprit(it))))
            .collect(),
            changes: changes.map(|it| (it.label, it.text, it.outcome)).collect(),
        }
    }
}
