//! Keeps a bounded [`Excerpt`] of a window.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::directory::{Directory, Renamed};
use super::fold::Delta;
use crate::model::action::is_kubelets;
use crate::model::container::ContainerId;
use crate::model::excerpt::{
    Excerpt, GroupHistory, LimitChange, RowExcerpt, RowSecond, SampleNumber, Second, ThreadCounts,
};
use crate::model::identity::Limit;
use crate::model::sample::Sample;
use crate::model::scheduling::{Group, Threads};

/// Seconds are dropped in blocks of this many, so that those that stay follow one another.
const BLOCK: SampleNumber = 10;
const MAX_BLOCKS: usize = 60;
/// About 8 MiB. The latest block and one other are kept even if they hold more.
const MAX_ROW_SECONDS: usize = 40_000;

#[derive(Default)]
pub struct ExcerptKeeper {
    excerpt: Arc<Excerpt>,
    samples: SampleNumber,
    blocks: BTreeMap<SampleNumber, Block>,
    /// The rows that their present limit throttled in merged samples, of which no second is kept.
    throttled_unseen: BTreeSet<ContainerId>,
}

#[derive(Default)]
struct Block {
    waited: Duration,
    row_seconds: usize,
}

impl ExcerptKeeper {
    /// With the waits that the latest sample left `unfinished`, which would otherwise pass for sleep.
    pub fn excerpt(&self, unfinished: &[Delta]) -> Arc<Excerpt> {
        let mut excerpt = self.excerpt.clone();
        for delta in unfinished {
            let row = Arc::make_mut(&mut excerpt).rows.get_mut(&delta.id);
            if let Some(last) = row.and_then(|row| row.seconds.last_mut()) {
                last.waited += delta.waited;
            }
        }
        excerpt
    }

    pub fn add(&mut self, sample: &Sample, deltas: &[Delta], directory: &Directory) {
        let (excerpt, number) = (Arc::make_mut(&mut self.excerpt), self.samples);
        self.samples += 1;
        let scheduling = sample.scheduling.as_deref();
        let second = Second {
            number,
            ended_at: sample.ended_at,
            duration: sample.duration,
            slices: sample.slices,
            idle: scheduling.map_or(Vec::new(), |it| it.idle.clone()),
        };
        for group in scheduling.iter().flat_map(|it| &it.groups) {
            follow_group(&mut excerpt.groups, group, number);
        }

        for delta in deltas {
            let row = excerpt.rows.entry(delta.id).or_default();
            let limit = &directory.get(delta.id).limit;
            let was_throttled = row.limit != *limit && self.throttled_unseen.remove(&delta.id);
            let has_changed = follow_limit(row, limit, &second, was_throttled);
            if sample.merged.is_some() && !has_changed && !delta.throttled_wall.is_zero() {
                self.throttled_unseen.insert(delta.id);
            }
        }
        // The model replays seconds slice by slice, and a merged sample has neither.
        if sample.merged.is_some() {
            return;
        }

        let mut threads = threads_by_container(sample, directory);
        let mut rounds = BTreeMap::<_, (Duration, u32)>::new();
        for group in sample.detail.iter().flat_map(|it| &it.threads).flatten() {
            let busiest = rounds
                .entry(directory.container_of(group.cgroup))
                .or_default();
            *busiest = (*busiest).max((group.cpu, group.sleeps));
        }
        let block = self.blocks.entry(number / BLOCK).or_default();
        for delta in deltas {
            let row = excerpt.rows.entry(delta.id).or_default();
            let threads = threads.remove(&delta.id);
            let counted = threads.as_ref().filter(|it| it.active > 0);
            row.seconds.push(RowSecond {
                number,
                cpu: delta.cpu,
                cpu_slices: (*delta.cpu_slices).into(),
                waited: delta.waited,
                throttled_wall: delta.throttled_wall,
                rounds: rounds.remove(&delta.id),
                threads: counted.map(|it| ThreadCounts {
                    active: it.active,
                    saturated: it.saturated,
                    sleeps: it.sleeps,
                }),
            });
            row.threads = threads.or(row.threads.take());
            block.waited += delta.waited.total();
            block.row_seconds += 1;
        }
        excerpt.seconds.push(second);
        self.drop_calmest_blocks();
    }

