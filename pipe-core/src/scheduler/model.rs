//! Builds the scene around one row, and fits it to what was measured.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::demand::{Bursts, infer, never_caught_up};
use super::observed::{Observed, Span, always_has_work};
use super::scene::{Demand, GroupIndex, Load, LoadIndex, Scene};
use super::simulate::{Play, simulate};
use crate::model::cause::Cause;
use crate::model::excerpt::{GroupHistory, Second, is_within, lineage};
use crate::model::scheduling::{Cpus, Settings};
use crate::model::snapshot::{Row, Snapshot};
use crate::model::weight::Weights;

/// The load of the row that a model is about.
pub const TARGET: LoadIndex = 0;

/// So many other rows get a load of their own. The rest are summed into steady ones.
const MAX_NEIGHBORS: usize = 7;
/// A short run is played several times over, for about this many seconds or this many jobs.
const PLAYED_SECONDS: f64 = 60.0;
const PLAYED_JOBS: f64 = 10_000.0;

#[derive(Clone, Copy)]
pub enum Purpose {
    /// To find a remedy: the row's worst half minute.
    Remedy,
    /// To say what a setting would do: up to two minutes from all over the run.
    WhatIf,
}

pub struct Model<'a> {
    pub node: &'a Snapshot,
    /// As it was during the run.
    pub scene: Scene,
    /// One for each of the first loads. The loads after those stand for the rest of the node.
    pub rows: Vec<Observed<'a>>,
    pub(super) baseline: Play,
}

impl<'a> Model<'a> {
    /// `None` if no second of the row is kept from after its settings last changed.
    pub fn of(row: &'a Row, node: &'a Snapshot, purpose: Purpose) -> Option<Self> {
        let seconds = seconds_for(row, node, purpose);
        let span = Span::of(row, seconds, &node.excerpt);
        let observe = |row| Observed::new(row, &span, &node.excerpt);
        let target = observe(row);
        let once = target.slices().map(|it| it.0.len()).sum::<usize>() as f64 * Observed::SLICE;
        if once == 0.0 || target.usage.runnable().is_zero() || row.container.is_other() {
            return None;
        }
        let others = node.rows.iter().filter(|it| it.id != row.id).map(observe);
        let (neighbors, rest) = closest(&target, others.collect(), node);
        let rows: Vec<_> = [target].into_iter().chain(neighbors).collect();

        let jobs = rows
            .iter()
            .map(|it| match infer(it, Bursts::as_seen(it), 1) {
                Demand::Constant { .. } => 0.0,
                Demand::Paced {
                    threads,
                    work,
                    sleep,
                } => f64::from(threads) * once / (work + sleep),
                Demand::Jobs { jobs, .. } => jobs.len() as f64,
            });
        let repeats = (PLAYED_SECONDS / once).min(PLAYED_JOBS / jobs.sum::<f64>());
        let repeats = repeats.round().max(1.0) as u32;
        let weights = Weights::of(&node.node);
        let mut scene = Scene::new(weights.default(), once * f64::from(repeats));
        for observed in &rows {
            let threads = node.threads_of(observed.row);
            let group = add_groups(&mut scene, observed.row, node);
            scene.loads.push(Load {
                group,
                cpus: node.cpus_of(observed.row),
                is_real_time: threads.is_some_and(|it| it.is_real_time),
                demand: infer(observed, Bursts::as_seen(observed), repeats),
            });
        }
        add_the_rest(&mut scene, &rest, node);
        for (load, observed) in rows.iter().enumerate() {
            fit_bursts(&mut scene, load, observed, repeats);
        }
        Some(Self {
            node,
            baseline: simulate(&scene),
            scene,
            rows,
        })
    }

    /// `None` where the group's settings were not recorded, and are assumed.
    pub fn history(&self, group: GroupIndex) -> Option<&'a GroupHistory> {
        self.node.excerpt.groups.get(&self.scene.groups[group].path)
    }

    pub fn always_has_work(&self, load: LoadIndex) -> bool {
        let observed = &self.rows[load];
        always_has_work(observed.row, &observed.usage, &self.node.excerpt)
    }

    /// Whether it computes without pause, rather than answer requests.
    pub fn is_batch(&self, load: LoadIndex) -> bool {
        let runs_for_long = self.rows[load].work_per_wake_up() >= 0.002;
        let is_constant = matches!(self.scene.loads[load].demand, Demand::Constant { .. });
        runs_for_long && is_constant && self.rows[load].row.container.is_one_load()
    }

    /// Whether the row never ran out of work, so that nothing tells how much more it wanted.
    pub fn hides_demand(&self, load: LoadIndex) -> bool {
        let observed = &self.rows[load];
        let is_held = observed.throttled() > 0.1 * observed.cpu();
        is_held && never_caught_up(observed)
    }
}

