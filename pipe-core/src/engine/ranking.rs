//! Which of a victim's culprits get a series of their own.
//!
//! Time once counted never moves between series. A culprit that loses its place stops counting,
//! stays until it has been scraped and then disappears; what it causes meanwhile goes to `other`.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::cause::ratio;
use crate::model::container::ContainerId;
use crate::model::metrics::{CulpritName, LINGER};

const PLACES: usize = 5;
/// With those that lost their place.
const MAX_SERIES: usize = 8;

/// A challenger must cause this many times what the weakest has lately, or places would flap.
const MARGIN: f64 = 2.0;
/// How far back "lately" reaches.
const MEMORY: Duration = Duration::from_secs(15);
/// Lesser challengers wait their turn, so that room is left for one that does harm.
const HARMFUL_RATE: f64 = 0.01;
/// A culprit that has caused nothing for this long leaves even without a challenger.
const FORGOTTEN: Duration = Duration::from_secs(600);

/// Names are interned: equal ones are the same allocation.
pub type Blame<'a> = (&'a Arc<CulpritName>, Duration);

/// The names that one sample's culprits go by. Several containers may share one.
#[derive(Default)]
pub struct Names {
    /// Positions in `names`.
    of_culprits: FxHashMap<ContainerId, usize>,
    names: Vec<Arc<CulpritName>>,
}

impl Names {
    pub fn new(culprits: impl Iterator<Item = (ContainerId, Arc<CulpritName>)>) -> Self {
        let (mut all, mut positions) = (Self::default(), FxHashMap::default());
        for (id, name) in culprits {
            let position = positions.entry(Arc::as_ptr(&name)).or_insert_with(|| {
                all.names.push(name);
                all.names.len() - 1
            });
            all.of_culprits.insert(id, *position);
        }
        all
    }

    /// Returns a function that sums one victim's culprits by name. It leaves out those with none.
    pub fn summing<'a>(&'a self) -> impl FnMut(&[(ContainerId, Duration)]) -> Vec<Blame<'a>> {
        // Where each name was in the last sum that had it.
        let mut last_positions = vec![0; self.names.len()];
        move |culprits| {
            let mut blame = Vec::<Blame>::with_capacity(culprits.len());
            for (id, held) in culprits {
                let Some(&at) = self.of_culprits.get(id) else {
                    continue;
                };
                match blame.get_mut(last_positions[at]) {
                    Some((name, sum)) if std::ptr::eq(*name, &self.names[at]) => *sum += *held,
                    _ => {
                        last_positions[at] = blame.len();
                        blame.push((&self.names[at], *held));
                    }
                }
            }
            blame
        }
    }
}

#[derive(Default)]
pub struct Ranking {
    entries: Vec<CulpritSeries>,
    /// Those whose series has just disappeared, and since when. Back too soon, one would seem to fall.
    absent: Vec<(Arc<CulpritName>, Duration)>,
}

struct CulpritSeries {
    name: Arc<CulpritName>,
    total: Duration,
    has_place: bool,
    /// Seconds a second, lately.
    rate: f64,
    unchanged_for: Duration,
}

impl Ranking {
    /// Counts one sample's blame, which has each name once. Returns the part that no named culprit
    /// took.
    pub fn add(&mut self, mut blame: Vec<Blame>, elapsed: Duration) -> Duration {
        let weight = ratio(elapsed, MEMORY).min(1.0);
        for entry in &mut self.entries {
            let is_its = |(name, _): &Blame| entry.has_place && Arc::ptr_eq(name, &entry.name);
            let held = blame.iter().position(is_its);
            let held = held.map(|at| blame.swap_remove(at).1);
            entry.total += held.unwrap_or_default();
            entry.rate += (ratio(held.unwrap_or_default(), elapsed) - entry.rate) * weight;
            entry.unchanged_for = held.map_or(entry.unchanged_for + elapsed, |_| Duration::ZERO);
        }

        self.absent.retain_mut(|(_, time)| {
            *time += elapsed;
            *time < LINGER
        });
        let mut of_absent = Duration::ZERO;
        while let Some(at) = (0..blame.len()).max_by_key(|&at| (blame[at].1, blame[at].0)) {
            if self.is_absent(blame[at].0) {
                of_absent += blame[at].1;
            } else if !self.admit(blame[at], elapsed) {
                break;
            }
            blame.swap_remove(at);
        }
        let left = self.entries.extract_if(.., |entry| entry.may_leave());
        (self.absent).extend(left.map(|entry| (entry.name, Duration::ZERO)));
        blame.iter().map(|&(_, held)| held).sum::<Duration>() + of_absent
    }

    /// Adds what another ranking counted, and returns the part that has no place in this one.
    pub fn absorb(&mut self, other: &Self) -> Duration {
        let mut unranked = Duration::ZERO;
        for (name, held) in other.totals() {
            let is_its =
                |entry: &&mut CulpritSeries| entry.has_place && Arc::ptr_eq(&entry.name, name);
            match self.entries.iter_mut().find(is_its) {
                Some(entry) => {
                    entry.total += held;
                    entry.unchanged_for = Duration::ZERO;
                }
                None => unranked += held,
            }
        }
        unranked
    }

    pub fn totals(&self) -> impl Iterator<Item = Blame<'_>> {
        (self.entries.iter()).map(|entry| (&entry.name, entry.total))
    }

    fn is_absent(&self, name: &Arc<CulpritName>) -> bool {
        (self.absent.iter()).any(|(absent, _)| Arc::ptr_eq(absent, name))
    }

    fn admit(&mut self, (name, held): Blame, elapsed: Duration) -> bool {
        let rate = ratio(held, elapsed);
        let known = (self.entries.iter()).position(|entry| Arc::ptr_eq(&entry.name, name));
        if known.is_none() && self.entries.len() >= MAX_SERIES {
            return false;
        }
        if self.entries.iter().filter(|entry| entry.has_place).count() >= PLACES {
            let is_crowded = self.entries.len() > PLACES;
            let placed = self.entries.iter_mut().filter(|entry| entry.has_place);
            match placed.min_by(|a, b| a.rate.total_cmp(&b.rate)) {
                Some(weakest)
                    if rate > weakest.rate * MARGIN && (rate >= HARMFUL_RATE || !is_crowded) =>
                {
                    weakest.has_place = false;
                }
                _ => return false,
            }
        }
        let former = known.map(|at| self.entries.remove(at).total);
        self.entries.push(CulpritSeries {
            name: name.clone(),
            total: former.unwrap_or_default() + held,
            has_place: true,
            rate,
            unchanged_for: Duration::ZERO,
        });
        true
    }
}

impl CulpritSeries {
    fn may_leave(&self) -> bool {
        self.unchanged_for >= if self.has_place { FORGOTTEN } else { LINGER }
    }
}
