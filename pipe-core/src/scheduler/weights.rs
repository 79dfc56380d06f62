//! The weight that groups and threads have on each CPU, or on each pool of CPUs.

use super::scene::{LoadIndex, Scene};

/// Each group's weight in each place, given the threads of each load there. The kernel splits a
/// group's weight in proportion to the weight of what it has to run in each.
pub fn of_groups(scene: &Scene, placed: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let mut weights = vec![vec![0.0; scene.groups.len()]; placed.len()];
    for (weights, threads) in weights.iter_mut().zip(placed) {
        for (load, threads) in scene.loads.iter().zip(threads) {
            weights[load.group] += threads * f64::from(scene.default_weight);
        }
    }
    for (at, group) in scene.groups.iter().enumerate().rev() {
        let inside: f64 = weights.iter().map(|weights| weights[at]).sum();
        let Some(parent) = group.parent.filter(|_| inside > 0.0) else {
            continue;
        };
        for weights in &mut weights {
            weights[at] *= scene.weight_of(at) / inside;
            weights[parent] += weights[at];
        }
    }
    weights
}

/// One thread's part of the weight of its topmost group, in a place that has these `threads` of
/// each load and these `weights` of each group.
pub fn of_a_thread(scene: &Scene, load: LoadIndex, threads: &[f64], weights: &[f64]) -> f64 {
    let alone = f64::from(scene.default_weight);
    let inside = |group| {
        let below = (0..weights.len()).filter(|&it| scene.groups[it].parent == Some(group));
        let own = (0..threads.len()).filter(|&it| scene.loads[it].group == group);
        let own = own.map(|it| threads[it] * alone);
        below.map(|it| weights[it]).chain(own).sum::<f64>()
    };
    let groups = scene.lineage(scene.loads[load].group);
    let groups = groups.filter(|&it| it != Scene::ROOT);
    groups.fold(alone, |weight, group| {
        weight * weights[group] / inside(group)
    })
}
