//! What one cgroup has queued on one CPU, and which of that runs next, by the kernel's EEVDF.

use crate::scheduler::scene::{GroupIndex, INSTANT};

/// A turn may end once it has lasted this long.
const SLICE: f64 = 0.0014;
/// The most that an entity can be owed, or owe, when it comes back.
const MOST_LAG: f64 = 0.0054;

/// A thread, or a cgroup as one competitor in its parent.
#[derive(Clone, Copy, Default)]
pub struct Entity {
    pub parent: GroupIndex,
    pub weight: f64,
    pub is_idle: bool,
    /// It has nothing to run, but is left in the queue until it has made up for running too much.
    pub lingers: bool,
    /// The CPU time that it is owed, by its weight, less what it got.
    pub lag: f64,
    pub slice_left: f64,
    /// For how much longer the others must let it go on, if it is owed time.
    pub protected_for: f64,
}

impl Entity {
    pub fn owes(&self) -> bool {
        self.lag < -INSTANT
    }

    /// While it lingers it pays off what it owes, but earns nothing.
    pub fn stop_lingering(&mut self) {
        if std::mem::take(&mut self.lingers) && self.lag > 0.0 {
            (self.lag, self.slice_left) = (0.0, SLICE);
        }
    }
}

/// A contender that wakes level with the current entity goes first, if half of the slice is gone.
/// EEVDF's rules do not say so, but loops with rounds of about a slice are measured to run this way.
pub fn break_tie([current, contender]: [usize; 2], entities: &mut [Entity]) {
    const LEAD: f64 = 1e-6;
    let running = entities[current];
    let is_tie = running.lag.abs() < LEAD / 10.0 && !entities[contender].owes();
    if is_tie && running.protected_for > 0.0 && running.slice_left < SLICE / 2.0 {
        entities[current].lag -= LEAD;
        entities[contender].lag += LEAD;
    }
}

/// Its entities are indexes into those of its CPU.
#[derive(Clone, Default)]
pub struct Level {
    pub members: Vec<usize>,
    /// The member that runs, or that the running thread is in.
    pub current: Option<usize>,
    /// A member that lost a thread to sleep or to a quota, and has more to run. It may go on.
    pub favored: Option<usize>,
}

impl Level {
    pub fn admit(&mut self, newcomer: usize, entities: &mut [Entity]) {
        let entity = &mut entities[newcomer];
        (entity.lag, entity.slice_left) = (entity.lag.clamp(-MOST_LAG, MOST_LAG), SLICE);
        self.members.push(newcomer);
        self.settle(Some(newcomer), entities);
    }

    pub fn leave(&mut self, member: usize, entities: &mut [Entity]) {
        entities[member].stop_lingering();
        self.members.retain(|&it| it != member);
        self.current.take_if(|it| *it == member);
        self.favored.take_if(|it| *it == member);
        self.settle(None, entities);
    }

    /// Makes the lags add up to nothing. A member that is `spared` keeps its own, unless it is alone.
    pub fn settle(&self, spared: Option<usize>, entities: &mut [Entity]) {
        let spared = spared.filter(|_| self.members.len() > 1);
        let paying = || self.members.iter().filter(|&&it| Some(it) != spared);
        let lag: f64 = self.members.iter().map(|&it| entities[it].lag).sum();
        let weight: f64 = paying().map(|&it| entities[it].weight).sum();
        paying().for_each(|&it| entities[it].lag -= lag * entities[it].weight / weight);
    }

    /// Renews the current member's slice if that is used up, which the kernel notices only now and
    /// then. Says whether it is time to pick again.
    pub fn update(&mut self, entities: &mut [Entity]) -> bool {
        let Some(current) = self.current.map(|it| &mut entities[it]) else {
            return false;
        };
        let is_used_up = current.slice_left <= INSTANT;
        if is_used_up {
            current.slice_left = SLICE;
        }
        let is_over = (is_used_up || current.protected_for <= INSTANT) && self.members.len() > 1;
        self.favored
            .take_if(|it| is_over && Some(*it) == self.current);
        is_over
    }

    /// Of the members that have had no more than their share, the one whose slice is due first.
    pub fn best(&self, entities: &[Entity]) -> Option<usize> {
        let is_eligible = |&it: &usize| !entities[it].owes();
        let protected = (self.current).filter(|&it| entities[it].protected_for > INSTANT);
        let deadline =
            |&it: &usize| (entities[it].slice_left - entities[it].lag) / entities[it].weight;
        let eligible = self.members.iter().copied().filter(is_eligible);
        (self.favored.into_iter().chain(protected).find(is_eligible))
            .or_else(|| eligible.min_by(|a, b| deadline(a).total_cmp(&deadline(b))))
    }

    /// How much longer the current member runs, if the kernel looks at it all the time. Once its
    /// protection is over, that is only for as long as it is owed time.
    pub fn rest_of_turn(&self, entities: &[Entity]) -> Option<f64> {
        const MOMENT: f64 = 1e-5;
        let current = &entities[self.current.filter(|_| self.members.len() > 1)?];
        let weight: f64 = self.members.iter().map(|&it| entities[it].weight).sum();
        let until_it_owes = match current.owes() {
            true => 0.0,
            false => (current.lag + INSTANT) / (1.0 - current.weight / weight) + MOMENT,
        };
        Some(
            current
                .slice_left
                .min(current.protected_for.max(until_it_owes)),
        )
    }

    pub fn pass(&self, step: f64, entities: &mut [Entity]) {
        let Some(current) = self.current else { return };
        entities[current].slice_left -= step;
        entities[current].protected_for -= step;
        if self.members.len() > 1 {
            entities[current].lag -= step;
            self.settle(None, entities);
        }
    }
}
