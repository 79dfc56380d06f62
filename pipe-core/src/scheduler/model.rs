//! Builds the scene around one row, and fits it to what was measured.

use std::cmp::Reverse;
use std::time::Duration;

use super::demand::{Bursts, infer, never_caught_up};
use super::fit::{are_turns_timed, fit_bursts};
use super::guess::{Plausible, is_guessed};
use super::observed::{Observed, Span, always_has_work};
use super::scene::{Demand, GroupIndex, Load, LoadIndex, Scene, Sharing, TARGET};
use super::simulate::{MOST_THREADS_BY_TURNS, Play, simulate};
use super::tree::{add_groups, add_the_rest};
use crate::model::container::Container;
use crate::model::excerpt::{GroupHistory, Second, is_within, lineage};
use crate::model::snapshot::{Row, Snapshot};
use crate::model::weight::Weights;

/// So many other rows get a load of their own. The rest are summed into steady ones.
const MAX_NEIGHBORS: usize = 7;
/// On a few CPUs, a job waits for a turn however short it is, so the number of jobs matters.
const ON_FEW_CPUS: Effort = Effort {
    jobs: 20_000.0,
    jobs_per_second: 800.0,
};
const ON_MANY_CPUS: Effort = Effort {
    jobs: 6000.0,
    jobs_per_second: 200.0,
};
/// A short run is played several times over, for about this many seconds.
const PLAYED_SECONDS: f64 = 60.0;
/// Each turn costs as much as a job, so a play by turns is repeated less.
const PLAYED_SECONDS_BY_TURNS: f64 = 40.0;
/// Under each guess at a hidden demand, a stretch of this many seconds is played.
const PLAYED_SECONDS_OF_A_GUESS: f64 = 5.0;
/// How many guesses a change is tried under: the most that take no more than so many seconds of play.
/// All are primes, so steps of any size go through all.
const GUESSES: [usize; 3] = [13, 7, 3];
const PLAYED_SECONDS_OF_ALL_GUESSES: f64 = 75.0;
/// The repeats of a short run have up to so many lucks, to see how much depends on that.
const MOST_LUCKS: u32 = 5;
/// On this many CPUs, one neighbor's bursts are lost among the others', and its average is enough.
const MANY_CPUS: usize = 8;

struct Effort {
    /// A run is repeated for about this many at most. Of one with far more, fewer seconds are played.
    jobs: f64,
    /// For one load.
    jobs_per_second: f64,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    /// To find a remedy: the row's worst half minute.
    Remedy,
    /// To say what a setting would do: up to two minutes from all over the run.
    WhatIf,
}

impl Purpose {
    fn seconds(self) -> usize {
        match self {
            Self::Remedy => 30,
            Self::WhatIf => 120,
        }
    }

    /// How many the repeats of a run have.
    fn lucks(self, scene: &Scene, repeats: u32) -> usize {
        match (self, scene.sharing) {
            (Self::Remedy, Sharing::ByTurns) => repeats.min(MOST_LUCKS) as usize,
            _ => 1,
        }
    }
}

pub struct Model<'a> {
    pub node: &'a Snapshot,
    /// As it was during the run.
    pub scene: Scene,
    /// One for each of the first loads. The loads after those stand for the rest of the node.
    pub rows: Vec<Observed<'a>>,
    /// The run as it may have been, the likeliest first. They differ in luck, and in guessed demands.
    pub(super) versions: Vec<Version>,
}

pub(super) struct Version {
    pub scene: Scene,
    pub baseline: Play,
}

