//! Sums the samples of one node for a report. Memory follows the containers, not the time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::directory::{Directory, OTHER};
use super::excerpt::ExcerptKeeper;
use super::fold::{Delta, add_wakeups, all_slices, fold};
use super::incidents::Moment;
use super::tally::{STRETCH, Tally};
use super::threads::ThreadKeeper;
use crate::model::container::ContainerId;
use crate::model::identity::CgroupId;
use crate::model::node::Node;
use crate::model::range::Interval;
use crate::model::sample::{Activity, LongWait, Loss, Merged, Sample};
use crate::model::snapshot::{Culprit, Row, Snapshot};

/// How many pairs of victim and culprit are kept, which is all that 1,024 containers can have, and
/// how many culprits a victim keeps at least.
const MOST_PAIRS: usize = 1 << 20;
const FEWEST_CULPRITS: usize = 128;

/// How many culprits a row lists.
const CULPRITS_PER_ROW: usize = 64;

pub struct Window {
    node: Node,
    what_if: Vec<f64>,
    directory: Directory,
    tallies: FxHashMap<ContainerId, Tally>,
    /// The waiting that each container inflicted on others.
    caused: FxHashMap<ContainerId, Duration>,
    keeps_every_culprit: bool,
    started_at: Option<SystemTime>,
    ended_at: SystemTime,
    duration: Duration,
    stretch: Duration,
    losses: BTreeMap<Loss, u64>,
    unfinished: Vec<Activity>,
    excerpt: ExcerptKeeper,
    threads: ThreadKeeper,
    /// False until a sample tells of interrupts, as those of an older agent do not.
    knows_interrupts: bool,
    /// Set where incidents are looked for.
    stall_budget: Option<Duration>,
    merged: Vec<Interval>,
    /// Whether `other` also stands for culprits that merged samples had no room for.
    has_unlisted: bool,
}

impl Window {
    /// `what_if` lists limits, in cores, to predict the throttling of.
    pub fn new(node: Node, what_if: &[f64]) -> Self {
        Self {
            node,
            what_if: what_if.to_vec(),
            directory: Directory::default(),
            tallies: FxHashMap::default(),
            caused: FxHashMap::default(),
            keeps_every_culprit: false,
            started_at: None,
            ended_at: SystemTime::UNIX_EPOCH,
            duration: Duration::ZERO,
            stretch: Duration::ZERO,
            losses: BTreeMap::new(),
            unfinished: Vec::new(),
            excerpt: ExcerptKeeper::default(),
            threads: ThreadKeeper::default(),
            knows_interrupts: false,
            stall_budget: None,
            merged: Vec::new(),
            has_unlisted: false,
        }
    }

    /// Makes [`Self::culprits`] complete and exact, at 16 bytes for each pair of victim and culprit.
    pub fn keep_every_culprit(&mut self) {
        self.keeps_every_culprit = true;
    }

    pub fn find_incidents(&mut self, stall_budget: Duration) {
        self.stall_budget = Some(stall_budget);
    }

    /// For a window that ends before its recording does. The waits that it leaves unfinished count
    /// where they end, and so must not count here too.
    pub fn drop_unfinished(&mut self) {
        self.unfinished.clear();
    }

