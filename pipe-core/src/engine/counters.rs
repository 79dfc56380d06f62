//! The totals that `serve` exports. They never fall, and their memory follows the live containers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::churn::Churn;
use super::directory::{Directory, OTHER, Renamed};
use super::fold::{Delta, add_wakeups, all_slices, fold};
use super::ranking::Names;
use super::series::{Scraped, Series};
use crate::model::cause::ByCause;
use crate::model::container::ContainerId;
use crate::model::metrics::{CulpritName, LINGER, Metrics};
use crate::model::node::{HookMode, Node};
use crate::model::sample::{Loss, NodeCpu, Sample};

/// Finished containers kept for scraping. Past it, a storm of short-lived cgroups would cost the
/// agent memory and Prometheus series without bound.
const MAX_FINISHED: usize = 256;

pub struct Counters {
    node: Node,
    directory: Directory,
    series: FxHashMap<ContainerId, Series>,
    culprit_names: FxHashSet<Arc<CulpritName>>,
    churn: Churn,
    is_removed: Box<dyn Fn(&str) -> bool + Send>,
    counts_wakeups: bool,
    node_cpu: NodeCpu,
    node_waited: ByCause,
    losses: BTreeMap<Loss, u64>,
}

impl Counters {
    pub fn new(node: Node) -> Self {
        let mut counters = Self {
            node,
            directory: Directory::default(),
            series: FxHashMap::default(),
            culprit_names: FxHashSet::default(),
            churn: Churn::default(),
            is_removed: Box::new(|_| true),
            counts_wakeups: false,
            node_cpu: NodeCpu::default(),
            node_waited: ByCause::default(),
            // From zero, or `increase()` would miss the first loss.
            losses: Loss::ALL.into_iter().map(|loss| (loss, 0)).collect(),
        };
        counters.series(OTHER);
        counters
    }

    pub fn set_hooks(&mut self, hooks: HookMode) {
        self.node.hooks = hooks;
    }

    /// Samples tell only of cgroups whose threads run, which those of a parent seldom do. This says
    /// whether the cgroup at a path has been removed. Without it, only the root is known to last.
    pub fn with_removal_check(mut self, check: impl Fn(&str) -> bool + Send + 'static) -> Self {
        self.is_removed = Box::new(check);
        self
    }

    /// Without this, the wake-ups that are measured while somebody profiles leave the totals alone.
    pub fn with_wakeups(mut self, counts_wakeups: bool) -> Self {
        self.counts_wakeups = counts_wakeups;
        self
    }

    pub fn add(&mut self, sample: &Sample) {
        self.node_cpu.busy += sample.node_cpu.busy;
        self.node_cpu.idle += sample.node_cpu.idle;
        self.node_cpu.steal += sample.node_cpu.steal;
        for &(loss, count) in &sample.losses {
            *self.losses.entry(loss).or_default() += count;
        }
        for renamed in self.directory.update(sample) {
            self.rename(renamed);
        }

        let mut deltas = fold(&sample.activity, &self.directory);
        if self.counts_wakeups {
            add_wakeups(&mut deltas, sample, &self.directory);
        }
        // Churn shows in how many are new, so all are entered before any is named as a culprit.
        deltas.iter().for_each(|delta| _ = self.series(delta.id));
        let names = self.charge_culprits(&deltas);
        let mut by_name = names.summing();
        for delta in &deltas {
            self.node_waited += delta.waited;
            let blame = by_name(&delta.culprits);
            self.series(delta.id).add(delta, blame, sample.duration);
        }
        for &(cgroup, time) in sample.interrupted.iter().flatten() {
            self.series(self.directory.container_of(cgroup))
                .add_interrupted(time);
        }
        let active = FxHashMap::from_iter(deltas.iter().map(|it| (it.id, &it.cpu_slices[..])));
        for (&id, series) in &mut self.series {
            let used = match active.get(&id) {
                Some(&used) => used,
                None => {
                    series.rest(sample.duration);
                    &[]
                }
            };
            let slices = (self.directory.is_live(id)).then(|| all_slices(used, sample.slices));
            series.describe(self.directory.get(id));
            let was_live = series.finished_for.is_none();
            series.pass(sample.duration, slices);
            if was_live && series.finished_for.is_some() {
                self.churn.end(id);
            }
        }
        self.churn.pass(sample.duration);
        self.roll_up();
        self.retire();
    }

    /// The totals as of the latest sample.
    pub fn scrape(&mut self) -> Metrics {
        let published = (self.series.iter_mut())
            .filter(|(_, series)| series.is_published() && !series.has_finished_for(LINGER))
            .filter(|(id, series)| !is_on_probation(&self.churn, **id, series));
        let mut containers: Vec<_> = published.map(|(&id, one)| (id, one.scrape())).collect();
        containers.sort_unstable_by_key(|&(id, _)| id);
        Metrics {
            node: self.node.clone(),
            node_cpu: self.node_cpu,
            node_waited: self.node_waited,
            losses: self.losses.clone(),
            agent_errors: BTreeMap::new(),
            containers: containers.into_iter().map(|(_, totals)| totals).collect(),
        }
    }

    fn series(&mut self, id: ContainerId) -> &mut Series {
        self.series.entry(id).or_insert_with(|| {
            let container = self.directory.get(id);
            if id != OTHER && container.pod().is_none() {
                self.churn.begin(id);
            }
            Series::new(container.clone())
        })
    }

