//! One CPU's run queue. It is a tree: each cgroup picks among its own threads and its children, so
//! a cgroup with many threads competes as one.

use super::balance::Balancer;
use super::level::{Entity, Level, break_tie};
use super::thread::Thread;
use crate::scheduler::scene::{GroupIndex, Scene};

/// Its threads are indexes into the play's.
pub struct Queue {
    /// With the one that runs, and those that linger.
    pub members: Vec<usize>,
    pub running: Option<usize>,
    pub was_idle: bool,
    pub balancer: Balancer,
    /// One for each group.
    levels: Vec<Level>,
    /// One for each group, and then one for each thread.
    entities: Vec<Entity>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    Sleep,
    Throttle,
    Migration,
}

impl Queue {
    pub fn new(scene: &Scene, threads: &[Thread]) -> Self {
        let groups = scene.groups.iter().map(|group| Entity {
            parent: group.parent.unwrap_or(Scene::ROOT),
            is_idle: group.settings.idle == Some(true),
            ..Entity::default()
        });
        let threads = threads.iter().map(|thread| Entity {
            parent: scene.loads[thread.load].group,
            weight: scene.default_weight.into(),
            ..Entity::default()
        });
        Self {
            members: Vec::new(),
            running: None,
            was_idle: false,
            balancer: Balancer::default(),
            levels: vec![Level::default(); scene.groups.len()],
            entities: groups.chain(threads).collect(),
        }
    }

    pub fn entity_of(&self, thread: usize) -> &Entity {
        &self.entities[self.levels.len() + thread]
    }

    pub fn set_lag(&mut self, thread: usize, lag: f64) {
        self.entities[self.levels.len() + thread].lag = lag;
    }

    pub fn set_weight(&mut self, group: GroupIndex, weight: f64) {
        self.entities[group].weight = weight;
    }

    /// How many threads and children the thread's own cgroup has here.
    pub fn queued_in_group_of(&self, thread: usize) -> usize {
        self.levels[self.entity_of(thread).parent].members.len()
    }

    /// [`Level::rest_of_turn`] in the running thread's own cgroup.
    pub fn rest_of_turn_in_group(&self) -> Option<f64> {
        self.levels[self.entity_of(self.running?).parent].rest_of_turn(&self.entities)
    }

    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        let members = self.members.iter().copied();
        members.filter(|&it| self.running.is_some_and(|running| running != it))
    }

    /// Makes a thread a member, so that its cgroups can be weighed before it is [admitted](Self::admit).
    pub fn announce(&mut self, thread: usize) {
        if !self.entity_of(thread).lingers {
            self.members.push(thread);
        }
    }

    /// Queues a member and its cgroups. Says whether it is time to pick again.
    pub fn admit(&mut self, thread: usize) -> bool {
        let mut at = self.levels.len() + thread;
        // The two entities that compete where its path meets that of the running thread.
        let mut rivals = None;
        let mut is_over = false;
        while at != Scene::ROOT {
            let Entity { parent, .. } = self.entities[at];
            let level = &mut self.levels[parent];
            if let (None, Some(current)) = (rivals, level.current) {
                rivals = Some([current, at]);
                is_over = level.update(&mut self.entities);
            }
            if !level.members.contains(&at) {
                level.admit(at, &mut self.entities);
            } else if self.entities[at].lingers {
                self.entities[at].stop_lingering();
                level.settle(Some(at), &mut self.entities);
            }
            at = parent;
        }
        rivals.is_some_and(|it| self.try_to_preempt(it) || is_over)
    }

    fn try_to_preempt(&mut self, [current, contender]: [usize; 2]) -> bool {
        let level = &self.levels[self.entities[contender].parent];
        match [current, contender].map(|it| self.entities[it].is_idle) {
            [true, false] => {
                self.entities[current].protected_for = 0.0;
                true
            }
            [false, true] => false,
            _ => {
                break_tie([current, contender], &mut self.entities);
                level.best(&self.entities) == Some(contender)
            }
        }
    }

    /// A thread that goes to sleep in debt stays a member, and lingers.
    pub fn leave(&mut self, thread: usize, why: Departure) {
        self.running.take_if(|it| *it == thread);
        let at = self.levels.len() + thread;
        match why == Departure::Sleep && self.entities[at].owes() {
            true => self.entities[at].lingers = true,
            false => self.remove(at, why),
        }
    }

    /// With the cgroups that it leaves empty, up to one that lingers.
    fn remove(&mut self, mut at: usize, why: Departure) {
        let groups = self.levels.len();
        self.members.retain(|&it| groups + it != at);
        loop {
            let parent = self.entities[at].parent;
            self.levels[parent].leave(at, &mut self.entities);
            at = parent;
            if at == Scene::ROOT || !self.levels[at].members.is_empty() {
                break;
            }
            if why != Departure::Throttle && self.entities[at].owes() {
                self.entities[at].lingers = true;
                return;
            }
        }
        while why != Departure::Migration && at != Scene::ROOT && !self.entities[at].is_idle {
            self.levels[self.entities[at].parent].favored = Some(at);
            at = self.entities[at].parent;
        }
    }

    /// [`Level::update`] for every level that the running thread is in, as at a tick.
    pub fn update(&mut self) -> bool {
        let (mut group, mut is_over) = (Some(Scene::ROOT), false);
        while let Some(level) = group.and_then(|it| self.levels.get_mut(it)) {
            is_over |= level.update(&mut self.entities);
            group = level.current;
        }
        is_over
    }

    /// Gives the CPU to the next thread. What lingers leaves the queue when its turn comes.
    pub fn pick(&mut self) {
        self.update();
        let mut at = Scene::ROOT;
        while let Some(best) = self.levels.get(at).and_then(|it| it.best(&self.entities)) {
            at = best;
            if self.entities[best].lingers {
                self.remove(best, Departure::Sleep);
                at = Scene::ROOT;
            }
        }
        self.running = at.checked_sub(self.levels.len());
        self.make_current(at);
    }

    /// Those on its path that were not current yet begin a protected turn.
    fn make_current(&mut self, entity: usize) {
        let mut at = entity;
        while at != Scene::ROOT {
            let entity = &mut self.entities[at];
            let level = &mut self.levels[entity.parent];
            let mut former = level.current.replace(at);
            if former == Some(at) {
                break;
            }
            entity.protected_for = entity.slice_left;
            level.favored.take_if(|it| *it == at);
            at = entity.parent;
            while let Some(level) = former.and_then(|it| self.levels.get_mut(it)) {
                former = level.current.take();
            }
        }
    }

    pub fn pass(&mut self, step: f64) {
        let mut level = self.levels.first();
        while let Some(it) = level {
            it.pass(step, &mut self.entities);
            level = it.current.and_then(|it| self.levels.get(it));
        }
    }
}