    pub fn add(&mut self, sample: &Sample) {
        self.follow_names(sample);
        if let Some(merged) = &sample.merged {
            self.begin_merged(sample.interval(), merged);
        }
        self.started_at = (self.started_at).or(sample.ended_at.checked_sub(sample.duration));
        self.ended_at = sample.ended_at;
        self.duration += sample.duration;
        for &(loss, count) in &sample.losses {
            let sum = self.losses.entry(loss).or_default();
            *sum = sum.saturating_add(count);
        }
        self.unfinished = sample.unfinished_waits.iter().map(as_ended).collect();

        let mut deltas = fold(&sample.activity, &self.directory);
        add_wakeups(&mut deltas, sample, &self.directory);
        self.threads.add(sample, &self.directory);
        for delta in &deltas {
            let new = || Tally::new(&self.what_if);
            let tally = self.tallies.entry(delta.id).or_insert_with(new);
            tally.add(delta, moment(sample, delta), self.stall_budget);
        }
        self.excerpt.add(sample, &deltas, &self.directory);
        self.knows_interrupts |= sample.interrupted.is_some();
        for &(cgroup, time) in sample.interrupted.iter().flatten() {
            let tally = self.tallies.entry(self.directory.container_of(cgroup));
            tally
                .or_insert_with(|| Tally::new(&self.what_if))
                .interrupted += time;
        }
        add_caused(&mut self.caused, &deltas);
        for &(cgroup, held) in sample.merged.iter().flat_map(|it| &it.unlisted) {
            self.move_caused_from_other(self.directory.container_of(cgroup), held);
        }
        self.trim_culprits(&deltas);
        for &(cgroup, _) in &sample.described {
            let id = self.directory.container_of(cgroup);
            let new = || Tally::new(&self.what_if);
            self.tallies.entry(id).or_insert_with(new);
        }

        for (&id, tally) in &mut self.tallies {
            if self.directory.is_live(id) {
                let at = deltas.binary_search_by_key(&id, |delta| delta.id);
                let used = at.map_or(&[][..], |at| &deltas[at].cpu_slices);
                tally.pass(sample.duration, all_slices(used, sample.slices));
            }
        }
        self.stretch += sample.duration;
        // Samples are a hair over or under a second long.
        if self.stretch + Duration::from_millis(500) >= STRETCH || sample.merged.is_some() {
            self.end_stretch();
        }
    }

    fn end_stretch(&mut self) {
        let length = std::mem::take(&mut self.stretch);
        // One that a merged sample cuts short says nothing of what a container sustains.
        let length = length.max(STRETCH - Duration::from_millis(500));
        for tally in self.tallies.values_mut() {
            tally.end_stretch(self.ended_at, length);
        }
    }

    fn begin_merged(&mut self, during: Interval, merged: &Merged) {
        // A spike just before it must not be averaged with it.
        if !self.stretch.is_zero() {
            self.end_stretch();
        }
        self.has_unlisted |= !merged.unlisted.is_empty();
        match self.merged.last_mut().filter(|it| it.end == self.ended_at) {
            Some(previous) => previous.end = during.end,
            None => self.merged.push(during),
        }
    }

    fn move_caused_from_other(&mut self, culprit: ContainerId, held: Duration) {
        let other = self.caused.remove(&OTHER).unwrap_or_default();
        self.caused
            .extend((other > held).then(|| (OTHER, other - held)));
        *self.caused.entry(culprit).or_default() += held;
    }

    /// The figures so far, with the waits that the latest sample left unfinished.
    pub fn snapshot(&self) -> Snapshot {
        let unfinished = fold(&self.unfinished, &self.directory);
        let mut caused = self.caused.clone();
        add_caused(&mut caused, &unfinished);
        let ids = self.tallies.keys().chain(caused.keys()).copied();
        let ids = BTreeSet::from_iter(ids.chain(unfinished.iter().map(|delta| delta.id)));

        // A look-back ends with one live sample, which must not speak for all of it.
        let knows_wakeups = self.threads.coverage.wakeups > self.duration / 2;
        // Tallies are large, so only one is copied at a time.
        let rows = ids.into_iter().filter_map(|id| {
            let mut tally = self.tally_with(&unfinished, id);
            if !tally.was_active() && !caused.contains_key(&id) {
                return None;
            }
            let culprits = self.ranked(&tally);
            let name = |id| self.directory.get(id).clone();
            let incidents = std::mem::take(&mut tally.incidents).finish(self.interval(), name);
            let container = self.directory.get(id).clone();
            let caused = caused.get(&id).copied().unwrap_or_default();
            let row = tally.into_row(id, container, caused, self.ended_at);
            Some(Row {
                culprits: self.listed(&culprits, &row),
                interrupted: row.interrupted.filter(|_| self.knows_interrupts),
                wakeup_delays: row.wakeup_delays.filter(|_| knows_wakeups),
                threads: self.threads.threads_of(id),
                stacks: self.threads.stacks_of(id),
                incidents,
                ..row
            })
        });
        Snapshot {
            node: self.node.clone(),
            started_at: self.interval().start,
            duration: self.duration,
            losses: self.losses.clone(),
            rows: rows.collect(),
            excerpt: self.excerpt.excerpt(&unfinished),
            merged: self.merged.clone(),
            coverage: self.threads.coverage,
        }
    }

    /// Gives all the culprits that are kept of a row, most to blame first. It lists them only when
    /// asked, so that a report can write one row's and drop them.
    pub fn culprits(&self) -> impl Fn(ContainerId) -> Vec<Culprit> {
        let unfinished = fold(&self.unfinished, &self.directory);
        move |id| {
            let ranked = self.ranked(&self.tally_with(&unfinished, id));
            ranked.iter().map(|it| self.named(it)).collect()
        }
    }

