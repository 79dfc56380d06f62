//! Adds up the samples of one run, node by node, within a range.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{bail, ensure};
use pipe_core::engine::{Bounds, Clip, LEEWAY, Timeline, Window};
use pipe_core::model::focus::Selection;
use pipe_core::model::range::{Interval, Range, When};
use pipe_core::model::sample::Sample;
use pipe_core::recording::NodeIndex;

use crate::text::{duration, timestamp};

pub struct NodeSums {
    pub window: Window,
    /// Where charts are wanted.
    pub timeline: Option<Timeline>,
}

impl NodeSums {
    fn add(&mut self, sample: &Sample, selection: &Selection) {
        self.window.add(sample);
        (self.timeline.iter_mut()).for_each(|timeline| timeline.add(sample, selection));
    }
}

#[derive(Default)]
pub struct Sums {
    range: Range,
    nodes: BTreeMap<NodeIndex, NodeSums>,
    clips: BTreeMap<NodeIndex, Clip>,
    /// The start of the first sample, by which the range is placed.
    pub origin: Option<SystemTime>,
    recorded: Option<Interval>,
    taken: Option<Interval>,
}

impl Sums {
    pub fn new(range: Range) -> Self {
        Self {
            range,
            ..Self::default()
        }
    }

    pub fn add_node(&mut self, index: NodeIndex, node: NodeSums) {
        self.nodes.insert(index, node);
    }

    pub fn add(&mut self, index: NodeIndex, sample: &Sample, selection: &Selection) {
        let Some(node) = self.nodes.get_mut(&index) else {
            return;
        };
        let origin = *self.origin.get_or_insert(sample.interval().start);
        let new = || Clip::new(Bounds::of(self.range, origin));
        widen(&mut self.recorded, sample);
        match self.clips.entry(index).or_insert_with(new).take(sample) {
            Some(sample) => {
                widen(&mut self.taken, &sample);
                node.add(&sample, selection);
            }
            None => node.window.drop_unfinished(),
        }
    }

    /// The nodes, and a warning for each way in which they cover another range than was asked for.
    /// Without a single sample it fails with `if_empty`.
    pub fn finish(
        mut self,
        selection: &Selection,
        if_empty: &str,
    ) -> anyhow::Result<(Vec<NodeSums>, Vec<String>)> {
        let (Some(origin), Some(recorded)) = (self.origin, self.recorded) else {
            bail!("{if_empty}");
        };
        for (index, clip) in &mut self.clips {
            if let Some((sample, node)) = clip.stand_in().zip(self.nodes.get_mut(index)) {
                widen(&mut self.taken, &sample);
                node.add(&sample, selection);
            }
        }
        let Bounds { from, to } = Bounds::of(self.range, origin);
        let asked = [("from", from), ("to", to)].map(|(end, at)| Some((end, timestamp(at?))));
        let asked = Vec::from_iter(
            asked
                .iter()
                .flatten()
                .map(|(end, at)| format!("{end} {at}")),
        );
        let asked = asked.join(" ");
        ensure!(
            from.zip(to).is_none_or(|(from, to)| from < to),
            "the range {asked} does not end after it starts"
        );
        let Some(taken) = self.taken else {
            let is_gap = from > Some(recorded.start) && to.is_some_and(|to| to < recorded.end);
            let place = if is_gap { "in a gap of" } else { "outside" };
            bail!(
                "the range {asked} is {place} the recording, which has {}",
                said(recorded)
            );
        };

        let mut warnings = Vec::new();
        if from.is_some_and(|from| from + LEEWAY < recorded.start)
            || to.is_some_and(|to| to > recorded.end + LEEWAY)
        {
            warnings.push(format!(
                "the range {asked} reaches beyond the recording, which has {}",
                said(recorded)
            ));
        }
        if self.clips.values().any(|clip| clip.has_snapped) {
            warnings.push(format!(
                "the range {asked} cuts through merged samples, so it snaps to the {}",
                said(taken)
            ));
        }
        let is_offset = |when| matches!(when, Some(When::AfterStart(_)));
        let lateness = origin.duration_since(recorded.start);
        if (is_offset(self.range.from) || is_offset(self.range.to))
            && lateness.unwrap_or(Duration::ZERO) > LEEWAY
        {
            warnings.push(format!(
                "the nodes start at different times, and the range counts from {}",
                timestamp(origin)
            ));
        }
        Ok((self.nodes.into_values().collect(), warnings))
    }
}

fn widen(interval: &mut Option<Interval>, sample: &Sample) {
    let new = sample.interval();
    *interval = Some(interval.map_or(new, |it| it.join(new)));
}

fn said(interval: Interval) -> String {
    let (start, end) = (timestamp(interval.start), timestamp(interval.end));
    format!("{} from {start} to {end}", duration(interval.length()))
}