fn seconds_for<'a>(row: &Row, node: &'a Snapshot, purpose: Purpose) -> Vec<&'a Second> {
    let own = node.seconds_under_present_settings(row);
    let (Some(first), Some(last)) = (own.first(), own.last()) else {
        return Vec::new();
    };
    let seconds: Vec<_> = (node.excerpt.seconds.iter())
        .filter(|it| (first.number..=last.number).contains(&it.number) && it.slices > 0)
        .collect();
    match purpose {
        Purpose::Remedy => {
            let waited = |second: &&Second| {
                let at = own.binary_search_by_key(&second.number, |it| it.number);
                at.map_or(Duration::ZERO, |at| own[at].waited.total())
            };
            let stretches = seconds.windows(seconds.len().clamp(1, 30));
            let worst = stretches.max_by_key(|it| it.iter().map(waited).sum::<Duration>());
            worst.unwrap_or_default().to_vec()
        }
        Purpose::WhatIf => {
            let blocks = seconds
                .chunks(10)
                .step_by(seconds.len().div_ceil(120).max(1));
            blocks.flatten().copied().collect()
        }
    }
}

/// Splits the other rows into those that matter most to the target, and the rest.
fn closest<'a>(
    target: &Observed,
    mut others: Vec<Observed<'a>>,
    node: &Snapshot,
) -> (Vec<Observed<'a>>, Vec<Observed<'a>>) {
    let held = |victim: &Row, holder: &Row| {
        let culprit = victim
            .culprits
            .iter()
            .take(32)
            .find(|it| it.id == holder.id);
        culprit.map_or(Duration::ZERO, |it| it.held)
    };
    let has_quota = |path: &&str| {
        let is_limit = (target.row.container.limit.as_ref()).is_some_and(|it| it.set_on == *path);
        is_limit || (node.excerpt.groups.get(*path)).is_some_and(|it| it.settings.quota.is_some())
    };
    let shared_quota = lineage(&target.row.container.cgroup)
        .filter(has_quota)
        .last();
    let closeness = |other: &Observed| {
        let shares_quota =
            shared_quota.is_some_and(|it| is_within(&other.row.container.cgroup, it));
        let by_use = other.usage.cpu / if shares_quota { 1 } else { 10 };
        held(target.row, other.row) + held(other.row, target.row) + by_use
    };
    others.retain(|other| !other.usage.runnable().is_zero());
    others.sort_by_cached_key(|other| Reverse(closeness(other)));
    let noticeable = (target.usage.waited.total() / 50).min(target.usage.elapsed / 500);
    let matter = others.iter().take_while(|it| closeness(it) > noticeable);
    let rest = others.split_off(matter.count().min(MAX_NEIGHBORS));
    (others, rest)
}

/// Adds the groups down to a row's own, and returns that.
fn add_groups(scene: &mut Scene, row: &Row, node: &Snapshot) -> GroupIndex {
    let container = &row.container;
    let mut group = Scene::ROOT;
    let paths: Vec<_> = lineage(node.cgroup_that_runs(row)).collect();
    for path in paths.into_iter().rev() {
        group = scene.find(path).unwrap_or_else(|| {
            let recorded = node.excerpt.groups.get(path).map(|it| it.settings);
            let settings = recorded.unwrap_or_else(|| assumed(scene, path, row, node));
            scene.add_group(path, Some(group), settings)
        });
        if path == container.cgroup && container.pod().is_some() {
            let is_recorded = node.excerpt.groups.contains_key(path);
            let by_weight =
                Weights::of(&node.node).request_behind(scene.groups[group].settings.weight);
            let request = container.request_cores();
            scene.groups[group].request = request.or(is_recorded.then_some(by_weight));
        }
    }
    group
}

/// What a row's description tells of a group whose settings were not recorded.
fn assumed(scene: &Scene, path: &str, row: &Row, node: &Snapshot) -> Settings {
    let (container, mut settings) = (&row.container, scene.default_settings());
    if let Some(limit) = container.limit.as_ref().filter(|it| it.set_on == path) {
        (settings.quota, settings.period) = (Some(limit.quota), limit.period);
    }
    let is_container_or_pod = lineage(&container.cgroup).take(2).any(|it| it == path);
    if let Some(request) = container.request_cores().filter(|_| is_container_or_pod) {
        settings.weight = Weights::of(&node.node).for_request(request);
    }
    settings
}