    pub fn rename(&mut self, Renamed { from, to }: Renamed) {
        let rows = &mut Arc::make_mut(&mut self.excerpt).rows;
        let Some(mut renamed) = rows.remove(&from) else {
            return;
        };
        if let Some(former_run) = rows.remove(&to) {
            renamed.seconds.extend(former_run.seconds);
            renamed.seconds.sort_by_key(|second| second.number);
            renamed.seconds.dedup_by_key(|second| second.number);
        }
        rows.insert(to, renamed);
    }

    fn drop_calmest_blocks(&mut self) {
        loop {
            let row_seconds: usize = self.blocks.values().map(|it| it.row_seconds).sum();
            let is_full = self.blocks.len() > MAX_BLOCKS || row_seconds > MAX_ROW_SECONDS;
            let earlier = self.blocks.iter().take(self.blocks.len().saturating_sub(1));
            let calmest = earlier.min_by_key(|(_, block)| block.waited);
            let Some((&dropped, _)) = calmest.filter(|_| is_full && self.blocks.len() > 2) else {
                return;
            };
            self.blocks.remove(&dropped);
            let excerpt = Arc::make_mut(&mut self.excerpt);
            excerpt.seconds.retain(|it| it.number / BLOCK != dropped);
            excerpt.rows.retain(|id, row| {
                row.seconds.retain(|it| it.number / BLOCK != dropped);
                !row.seconds.is_empty() || self.throttled_unseen.contains(id)
            });
        }
    }
}

fn follow_group(groups: &mut BTreeMap<String, GroupHistory>, group: &Group, now: SampleNumber) {
    let counters = (group.periods, group.throttled_periods);
    let from_now = |since| GroupHistory {
        settings: group.settings,
        has_children: group.has_children,
        since,
        first_counters: counters,
        last_counters: counters,
    };
    match groups.get_mut(&group.path) {
        // Counters fall when a cgroup is made anew under the same path.
        Some(known) if known.settings == group.settings && known.last_counters <= counters => {
            known.has_children = group.has_children;
            known.last_counters = counters;
        }
        // The kubelet changes the weights of its classes whenever a pod comes or goes.
        Some(known) if is_slight_change(known, group) && known.last_counters <= counters => {
            known.settings = group.settings;
            known.last_counters = counters;
        }
        Some(known) => *known = from_now(now + 1),
        None => drop(groups.insert(group.path.clone(), from_now(0))),
    }
}

fn is_slight_change(known: &GroupHistory, group: &Group) -> bool {
    let mut settings = known.settings;
    let former_weight = std::mem::replace(&mut settings.weight, group.settings.weight);
    let is_slight = former_weight.abs_diff(settings.weight) < former_weight / 4;
    settings == group.settings && (is_slight || is_class_of_pods(&group.path))
}

fn is_class_of_pods(path: &str) -> bool {
    let path = path.trim_end_matches(".slice");
    is_kubelets(path) && (path.ends_with("burstable") || path.ends_with("besteffort"))
}

/// Returns whether a limit that the row had run under has changed.
fn follow_limit(
    row: &mut RowExcerpt,
    limit: &Option<Limit>,
    now: &Second,
    was_throttled_unseen: bool,
) -> bool {
    if row.limit == *limit {
        return false;
    }
    let former = std::mem::replace(&mut row.limit, limit.clone());
    if row.seconds.is_empty() && !was_throttled_unseen {
        return false;
    }
    let earlier = row.limit_change.take();
    let since = earlier.as_ref().map_or(0, |change| change.since);
    let throttled = |it: &RowSecond| it.number >= since && !it.throttled_wall.is_zero();
    let former = former.filter(|_| was_throttled_unseen || row.seconds.iter().any(throttled));
    row.limit_change = Some(LimitChange {
        since: now.number + 1,
        seen_at: now.ended_at,
        throttled_by: former.or(earlier.and_then(|change| change.throttled_by)),
    });
    true
}

fn threads_by_container(sample: &Sample, directory: &Directory) -> BTreeMap<ContainerId, Threads> {
    let mut containers = BTreeMap::<_, Threads>::new();
    for (cgroup, threads) in sample.scheduling.iter().flat_map(|it| &it.threads) {
        let sum = containers.entry(directory.container_of(*cgroup));
        sum.and_modify(|sum| {
            sum.active = sum.active.saturating_add(threads.active);
            sum.saturated = sum.saturated.saturating_add(threads.saturated);
            sum.sleeps = sum.sleeps.saturating_add(threads.sleeps);
            sum.sleeps_ever = sum.sleeps_ever.saturating_add(threads.sleeps_ever);
            sum.allowed.extend(&threads.allowed);
        })
        .or_insert_with(|| threads.clone());
    }
    containers
}