impl<'a> Model<'a> {
    /// `None` if the row is not one load, or no second is kept from after its settings last changed.
    pub fn of(row: &'a Row, node: &'a Snapshot, purpose: Purpose) -> Option<Self> {
        let mut longest = purpose.seconds();
        let effort = match node.cpus().len() {
            ..MANY_CPUS => ON_FEW_CPUS,
            _ => ON_MANY_CPUS,
        };
        let (rows, rest, once, jobs) = loop {
            let span = Span::of(row, seconds_for(row, node, purpose, longest), &node.excerpt);
            let observe = |row| Observed::new(row, &span, &node.excerpt, effort.jobs_per_second);
            let target = observe(row);
            let once = target.length();
            if once == 0.0 || target.usage.runnable().is_zero() || !row.container.is_one_load() {
                return None;
            }
            let others = node.rows.iter().filter(|it| it.id != row.id).map(observe);
            let (neighbors, rest) = closest(&target, others.collect(), node);
            let rows: Vec<_> = [target].into_iter().chain(neighbors).collect();
            let demands = (0..rows.len()).map(|load| demand_of(&rows, load, node, 1));
            let jobs: f64 = demands.map(|demand| demand.jobs_in(once)).sum();
            if jobs <= 2.0 * effort.jobs || longest <= 4 {
                break (rows, rest, once, jobs);
            }
            longest /= 2;
        };
        let sharing = sharing_for(&rows, node);
        let seconds = match sharing {
            Sharing::ByTurns => PLAYED_SECONDS_BY_TURNS,
            Sharing::Evenly => PLAYED_SECONDS,
        };
        let repeats = (seconds / once).min(effort.jobs / jobs).round().max(1.0) as u32;
        let weights = Weights::of(&node.node);
        let mut scene = Scene::new(weights.default(), once * f64::from(repeats));
        scene.sharing = sharing;
        for (load, observed) in rows.iter().enumerate() {
            let threads = node.threads_of(observed.row);
            let group = add_groups(&mut scene, observed.row, node);
            scene.loads.push(Load {
                group,
                cpus: node.cpus_of(observed.row),
                is_real_time: threads.is_some_and(|it| it.is_real_time),
                demand: demand_of(&rows, load, node, repeats),
            });
        }
        add_the_rest(&mut scene, &rest, node);
        let stretch = scene.length.min(PLAYED_SECONDS_OF_A_GUESS);
        scene.times_turns = are_turns_timed(&scene, &rows, stretch);
        let guessed = match purpose {
            Purpose::Remedy => Plausible::for_each_load(&scene, &rows, stretch),
            Purpose::WhatIf => Vec::new(),
        };
        for it in &guessed {
            scene.loads[it.load].demand = it.of_part(0, 1).demand(&rows[it.load], scene.length);
        }
        for (load, observed) in rows.iter().enumerate() {
            fit_bursts(&mut scene, load, observed, repeats);
        }
        Some(Self {
            node,
            versions: versions(&scene, &rows, &guessed, purpose.lucks(&scene, repeats)),
            scene,
            rows,
        })
    }

    /// `None` where the group's settings were not recorded, and are assumed.
    pub fn history(&self, group: GroupIndex) -> Option<&'a GroupHistory> {
        self.node.excerpt.groups.get(&self.scene.groups[group].path)
    }

    /// The groups of a container's replicas. One that was resized or set by hand is left out, since
    /// the same writes might not suit it.
    pub fn replicas_of(&self, container: &Container) -> Vec<GroupIndex> {
        let Some(own) = self.scene.find(&container.cgroup) else {
            return Vec::new();
        };
        let settings = |group: GroupIndex| {
            let has_children = self.history(group).map(|it| it.has_children);
            let group = &self.scene.groups[group];
            (group.settings, group.request, has_children)
        };
        let with_pod = |group| self.scene.lineage(group).take(2).map(settings);
        let containers = self.rows.iter().map(|it| &it.row.container);
        containers
            .filter(|it| it.is_replica_of(container))
            .filter_map(|it| self.scene.find(&it.cgroup))
            .filter(|&it| with_pod(it).eq(with_pod(own)))
            .collect()
    }

    /// The share of its periods in which a group's quota ran out.
    pub fn how_often_spent(&self, group: GroupIndex) -> Option<f64> {
        self.history(group)?.throttled_period_ratio()
    }

    pub fn always_has_work(&self, load: LoadIndex) -> bool {
        let observed = &self.rows[load];
        always_has_work(observed.row, &observed.usage, &self.node.excerpt)
    }

    /// Whether it computes without pause, rather than answer requests.
    pub fn is_batch(&self, load: LoadIndex) -> bool {
        let observed = &self.rows[load];
        // A busy service sleeps after every request, unless it is behind with them.
        let runs_for_long = observed.sleeps.is_none() || observed.work_per_wake_up() >= 0.002;
        let is_behind = observed.takes_requests && never_caught_up(observed);
        let is_busy = observed.runnable_threads() >= 0.8 * f64::from(observed.threads);
        let rests = matches!(self.scene.loads[load].demand,
            Demand::Paced { work, sleep, .. } if sleep > work / 4.0);
        is_busy && runs_for_long && !rests && !is_behind && observed.row.container.is_one_load()
    }

    /// Whether a limit hid what the row wanted, and the versions guess at it.
    pub fn guesses_hidden_demand(&self, load: LoadIndex) -> bool {
        self.hides_demand(load) && is_guessed(&self.scene, &self.rows, load)
    }

    /// Whether the row never ran out of work, so that nothing tells how much more it wanted.
    pub fn hides_demand(&self, load: LoadIndex) -> bool {
        let observed = &self.rows[load];
        let is_held = observed.throttled() > 0.1 * observed.cpu();
        is_held && never_caught_up(observed)
    }
}

