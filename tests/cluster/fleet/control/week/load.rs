//! The workloads, and what their pods use and wait where they are.

use std::collections::HashMap;
use std::f64::consts::TAU;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use serde_json::json;

use crate::fleet::control::enrol;
use crate::fleet::control::world::{Behaviour, DAY, Replica};
use crate::fleet::made_up_fleet::{CORES, MadeUpFleet, deployment};

const NAMESPACES: usize = 16;
/// Of the nodes' cores, at the daily peak.
const PEAK_UTILIZATION: f64 = 0.6;
/// The templates must fit on the nodes, or there would be no fleet to begin with.
const MOST_REQUESTED: f64 = 0.88;

struct Service {
    replicas: u32,
    /// Of one replica.
    peak_cores: f64,
    request: f64,
    peak_hour: f64,
    /// Its use at night, over that at its peak.
    trough: f64,
}

pub struct Load {
    seed: u64,
    services: HashMap<String, Service>,
}

impl Load {
    pub fn create(fleet: &MadeUpFleet, seed: u64, nodes: usize) -> Result<Self> {
        let (mut random, cores) = (fastrand::Rng::with_seed(seed), CORES * nodes as f64);
        let total = |all: &[Service], of: fn(&Service) -> f64| {
            all.iter()
                .map(|it| of(it) * f64::from(it.replicas))
                .sum::<f64>()
        };
        let services = loop {
            let mut services = Vec::new();
            while total(&services, |it| it.peak_cores) < PEAK_UTILIZATION * cores {
                services.push(Service::draw(&mut random));
            }
            if total(&services, |it| it.request) < MOST_REQUESTED * cores {
                break services;
            }
        };
        let named = |at: usize| (format!("team-{}", at % NAMESPACES), format!("service-{at}"));
        (0..NAMESPACES).try_for_each(|at| enrol(fleet, &named(at).0))?;
        // The largest first, so that they find room.
        let mut order = Vec::from_iter(services.iter().enumerate());
        order.sort_by(|a, b| b.1.request.total_cmp(&a.1.request));
        for &(at, service) in &order {
            let (namespace, name) = named(at);
            let workload = deployment(&namespace, &name, service.replicas, service.request, 0.0);
            let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
            fleet.api.change("POST", &path, workload.clone())?;
            fleet.wait_for(&workload)?;
            fleet.add_budget((&namespace, &name), &name, json!({"maxUnavailable": 1}), 1)?;
        }
        let services = services
            .into_iter()
            .enumerate()
            .map(|(at, it)| (named(at).1, it));
        Ok(Self {
            seed,
            services: services.collect(),
        })
    }

    /// A full node gives each pod less than it wants. Waiting rises steeply with the node's load, and
    /// falls most on the pods that use more than they request.
    pub fn behave(&self, replicas: &[Replica], time: u64) -> Vec<Behaviour> {
        let wanted = Vec::from_iter(replicas.iter().map(|it| self.demand(it, time)));
        let mut load = HashMap::<_, f64>::new();
        for (replica, cores) in replicas.iter().zip(&wanted) {
            *load.entry(&replica.node).or_default() += cores / CORES;
        }
        let behaviour = |(replica, wanted): (&Replica, f64)| {
            let load = load[&replica.node];
            let cores = wanted / load.max(1.0);
            let overuse = (1000.0 * cores / replica.millicores as f64).clamp(0.25, 4.0);
            let waiting = cores * (0.005 + 0.5 * load.min(1.0).powi(8) * overuse) + wanted - cores;
            Behaviour { cores, waiting }
        };
        replicas.iter().zip(wanted).map(behaviour).collect()
    }

    /// A daily cycle. Each day, each replica and each scrape is up to 3% off.
    fn demand(&self, replica: &Replica, time: u64) -> f64 {
        let service = &self.services[&replica.workload];
        let off = |name: &str, number: u64| {
            let mut hasher = DefaultHasher::new();
            (self.seed, name, number).hash(&mut hasher);
            0.97 + 0.06 * fastrand::Rng::with_seed(hasher.finish()).f64()
        };
        let phase = (time % DAY) as f64 / DAY as f64 - service.peak_hour / 24.0;
        let cycle = service.trough + (1.0 - service.trough) * (1.0 + (TAU * phase).cos()) / 2.0;
        service.peak_cores
            * cycle
            * off(&replica.workload, time / DAY)
            * off(&replica.pod, 0)
            * off(&replica.pod, time)
    }
}

impl Service {
    fn draw(random: &mut fastrand::Rng) -> Self {
        let peak_cores = 0.3 + random.f64();
        let error = 5_f64.powf(2.0 * random.f64() - 1.0);
        Self {
            replicas: random.u32(4..=20),
            peak_cores,
            request: (peak_cores * error * 100.0).round() / 100.0,
            peak_hour: 12.0 + 4.0 * random.f64(),
            trough: 0.3 + 0.3 * random.f64(),
        }
    }
}
