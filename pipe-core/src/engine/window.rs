//! Sums the samples of one node for a report. Memory follows the containers, not the time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::directory::Directory;
use super::excerpt::ExcerptKeeper;
use super::fold::{all_slices, fold};
use super::tally::Tally;
use crate::model::container::ContainerId;
use crate::model::identity::CgroupId;
use crate::model::node::Node;
use crate::model::sample::{Activity, LongWait, Loss, Sample};
use crate::model::snapshot::{Culprit, Row, Snapshot};

/// A spike is judged over this long, so that a long calm window does not average it away.
const STRETCH: Duration = Duration::from_secs(10);

pub struct Window {
    node: Node,
    what_if: Vec<f64>,
    directory: Directory,
    tallies: FxHashMap<ContainerId, Tally>,
    started_at: Option<SystemTime>,
    ended_at: SystemTime,
    duration: Duration,
    stretch: Duration,
    losses: BTreeMap<Loss, u64>,
    unfinished: Vec<Activity>,
    excerpt: ExcerptKeeper,
    /// False until a sample tells of interrupts, as those of an older agent do not.
    knows_interrupts: bool,
}

impl Window {
    /// `what_if` lists limits, in cores, to predict the throttling of.
    pub fn new(node: Node, what_if: &[f64]) -> Self {
        Self {
            node,
            what_if: what_if.to_vec(),
            directory: Directory::default(),
            tallies: FxHashMap::default(),
            started_at: None,
            ended_at: SystemTime::UNIX_EPOCH,
            duration: Duration::ZERO,
            stretch: Duration::ZERO,
            losses: BTreeMap::new(),
            unfinished: Vec::new(),
            excerpt: ExcerptKeeper::default(),
            knows_interrupts: false,
        }
    }

    pub fn add(&mut self, sample: &Sample) {
        self.follow_names(sample);
        self.started_at = (self.started_at).or(sample.ended_at.checked_sub(sample.duration));
        self.ended_at = sample.ended_at;
        self.duration += sample.duration;
        for &(loss, count) in &sample.losses {
            let sum = self.losses.entry(loss).or_default();
            *sum = sum.saturating_add(count);
        }
        self.unfinished = sample.unfinished_waits.iter().map(as_ended).collect();

        let deltas = fold(&sample.activity, &self.directory);
        for delta in &deltas {
            let new = || Tally::new(&self.what_if);
            self.tallies
                .entry(delta.id)
                .or_insert_with(new)
                .add(delta, sample.duration);
        }
        self.excerpt.add(sample, &deltas, &self.directory);
        self.knows_interrupts |= sample.interrupted.is_some();
        for &(cgroup, time) in sample.interrupted.iter().flatten() {
            if let Some(tally) = self.tallies.get_mut(&self.directory.container_of(cgroup)) {
                tally.interrupted += time;
            }
        }
        for &(cgroup, _) in &sample.described {
            let id = self.directory.container_of(cgroup);
            let new = || Tally::new(&self.what_if);
            self.tallies.entry(id).or_insert_with(new);
        }

        self.stretch += sample.duration;
        // Samples are a hair over or under a second long.
        let stretch_ends = self.stretch + Duration::from_millis(500) >= STRETCH;
        for (&id, tally) in &mut self.tallies {
            if self.directory.is_live(id) {
                let at = deltas.binary_search_by_key(&id, |delta| delta.id);
                let used = at.map_or(&[][..], |at| &deltas[at].cpu_slices);
                tally.pass(sample.duration, all_slices(used, sample.slices));
            }
            if stretch_ends {
                tally.end_stretch(sample.ended_at, self.stretch);
            }
        }
        if stretch_ends {
            self.stretch = Duration::ZERO;
        }
    }

    /// The figures so far, with the waits that the latest sample left unfinished.
    pub fn snapshot(&self) -> Snapshot {
        let mut tallies: BTreeMap<_, _> = (self.tallies.iter())
            .map(|(&id, tally)| (id, tally.clone()))
            .collect();
        let new = || Tally::new(&self.what_if);
        let unfinished = fold(&self.unfinished, &self.directory);
        for delta in &unfinished {
            tallies
                .entry(delta.id)
                .or_insert_with(new)
                .add(delta, Duration::ZERO);
        }

        let mut caused = FxHashMap::<_, Duration>::default();
        for (&culprit, &held) in tallies.values().flat_map(|tally| &tally.culprits) {
            *caused.entry(culprit).or_default() += held;
        }
        for &culprit in caused.keys() {
            tallies.entry(culprit).or_insert_with(new);
        }

        let rows = tallies
            .into_iter()
            .filter(|(id, tally)| tally.was_active() || caused.contains_key(id))
            .map(|(id, tally)| {
                let culprits = self.ranked(&tally.culprits);
                let container = self.directory.get(id).clone();
                let caused = caused.get(&id).copied().unwrap_or_default();
                let row = tally.into_row(id, container, culprits, caused, self.ended_at);
                Row {
                    interrupted: row.interrupted.filter(|_| self.knows_interrupts),
                    ..row
                }
            });
        Snapshot {
            node: self.node.clone(),
            started_at: self.started_at.unwrap_or(self.ended_at),
            duration: self.duration,
            losses: self.losses.clone(),
            rows: rows.collect(),
            excerpt: self.excerpt.excerpt(&unfinished),
        }
    }

    /// Nothing has been printed yet, so however late a name comes, it covers the whole window.
    fn follow_names(&mut self, sample: &Sample) {
        for renamed in self.directory.update(sample) {
            self.excerpt.rename(renamed);
            let Some(tally) = self.tallies.remove(&renamed.from) else {
                continue;
            };
            let new = || Tally::new(&self.what_if);
            let target = self.tallies.entry(renamed.to).or_insert_with(new);
            target.merge(tally);
            for (&id, tally) in &mut self.tallies {
                tally.rename_culprit(renamed, id);
            }
        }
    }

    fn ranked(&self, culprits: &FxHashMap<ContainerId, Duration>) -> Vec<Culprit> {
        let mut ranked: Vec<_> = (culprits.iter())
            .map(|(&id, &held)| Culprit {
                id,
                container: self.directory.get(id).clone(),
                held,
            })
            .collect();
        ranked.sort_by_key(|culprit| (Reverse(culprit.held), culprit.id));
        ranked
    }
}

/// An unfinished wait as if it ended now. Time spent on other CPUs' queues is shared out like the
/// time that is known.
fn as_ended(wait: &LongWait) -> Activity {
    let mut activity = Activity::none(wait.cgroup);
    activity.waits.record(wait.duration);
    let known = wait.waited.total();
    if known.is_zero() {
        activity.waited.holders = vec![(CgroupId::OTHER, wait.duration)];
        return activity;
    }
    let scale = |part: Duration| wait.duration.mul_f64(part.div_duration_f64(known));
    activity.waited.throttle = scale(wait.waited.throttle);
    activity.waited.wakeup = scale(wait.waited.wakeup);
    activity.waited.holders = (wait.waited.holders.iter())
        .map(|&(holder, held)| (holder, scale(held)))
        .collect();
    activity
}
