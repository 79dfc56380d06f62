//! The totals that `serve` exports. They never fall, and their memory follows the live containers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::directory::{Directory, OTHER, Renamed};
use super::fold::{Delta, all_slices, fold};
use super::ranking::Blame;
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

        let deltas = fold(&sample.activity, &self.directory);
        for delta in &deltas {
            self.node_waited += delta.waited;
            let blame = self.blame(delta);
            self.series(delta.id).add(delta, blame, sample.duration);
        }
        for &(cgroup, time) in sample.interrupted.iter().flatten() {
            self.series(self.directory.container_of(cgroup))
                .add_interrupted(time);
        }
        for (&id, series) in &mut self.series {
            let used = match deltas.binary_search_by_key(&id, |delta| delta.id) {
                Ok(at) => &deltas[at].cpu_slices[..],
                Err(_) => {
                    series.rest(sample.duration);
                    &[]
                }
            };
            let slices = (self.directory.is_live(id)).then(|| all_slices(used, sample.slices));
            series.describe(self.directory.get(id));
            series.pass(sample.duration, slices);
        }
        self.retire();
    }

    /// The totals as of the latest sample.
    pub fn scrape(&mut self) -> Metrics {
        let published = (self.series.iter_mut())
            .filter(|(_, series)| series.is_published() && !series.has_finished_for(LINGER));
        let mut containers: Vec<_> = published.map(|(&id, one)| (id, one.scrape())).collect();
        containers.sort_unstable_by_key(|&(id, _)| id);
        Metrics {
            node: self.node.clone(),
            node_cpu: self.node_cpu,
            node_waited: self.node_waited,
            losses: self.losses.clone(),
            containers: containers.into_iter().map(|(_, totals)| totals).collect(),
        }
    }

    fn series(&mut self, id: ContainerId) -> &mut Series {
        let new = || Series::new(self.directory.get(id).clone());
        self.series.entry(id).or_insert_with(new)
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

    /// Charges a victim's culprits, and lists those that have a name to go by.
    fn blame(&mut self, victim: &Delta) -> Vec<Blame> {
        let mut blame = Vec::with_capacity(victim.culprits.len());
        for &(id, held) in &victim.culprits {
            let new = || Series::new(self.directory.get(id).clone());
            let culprit = self.series.entry(id).or_insert_with(new);
            culprit.causing += held;
            if culprit.as_culprit.is_none() && id != OTHER && culprit.is_published() {
                let name = Arc::new(CulpritName::of(culprit.container()));
                self.culprit_names.insert(name.clone());
                culprit.as_culprit = self.culprit_names.get(&name).cloned();
            }
            blame.extend(culprit.as_culprit.clone().map(|name| (name, held)));
        }
        blame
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

        (self.directory).forget_finished(|id| self.series.contains_key(&id));
        (self.culprit_names).retain(|name| Arc::strong_count(name) > 1);
    }

    /// How many things it remembers.
    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.series.len() + self.culprit_names.len() + self.directory.size()
    }
}
