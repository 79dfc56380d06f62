//! The week's figures, from the third day on. They come from the pods and the load, not from Pipe.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use anyhow::{Result, ensure};

use crate::fleet::control::world::{Behaviour, DAY, Replica};
use crate::fleet::made_up_fleet::CORES;
use crate::fleet::width;

#[derive(Default)]
pub struct Score {
    start: u64,
    nodes: Vec<String>,
    /// By day: the cores used and requested at its peak.
    peaks: BTreeMap<u64, (f64, f64)>,
    /// By hour and pod: whether it used more than it requested at any scrape.
    exceeded: HashMap<(u64, String), bool>,
    widths: Vec<f64>,
    /// Each pod's request, and whether its last resize was a raise. These two are of the whole week.
    sizes: HashMap<String, (i64, Option<bool>)>,
    reversed_resizes: usize,
    /// By workload, old node and new node: when.
    moves: HashMap<[String; 3], u64>,
    evictions: usize,
    reversed_moves: usize,
    pub most_unavailable: usize,
}

impl Score {
    pub fn new(start: u64, nodes: &[String]) -> Self {
        Self {
            start,
            nodes: nodes.to_vec(),
            ..Self::default()
        }
    }

    pub fn add_scrape(&mut self, replicas: &[Replica], behaviours: &[Behaviour], time: u64) {
        for Replica {
            pod, millicores, ..
        } in replicas
        {
            let (old, was_raise) = self.sizes.entry(pod.clone()).or_insert((*millicores, None));
            if old != millicores {
                let is_raise = *millicores > *old;
                self.reversed_resizes +=
                    usize::from(was_raise.replace(is_raise) == Some(!is_raise));
                *old = *millicores;
            }
        }
        let elapsed = time - self.start - 1;
        if elapsed < 2 * DAY {
            return;
        }
        let mut loads = HashMap::<_, f64>::from_iter(self.nodes.iter().map(|node| (node, 0.0)));
        let (mut used, mut requested) = (0.0, 0.0);
        for (replica, Behaviour { cores, .. }) in replicas.iter().zip(behaviours) {
            let request = replica.millicores as f64 / 1000.0;
            (used, requested) = (used + cores, requested + request);
            *loads.entry(&replica.node).or_default() += 100.0 * cores / CORES;
            *self
                .exceeded
                .entry((elapsed / 3600, replica.pod.clone()))
                .or_default() |= *cores > request;
        }
        self.widths.push(width(loads.into_values()));
        let peak = self.peaks.entry(elapsed / DAY).or_default();
        if used > peak.0 {
            *peak = (used, requested);
        }
    }

    /// A move is reversed if, within a day, a pod of its workload goes the other way.
    pub fn add_pass(&mut self, printed: &str, now: u64) {
        for line in printed.lines() {
            if let [workload, "moved", _, "from", from, "to", to] =
                line.split(' ').collect::<Vec<_>>()[..]
            {
                let back = self.moves.get(&[workload, to, from].map(String::from));
                self.reversed_moves += usize::from(back.is_some_and(|then| now - then < DAY));
                self.moves
                    .insert([workload, from, to].map(String::from), now);
                self.evictions += 1;
            }
        }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            self.slacks()
                .iter()
                .all(|slack| (0.0..=20.0).contains(slack)),
            "{self}"
        );
        ensure!(self.exceeding() < 10.0 && self.level() >= 90.0, "{self}");
        ensure!(self.most_unavailable == 1, "{self}");
        ensure!(self.reversed_resizes + self.reversed_moves == 0, "{self}");
        Ok(())
    }

    fn slacks(&self) -> Vec<f64> {
        (self.peaks.values())
            .map(|(used, requested)| 100.0 * (1.0 - used / requested))
            .collect()
    }

    fn exceeding(&self) -> f64 {
        100.0 * self.exceeded.values().filter(|&&it| it).count() as f64 / self.exceeded.len() as f64
    }

    fn level(&self) -> f64 {
        100.0 * self.widths.iter().filter(|&&it| it <= 10.0).count() as f64
            / self.widths.len() as f64
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "slack {:.1?}%; use over the request in {:.1}% of container-hours; width within 10 points \
             {:.1}% of the time, {:.1} on average; {} evictions, {} reversed; {} resizes reversed; \
             at most {} of a workload unavailable",
            self.slacks(),
            self.exceeding(),
            self.level(),
            self.widths.iter().sum::<f64>() / self.widths.len() as f64,
            self.evictions,
            self.reversed_moves,
            self.reversed_resizes,
            self.most_unavailable,
        )
    }
}

/// Replays a watch of the pods, and gives the most that any workload lacked at once.
pub fn most_unavailable(watched: &str) -> usize {
    let mut workloads = HashMap::<_, (HashSet<_>, usize)>::new();
    let mut most = 0;
    for line in watched.lines() {
        if let [event, app, uid, phase] = line.split(' ').collect::<Vec<_>>()[..] {
            let (ready, replicas) = workloads.entry(app).or_default();
            match event != "DELETED" && phase == "Running" {
                true => ready.insert(uid),
                false => ready.remove(uid),
            };
            *replicas = ready.len().max(*replicas);
            most = most.max(*replicas - ready.len());
        }
    }
    most
}