fn versions(scene: &Scene, rows: &[Observed], guessed: &[Plausible], lucks: usize) -> Vec<Version> {
    let once = rows[TARGET].length();
    let under_guesses = |length: f64| {
        let fits = |&count: &usize| count as f64 * length <= PLAYED_SECONDS_OF_ALL_GUESSES;
        (GUESSES.into_iter().find(fits).unwrap_or(GUESSES[2]), length)
    };
    let (count, length) = match guessed.first() {
        None => (lucks, scene.length / lucks as f64),
        // A rare burst of the target's would be missing from most stretches.
        Some(it) if it.load != TARGET && once > PLAYED_SECONDS_OF_A_GUESS => under_guesses(once),
        Some(_) => under_guesses(scene.length.min(PLAYED_SECONDS_OF_A_GUESS)),
    };
    let slices_apart = (scene.length - length) / (count.max(2) - 1) as f64 / Observed::SLICE;
    let version = |number: usize| {
        let mut scene = scene.clone();
        (scene.length, scene.luck) = (length, number as u64);
        let start = (number as f64 * slices_apart).round() * Observed::SLICE;
        (scene.loads.iter_mut()).for_each(|load| load.demand.skip(start));
        // Each load goes through its guesses in another order, from the middle one on.
        for (it, step) in guessed.iter().zip((1..count).cycle()) {
            let guess = it.of_part((count / 2 + number * step) % count, count);
            scene.loads[it.load].demand = guess.demand(&rows[it.load], length);
        }
        let baseline = simulate(&scene);
        Version { scene, baseline }
    };
    (0..count).map(version).collect()
}

fn sharing_for(rows: &[Observed], node: &Snapshot) -> Sharing {
    let is_real_time = |it: &Observed| node.threads_of(it.row).is_some_and(|it| it.is_real_time);
    let threads: f64 = rows.iter().map(|it| f64::from(it.threads)).sum();
    let is_small = node.cpus().len() < MANY_CPUS && threads <= MOST_THREADS_BY_TURNS / 2.0;
    // Real-time threads take no turns.
    match is_small && !rows.iter().any(is_real_time) {
        true => Sharing::ByTurns,
        false => Sharing::Evenly,
    }
}

fn demand_of(rows: &[Observed], load: LoadIndex, node: &Snapshot, repeats: u32) -> Demand {
    let (observed, target) = (&rows[load], rows[TARGET].row);
    let path = &observed.row.container.cgroup;
    let shares_quota = widest_quota(target, node).is_some_and(|it| is_within(path, it));
    let is_one_of_many = node.cpus_of(target).len() >= MANY_CPUS || observed.usage.cores() > 4.0;
    let is_one_of_many = is_one_of_many || !observed.row.container.is_one_load();
    if load != TARGET && is_one_of_many && !shares_quota {
        // A host's daemons have only so much to do, however long they were kept from it.
        let has_more = observed.row.container.is_one_load()
            || always_has_work(observed.row, &observed.usage, &node.excerpt);
        let wanted = match has_more {
            true => observed.queued(),
            false => observed.queued().min(observed.cpu() / 3.0),
        };
        let threads = (observed.cpu() + wanted) / observed.elapsed();
        return Demand::Constant { threads };
    }
    infer(observed, Bursts::as_seen(observed), repeats)
}

/// The path of the highest cgroup over a row that has a quota.
fn widest_quota<'a>(row: &'a Row, node: &Snapshot) -> Option<&'a str> {
    let has_quota = |path: &&str| {
        let recorded = node.excerpt.groups.get(*path);
        recorded.is_some_and(|it| it.settings.quota.is_some())
            || (row.container.limit.as_ref()).is_some_and(|it| it.set_on == *path)
    };
    lineage(&row.container.cgroup).filter(has_quota).last()
}

fn seconds_for<'a>(
    row: &Row,
    node: &'a Snapshot,
    purpose: Purpose,
    most: usize,
) -> Vec<&'a Second> {
    let own = node.seconds_under_present_settings(row);
    let (Some(first), Some(last)) = (own.first(), own.last()) else {
        return Vec::new();
    };
    let seconds: Vec<_> = (node.excerpt.seconds.iter())
        .filter(|it| {
            (first.number..=last.number).contains(&it.number) && (1..=100).contains(&it.slices)
        })
        .collect();
    match purpose {
        Purpose::Remedy => {
            let waited = |second: &&Second| {
                let at = own.binary_search_by_key(&second.number, |it| it.number);
                at.map_or(Duration::ZERO, |at| own[at].waited.total())
            };
            let stretches = seconds.windows(seconds.len().clamp(1, most));
            let worst = stretches.max_by_key(|it| it.iter().map(waited).sum::<Duration>());
            worst.unwrap_or_default().to_vec()
        }
        Purpose::WhatIf => {
            let blocks = seconds
                .chunks(most.min(10))
                .step_by(seconds.len().div_ceil(most).max(1));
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
    let shared_quota = widest_quota(target.row, node);
    let closeness = |other: &Observed| {
        let shares_quota =
            shared_quota.is_some_and(|it| is_within(&other.row.container.cgroup, it));
        // A row that is starved ran little, but a change may set it free.
        let by_use = other.wanted() / if shares_quota { 1 } else { 10 };
        held(target.row, other.row) + held(other.row, target.row) + by_use
    };
    others.retain(|other| !other.usage.runnable().is_zero());
    others.sort_by_cached_key(|other| Reverse(closeness(other)));
    let noticeable = (target.usage.waited.total() / 50).min(target.usage.elapsed / 500);
    let matter = others.iter().take_while(|it| closeness(it) > noticeable);
    let rest = others.split_off(matter.count().min(MAX_NEIGHBORS));
    (others, rest)
}
