//! How the CPUs are shared out at one instant, among the threads that are runnable then.

use std::collections::BTreeMap;

use crate::scheduler::scene::{GroupIndex, LoadIndex, Scene};
use crate::scheduler::weights::{of_a_thread, of_groups};

/// The kernel keeps a twentieth of a CPU from real-time threads.
const REAL_TIME_SHARE: f64 = 0.95;

pub struct Sharer<'a> {
    scene: &'a Scene,
    pools: Vec<Pool>,
    /// Those with the fewest CPUs to choose from are placed first.
    placing_order: Vec<LoadIndex>,
}

/// CPUs that no load can tell apart, because each load may run on all of them or on none.
struct Pool {
    cpus: f64,
    admits: Vec<bool>,
}

impl<'a> Sharer<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        let mut pools = BTreeMap::<Vec<bool>, f64>::new();
        for cpu in scene.cpus() {
            let admits = scene.loads.iter().map(|load| load.cpus.contains(&cpu));
            *pools.entry(admits.collect()).or_default() += 1.0;
        }
        let mut placing_order: Vec<_> = (0..scene.loads.len()).collect();
        placing_order.sort_by_key(|&load| scene.loads[load].cpus.len());
        let pools = pools.into_iter();
        Self {
            scene,
            pools: pools.map(|(admits, cpus)| Pool { cpus, admits }).collect(),
            placing_order,
        }
    }

    /// The cores that each load gets, given how many of its threads can run.
    pub fn cores(&self, threads: &[f64]) -> Vec<f64> {
        let mut placed = self.place(threads);
        let mut cores = vec![0.0; threads.len()];
        let left: Vec<_> = (self.pools.iter().zip(&mut placed))
            .map(|(pool, threads)| self.serve_real_time(pool, threads, &mut cores))
            .collect();
        let weights = of_groups(self.scene, &placed);
        for ((threads, weights), left) in placed.iter().zip(&weights).zip(left) {
            self.share_out(Scene::ROOT, left, threads, weights, &mut cores);
        }
        cores
    }

    /// The threads of each load in each pool. Like the load balancer, it takes a free CPU if there
    /// is one, and else the one that carries the least weight.
    fn place(&self, threads: &[f64]) -> Vec<Vec<f64>> {
        /// Threads are placed one by one, or in this many lots.
        const LOTS: f64 = 16.0;
        if self.pools.len() == 1 {
            return vec![threads.to_vec()];
        }
        let weights = of_groups(self.scene, &[threads.to_vec()]).remove(0);
        let mut placed = vec![vec![0.0; threads.len()]; self.pools.len()];
        let mut carried = vec![0.0; self.pools.len()];
        for &load in (self.placing_order.iter()).filter(|&&load| threads[load] > 0.0) {
            let lots = threads[load].ceil().min(LOTS);
            let lot = threads[load] / lots;
            let weight = lot * of_a_thread(self.scene, load, threads, &weights);
            for _ in 0..lots as u32 {
                let burden = |at: usize| {
                    let free = self.pools[at].cpus - placed[at].iter().sum::<f64>();
                    match free >= lot / 2.0 {
                        true => 0.0,
                        false => carried[at] / self.pools[at].cpus,
                    }
                };
                let open = || (0..self.pools.len()).filter(|&at| self.pools[at].admits[load]);
                let least = open().map(burden).fold(f64::INFINITY, f64::min);
                // Between CPUs that carry about the same, a thread moves to and fro.
                let chosen: Vec<_> = open().filter(|&at| burden(at) <= least * 1.25).collect();
                let chosen = &chosen[..if least == 0.0 { 1 } else { chosen.len() }];
                let cpus: f64 = chosen.iter().map(|&at| self.pools[at].cpus).sum();
                for &at in chosen {
                    placed[at][load] += lot * self.pools[at].cpus / cpus;
                    carried[at] += weight * self.pools[at].cpus / cpus;
                }
            }
        }
        placed
    }

    /// Takes the real-time threads out of `threads`, and returns the cores that they leave.
    fn serve_real_time(&self, pool: &Pool, threads: &mut [f64], cores: &mut [f64]) -> f64 {
        let mut taken = 0.0;
        for (at, load) in self.scene.loads.iter().enumerate() {
            if load.is_real_time {
                let most = pool.cpus * REAL_TIME_SHARE - taken;
                let got = std::mem::take(&mut threads[at]).min(most);
                cores[at] += got;
                taken += got;
            }
        }
        pool.cpus - taken
    }

    /// Shares a group's cores among its children by weight. What one cannot use goes to the rest.
    fn share_out(
        &self,
        group: GroupIndex,
        mut available: f64,
        threads: &[f64],
        weights: &[f64],
        cores: &mut [f64],
    ) {
        enum Child {
            Load(LoadIndex),
            Group(GroupIndex),
        }
        let scene = self.scene;
        let loads = || (0..threads.len()).filter(|&load| threads[load] > 0.0);
        let own = loads().filter(|&load| scene.loads[load].group == group);
        let own = own.map(|load| {
            let weight = threads[load] * f64::from(scene.default_weight);
            (Child::Load(load), threads[load], weight)
        });
        let below = (0..weights.len())
            .filter(|&child| scene.groups[child].parent == Some(group) && weights[child] > 0.0);
        let below = below.map(|child| {
            let inside = loads().filter(|&load| scene.contains(child, load));
            let wanted = inside.map(|load| threads[load]).sum();
            (Child::Group(child), wanted, weights[child])
        });
        let mut children: Vec<(Child, f64, f64)> = own.chain(below).collect();
        children.sort_by(|a, b| (a.1 / a.2).total_cmp(&(b.1 / b.2)));

        let mut weight_left: f64 = children.iter().map(|child| child.2).sum();
        for (child, wanted, weight) in children {
            let got = wanted.min(available * weight / weight_left.max(weight));
            available -= got;
            weight_left -= weight;
            match child {
                Child::Load(load) => cores[load] += got,
                Child::Group(child) => self.share_out(child, got, threads, weights, cores),
            }
        }
    }
}