    fn interval(&self) -> Interval {
        let (start, end) = (self.started_at.unwrap_or(self.ended_at), self.ended_at);
        Interval { start, end }
    }

    /// Most to blame first. Many small culprits together must not pass for the main one.
    fn ranked(&self, tally: &Tally) -> Vec<(ContainerId, Duration)> {
        let mut ranked = tally.culprits.ranked();
        if self.has_unlisted {
            ranked.sort_by_key(|&(id, _)| id == OTHER);
        }
        ranked
    }

    /// A copy of a container's tally, as if its `unfinished` waits had ended.
    fn tally_with(&self, unfinished: &[Delta], id: ContainerId) -> Tally {
        let tally = self.tallies.get(&id).cloned();
        let mut tally = tally.unwrap_or_else(|| Tally::new(&self.what_if));
        if let Ok(at) = unfinished.binary_search_by_key(&id, |delta| delta.id) {
            let (start, end) = (self.ended_at, self.ended_at);
            let moment = Moment {
                during: Interval { start, end },
                is_merged: false,
                interrupted: Duration::ZERO,
                active_threads: 0,
            };
            tally.add(&unfinished[at], moment, self.stall_budget);
        }
        tally
    }

    fn trim_culprits(&mut self, victims: &[Delta]) {
        if self.keeps_every_culprit {
            return;
        }
        let most = (MOST_PAIRS / self.tallies.len().max(1)).max(FEWEST_CULPRITS);
        for victim in victims {
            (self.tallies.entry(victim.id)).and_modify(|tally| tally.culprits.trim(most));
        }
    }

    /// Nothing has been printed yet, so however late a name comes, it covers the whole window.
    fn follow_names(&mut self, sample: &Sample) {
        for renamed in self.directory.update(sample) {
            self.excerpt.rename(renamed);
            self.threads.rename(renamed);
            let Some(tally) = self.tallies.remove(&renamed.from) else {
                continue;
            };
            let new = || Tally::new(&self.what_if);
            let target = self.tallies.entry(renamed.to).or_insert_with(new);
            target.merge(tally);
            let mut caused: Duration = ([renamed.from, renamed.to].iter())
                .filter_map(|id| self.caused.remove(id))
                .sum();
            for (&id, tally) in &mut self.tallies {
                caused -= tally.rename_culprit(renamed, id);
            }
            self.caused
                .extend((!caused.is_zero()).then_some((renamed.to, caused)));
        }
    }

    /// The first of the `ranked` culprits, and the one behind the row's worst stretch.
    fn listed(&self, ranked: &[(ContainerId, Duration)], row: &Row) -> Vec<Culprit> {
        let (first, rest) = ranked.split_at(ranked.len().min(CULPRITS_PER_ROW));
        let of_stretch = row.worst_stretch.and_then(|stretch| stretch.top_culprit);
        let of_stretch = of_stretch.and_then(|(id, _)| rest.iter().find(|it| it.0 == id));
        (first.iter().chain(of_stretch))
            .map(|it| self.named(it))
            .collect()
    }

    fn named(&self, &(id, held): &(ContainerId, Duration)) -> Culprit {
        let container = self.directory.get(id).clone();
        Culprit {
            id,
            container,
            held,
        }
    }
}

fn moment(sample: &Sample, delta: &Delta) -> Moment {
    let cgroups = || delta.cgroups.iter().map(|it| it.cgroup);
    let threads = sample.scheduling.as_ref().map_or(&[][..], |it| &it.threads);
    let active = |cgroup| {
        let at = threads.binary_search_by_key(&cgroup, |it| it.0).ok()?;
        Some(threads[at].1.active)
    };
    Moment {
        during: sample.interval(),
        is_merged: sample.merged.is_some(),
        interrupted: cgroups().map(|it| sample.interrupted_of(it)).sum(),
        active_threads: cgroups().filter_map(active).fold(0, u32::saturating_add),
    }
}

fn add_caused(caused: &mut FxHashMap<ContainerId, Duration>, victims: &[Delta]) {
    for &(culprit, held) in victims.iter().flat_map(|victim| &victim.culprits) {
        *caused.entry(culprit).or_default() += held;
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