/// Sums the rows that have no load of their own, under the nearest group that the scene has.
fn add_the_rest(scene: &mut Scene, rest: &[Observed], node: &Snapshot) {
    #[derive(Default)]
    struct Sum<'a> {
        threads: f64,
        cpus: Cpus,
        /// The weight and the runnable threads of each of the group's children.
        children: BTreeMap<&'a str, (u32, f64)>,
    }
    let mut sums = BTreeMap::<GroupIndex, Sum>::new();
    for observed in rest {
        let path = &observed.row.container.cgroup;
        let parent = lineage(path).find_map(|it| scene.find(it));
        let child = lineage(path)
            .take_while(|it| scene.find(it).is_none())
            .last();
        let child = child.unwrap_or(path);
        let weight = match node.excerpt.groups.get(child) {
            Some(recorded) => recorded.settings.weight,
            None => assumed(scene, child, observed.row, node).weight,
        };
        let wanted = observed.usage.cpu + observed.usage.waited[Cause::Neighbor];
        let threads = wanted.as_secs_f64() / observed.elapsed();
        let sum = sums.entry(parent.unwrap_or(Scene::ROOT)).or_default();
        sum.threads += threads;
        sum.children.entry(child).or_insert((weight, 0.0)).1 += threads;
        if threads > 0.01 {
            sum.cpus.extend(node.cpus_of(observed.row));
        }
    }
    for (
        parent,
        Sum {
            threads,
            mut cpus,
            children,
        },
    ) in sums
    {
        if threads < 0.05 {
            continue;
        }
        if cpus.is_empty() {
            cpus = node.cpus();
        }
        let weights = children.values();
        let weight: f64 = weights.map(|it| f64::from(it.0) * it.1.min(1.0)).sum();
        let settings = Settings {
            weight: weight.ceil() as u32,
            ..scene.default_settings()
        };
        let group = scene.add_group("", Some(parent), settings);
        scene.loads.push(Load {
            group,
            cpus,
            is_real_time: false,
            demand: Demand::Constant { threads },
        });
    }
}

/// A quota hides how bursty the work was, but burstier work is frozen for longer. This finds the
/// bursts that are frozen for as long as the row was.
fn fit_bursts(scene: &mut Scene, load: LoadIndex, observed: &Observed, repeats: u32) {
    let frozen = observed.frozen / observed.elapsed();
    let is_worth_it = frozen > if load == TARGET { 0.0 } else { 0.05 };
    if !is_worth_it
        || never_caught_up(observed)
        || !matches!(scene.loads[load].demand, Demand::Jobs { .. })
    {
        return;
    }
    let (seen, smallest) = (Bursts::as_seen(observed), Bursts::smallest(observed));
    let waited = observed.usage.waited.total().as_secs_f64() / observed.elapsed();
    let mut misfit = |bursts: Bursts| {
        scene.loads[load].demand = infer(observed, bursts, repeats);
        let played = &simulate(scene).loads[load];
        let off =
            |seconds: f64, share: f64| ((seconds / scene.length + 1e-3) / (share + 1e-3)).ln();
        // Where the size makes no difference, as when a sibling spends the quota, keep the guess.
        off(played.frozen, frozen).abs()
            + 0.5 * off(played.throttled + played.queued, waited).abs()
            + 0.04 * (bursts.size / seen.size).ln().abs()
    };
    let mut widths = vec![1, observed.threads.min(64)];
    widths.dedup();
    let mut best = (f64::INFINITY, seen);
    for width in widths {
        let first = Bursts { width, ..seen };
        let mut near = (misfit(first), first);
        for factor in [8.0_f64, 2.8, 1.7, 1.3] {
            for size in [near.1.size * factor, near.1.size / factor] {
                let size = size.max(smallest * f64::from(width)).min(1.0);
                let tried = Bursts { size, width };
                near = std::cmp::min_by(near, (misfit(tried), tried), |a, b| a.0.total_cmp(&b.0));
            }
        }
        best = std::cmp::min_by(best, near, |a, b| a.0.total_cmp(&b.0));
    }
    scene.loads[load].demand = infer(observed, best.1, repeats);
}
