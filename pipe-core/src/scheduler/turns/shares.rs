//! The weight of each group on each CPU. The kernel splits a group's weight among the CPUs by how
//! much it has lately had to run on each, so a thread that sleeps still holds some of it back.

use super::queue::Queue;
use super::thread::Thread;
use crate::scheduler::scene::{GroupIndex, Scene};

pub struct Shares<'a> {
    scene: &'a Scene,
    /// Of each group, over all CPUs.
    total_load: Vec<f64>,
    /// For each CPU, each group's part there.
    parts: Vec<Vec<Part>>,
}

#[derive(Clone, Copy, Default)]
struct Part {
    /// The weight of what it has queued.
    queued: f64,
    /// The average of that, over the recent past.
    load: f64,
    /// The share of the recent past for which it had anything queued.
    activity: f64,
    weight: f64,
    /// How much one unit of weight inside it counts on the CPU.
    scale: f64,
}

impl<'a> Shares<'a> {
    pub fn new(scene: &'a Scene, cpus: usize) -> Self {
        Self {
            scene,
            total_load: vec![0.0; scene.groups.len()],
            parts: vec![vec![Part::default(); scene.groups.len()]; cpus],
        }
    }

    /// Brings the averages up to date, and gives each thread the load that the balancer sees in it.
    pub fn average(&mut self, threads: &mut [Thread]) {
        let (scene, alone) = (self.scene, f64::from(self.scene.default_weight));
        (self.parts.iter_mut().flatten()).for_each(|it| (it.load, it.activity) = (0.0, 0.0));
        for thread in &*threads {
            self.parts[thread.cpu][scene.loads[thread.load].group].add(alone, thread.activity);
        }
        for (group, parent) in families(scene).rev() {
            self.total_load[group] = self.parts.iter().map(|it| it[group].load).sum();
            for parts in &mut self.parts {
                let weight = parts[group].weigh(scene.weight_of(group), self.total_load[group]);
                let activity = parts[group].activity;
                parts[parent].add(weight, activity);
            }
        }
        for parts in &mut self.parts {
            scale_down(scene, parts);
        }
        for thread in threads {
            let part = &self.parts[thread.cpu][scene.loads[thread.load].group];
            thread.burden = alone * thread.activity * part.scale;
        }
    }

    /// Gives a weight to each group that has a thread in one CPU's queue.
    pub fn weigh(&mut self, cpu: usize, queue: &mut Queue, threads: &[Thread]) {
        let (scene, parts) = (self.scene, &mut self.parts[cpu]);
        parts.iter_mut().for_each(|it| it.queued = 0.0);
        for &member in &queue.members {
            parts[scene.loads[threads[member].load].group].queued +=
                f64::from(scene.default_weight);
        }
        for (group, parent) in families(scene).rev() {
            if parts[group].queued > 0.0 {
                let weight = parts[group].weigh(scene.weight_of(group), self.total_load[group]);
                parts[parent].queued += weight;
                queue.set_weight(group, weight);
            }
        }
    }
}

impl Part {
    fn add(&mut self, weight: f64, activity: f64) {
        self.load += weight * activity;
        self.activity += activity * (1.0 - self.activity);
    }

    fn weigh(&mut self, whole: f64, total_load: f64) -> f64 {
        let here = self.queued.max(self.load).max(f64::MIN_POSITIVE);
        self.weight = whole * here / ((total_load - self.load).max(0.0) + here);
        self.weight
    }
}

/// Each group with its parent, from the top down.
fn families(scene: &Scene) -> impl DoubleEndedIterator<Item = (GroupIndex, GroupIndex)> {
    let groups = scene.groups.iter().enumerate();
    groups.filter_map(|(at, group)| Some((at, group.parent?)))
}

fn scale_down(scene: &Scene, parts: &mut [Part]) {
    parts[Scene::ROOT].scale = 1.0;
    for (group, parent) in families(scene) {
        let Part {
            weight,
            activity,
            load,
            ..
        } = parts[group];
        // `max` turns the 0 ÷ 0 of a group that has been empty for long into 0.
        parts[group].scale = (parts[parent].scale * weight * activity / load).max(0.0);
    }
}