    /// What was held back goes under the name. What was published stays where it is, and finishes.
    fn rename(&mut self, Renamed { from, to }: Renamed) {
        let was_held_back = self
            .series
            .get(&from)
            .is_some_and(|one| !one.is_published());
        if was_held_back && let Some(held) = self.series.remove(&from) {
            match self.series.get_mut(&to) {
                Some(former_run) => former_run.absorb(held),
                None => {
                    let named = self.series.entry(to).or_insert(held);
                    named.describe(self.directory.get(to));
                }
            }
        }
    }

    /// Returns the names of those that have one to go by. One on probation goes by an ancestor's.
    fn charge_culprits(&mut self, victims: &[Delta]) -> Names {
        let mut caused = FxHashMap::<_, Duration>::default();
        for &(id, held) in victims.iter().flat_map(|it| &it.culprits) {
            *caused.entry(id).or_default() += held;
        }
        (caused.iter()).for_each(|(&id, &held)| self.series(id).causing += held);
        let name = |id| {
            let culprit = &self.series[&id];
            match culprit.as_culprit.is_none() && is_on_probation(&self.churn, id, culprit) {
                true => Some((id, self.stand_in(id)?)),
                false => Some((id, self.culprit_name(id)?)),
            }
        };
        Names::new(caused.into_keys().filter_map(name))
    }

    fn culprit_name(&mut self, id: ContainerId) -> Option<Arc<CulpritName>> {
        let culprit = self.series.get_mut(&id)?;
        if culprit.as_culprit.is_none() && id != OTHER && culprit.is_published() {
            let name = Arc::new(CulpritName::of(culprit.container()));
            self.culprit_names.insert(name.clone());
            culprit.as_culprit = self.culprit_names.get(&name).cloned();
        }
        culprit.as_culprit.clone()
    }

    /// The name of the nearest ancestor under which short-lived cgroups count, once that is shown.
    fn stand_in(&mut self, id: ContainerId) -> Option<Arc<CulpritName>> {
        let heir = ancestors(&self.directory.get(id).cgroup)
            .filter_map(|path| self.directory.id_at(path))
            .find(|&id| self.churn.is_heir(id))?;
        let is_shown = !is_on_probation(&self.churn, heir, self.series.get(&heir)?);
        is_shown.then(|| self.culprit_name(heir))?
    }

    /// Adds each cgroup that was removed while on probation to its nearest ancestor that is left.
    /// That one may be on probation too, and pass it on in turn.
    fn roll_up(&mut self) {
        let removed = self.series.extract_if(|&id, series| {
            series.finished_for.is_some()
                && is_on_probation(&self.churn, id, series)
                && series.container().cgroup != "/"
                && (self.is_removed)(&series.container().cgroup)
        });
        for (_, unseen) in Vec::from_iter(removed) {
            let path = &unseen.container().cgroup;
            let lasting = ancestors(path).find(|path| !(self.is_removed)(path));
            let id = self.directory.enter_path(lasting.unwrap_or("/"));
            let is_live = self.directory.is_live(id);
            let heir = self.series(id);
            heir.finished_for = (!is_live).then_some(Duration::ZERO);
            heir.absorb(unseen);
            self.churn.inherit(id);
        }
    }

    fn retire(&mut self) {
        // A series that was seen is kept out of sight for as long again. If its container came back
        // from zero before every scraper had missed it, its counters would seem to fall.
        let has_expired = |_: &_, series: &mut Series| match series.scraped {
            Scraped::Never => series.has_finished_for(LINGER),
            _ => series.has_finished_for(LINGER * 2),
        };
        let mut left: Vec<_> = (self.series.extract_if(has_expired))
            .map(|(_, series)| series)
            .collect();

        // One whose last figures await a scrape cannot leave early: they would be lost, and summing
        // it in `other` would count the rest twice. Only what was live at the last scrape is such.
        let mut may_leave: Vec<_> = (self.series.iter())
            .filter(|(_, series)| series.scraped != Scraped::InPart)
            .filter_map(|(&id, series)| {
                let is_pod = series.container().pod().is_some();
                let is_shown = !series.has_finished_for(LINGER);
                Some((is_shown, is_pod, Reverse(series.finished_for?), id))
            })
            .collect();
        may_leave.sort_unstable();
        let excess = may_leave.len().saturating_sub(MAX_FINISHED);
        left.extend((may_leave[..excess].iter()).filter_map(|(.., id)| self.series.remove(id)));
        for unseen in left.into_iter().filter(|it| it.scraped == Scraped::Never) {
            self.series(OTHER).absorb(unseen);
        }

        self.churn.retain(|id| self.series.contains_key(&id));
        (self.directory).forget_finished(|id| self.series.contains_key(&id));
        (self.culprit_names).retain(|name| Arc::strong_count(name) > 1);
    }

    /// How many things it remembers.
    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.series.len() + self.culprit_names.len() + self.directory.size() + self.churn.size()
    }
}

/// Whether churn keeps a series out of scrapes. It is too late for that once one has seen it.
fn is_on_probation(churn: &Churn, id: ContainerId, series: &Series) -> bool {
    series.scraped == Scraped::Never && churn.holds_back(id, series.finished_for.is_some())
}

/// The paths above a cgroup's, the nearest first.
fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let ends = path.rmatch_indices('/').map(|(at, _)| at.max(1));
    ends.filter(|&end| end < path.len()).map(|end| &path[..end])
}
