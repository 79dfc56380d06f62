//! The greedy search: relieve the hottest node with the pod that helps most, and repeat.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use pipe_view::text::counted;

use super::destinations::Destinations;
use super::guards::{Blocker, Guards};
use super::inputs::{Observed, Policy};
use super::load::{Loads, Measured};
use super::plan::{Move, Plan, PlannedNode, Steering};
use super::pool::{NodeInfo, Pool, pods_by_node};
use crate::cluster::model::{Pod, WorkloadId};
use crate::cluster::scheduler::Scheduler;

/// A plan aims at this share of `--max-width`, so that a small drift does not call for another.
const WIDTH_GOAL: f64 = 0.85;
/// A node this many points under the target has room to spare, and gives up nothing.
const SPARE_POINTS: f64 = 20.0;
/// A move that relieves its node by fewer points is not worth an eviction.
const MIN_RELIEF: f64 = 0.5;
/// A pod's score is multiplied by this if it uses more than it requests, and again if it delays
/// its neighbors.
const PREFERENCE: f64 = 1.25;
/// A pod's score is multiplied by this once the plan has used up its disruption budget. If it still
/// scores best, its move is deferred to a later run, which costs fewer evictions than moving
/// several lesser pods now.
const DEFERRAL: f64 = 0.8;
/// Nodes within this many points of a planned destination are as good as it.
const DESTINATION_SLACK: f64 = 1.0;

/// A pod that may move.
struct Candidate<'a> {
    pod: &'a Pod,
    replacement: Cow<'a, Pod>,
    load: Measured,
}

struct Planner<'a> {
    policy: Policy<'a>,
    guards: Guards<'a>,
    /// The guards, with the moves so far counted against their disruption budgets.
    spent: Guards<'a>,
    /// With the moves so far, but without the deferred ones.
    scheduler: Scheduler<'a>,
    loads: Loads<'a>,
    /// As it would be after all the moves so far, deferred ones included.
    pool: Pool,
    /// The pods that have not been moved, by their node's index in `pool`.
    pods: Vec<Vec<&'a Pod>>,
    /// How many more pods each node may give up.
    allowed: Vec<usize>,
    /// For each workload, the smallest load that found no destination. Sources only get cooler
    /// and destinations fuller, so a search for that load or more would fail again.
    unplaceable: HashMap<&'a WorkloadId, f64>,
    /// Whether some pod that would have helped found no destination.
    lacks_room: bool,
    mean: f64,
    steering: Steering,
    largest_cores: f64,
}

pub fn plan<'a>(observed: &'a Observed<'a>, policy: Policy<'a>) -> Plan {
    let (mut planner, nodes_without_data) = Planner::new(observed, policy);
    let mut pool = planner.pool.clone();
    let before: Vec<_> = pool.nodes.iter().map(|p| p.utilization).collect();
    let width_points = pool.width();
    let (staying, remedies) = planner.staying();
    let had_source = planner.source(width_points > policy.max_width).is_some();

    let is_wide = width_points > policy.max_width;
    let (mut moves, mut deferred_moves) = (Vec::new(), 0);
    let mut warmest_before = 0.0_f64;
    while moves.len().max(deferred_moves) < policy.max_moves
        && let Some(from) = planner.source(is_wide)
    {
        let Some((candidate, to)) = planner.choose(from) else {
            planner.allowed[from] = 0;
            continue;
        };
        let Candidate { pod, load, .. } = candidate;
        // The search counts deferred moves as made, so check this one against the pool without them.
        let (source, info) = (&pool.nodes[from], &pool.nodes[to]);
        if planner.has_budget(pod) && info.is_cool_for(load.cores, source, planner.steering) {
            warmest_before = warmest_before.max(info.utilization + DESTINATION_SLACK);
            moves.extend(describe(&candidate, source, info));
            planner.spent.spend(pod, &candidate.replacement);
            // The old pod's requests stay reserved, as they do until it has stopped.
            (planner.scheduler).reserve(info.index, &candidate.replacement.requests);
            planner.scheduler.relocate(pod, info.index);
            pool.add_load(from, -load.cores);
            pool.add_load(to, load.cores);
        } else {
            deferred_moves += 1;
        }
        planner.make(pod, load, from, to);
    }

    let node = |(info, utilization): (&NodeInfo, f64)| PlannedNode {
        name: info.name.clone(),
        uid: observed.cluster.nodes[info.index].uid.clone(),
        exclusive_cores: observed.cluster.nodes[info.index].cores - info.cores,
        utilization,
        predicted_utilization: info.utilization,
    };
    Plan {
        schema: 1,
        created_at: observed.now,
        node_selector: policy.node_selector.map(str::to_owned),
        allowed: policy.allowed.clone(),
        mean_utilization: planner.mean,
        width_points,
        predicted_width_points: pool.width(),
        steering: Steering {
            warmest_before: warmest_before.min(planner.mean),
            ..planner.steering
        },
        remedies: planner.remedies(remedies, had_source, moves.len()),
        moves,
        deferred_moves,
        staying,
        nodes: pool.nodes.iter().zip(before).map(node).collect(),
        nodes_without_data,
    }
}

fn describe(candidate: &Candidate, from: &NodeInfo, to: &NodeInfo) -> Option<Move> {
    let Candidate { pod, load, .. } = candidate;
    Some(Move {
        workload: pod.workload.clone()?,
        pod: pod.name.clone(),
        pod_uid: pod.uid.clone(),
        from: from.name.clone(),
        to: to.name.clone(),
        used_cores: load.cores,
        request_cores: pod.requests.cores(),
        delays_others: load.delays_others,
    })
}

impl<'a> Planner<'a> {
    fn new(observed: &'a Observed<'a>, policy: Policy<'a>) -> (Self, Vec<String>) {
        let loads = Loads::new(observed);
        let mut by_node = pods_by_node(&observed.cluster.pods);
        let (mut nodes, mut pods, mut without_data) = (Vec::new(), Vec::new(), Vec::new());
        let all = observed.cluster.nodes.iter().enumerate();
        for (index, node) in all.filter(|(_, node)| !node.outside_pool) {
            let mut here = by_node.remove(&*node.name).unwrap_or_default();
            let Some(utilization) = loads.utilization(node, &here) else {
                without_data.push(node.name.clone());
                continue;
            };
            nodes.push(NodeInfo {
                name: node.name.clone(),
                index,
                cores: loads.shared_cores(node),
                utilization,
            });
            here.retain(|pod| policy.covers(pod));
            pods.push(here);
        }
        // Someone else is draining or repairing a node that is out of service.
        let allowed = |info: &NodeInfo| {
            policy.max_moves_per_node * usize::from(observed.cluster.nodes[info.index].in_service)
        };
        let pool = Pool::new(nodes);
        let mean = pool.mean();
        let guards = Guards::new(
            observed.cluster,
            policy.allowed,
            observed.history,
            observed.now,
        );
        let planner = Self {
            policy,
            spent: guards.clone(),
            guards,
            scheduler: Scheduler::new(observed.cluster),
            loads,
            pods,
            allowed: pool.nodes.iter().map(allowed).collect(),
            unplaceable: HashMap::new(),
            lacks_room: false,
            mean,
            steering: Steering {
                warmest_before: mean,
                warmest_after: mean.min(policy.target_utilization)
                    + policy.max_width * WIDTH_GOAL / 2.0,
            },
            largest_cores: pool.nodes.iter().map(|p| p.cores).fold(0.0, f64::max),
            pool,
        };
        (planner, without_data)
    }

    fn is_hot(&self, info: &NodeInfo) -> bool {
        info.utilization > self.mean.max(self.policy.target_utilization - SPARE_POINTS)
    }

    /// The hottest node that should give up a pod. The width ignores the hottest twentieth of the
    /// nodes, so a node far above the mean is relieved even when the band is narrow.
    fn source(&self, was_wide: bool) -> Option<usize> {
        let mut hottest = self.pool.coolest_first().rev();
        let (at, info) = hottest.find(|&(at, _)| self.allowed[at] > 0)?;
        let is_wide = was_wide && self.pool.width() > self.policy.max_width * WIDTH_GOAL;
        let is_outlier = info.utilization > self.mean + self.policy.max_width;
        (self.is_hot(info) && (is_wide || is_outlier)).then_some(at)
    }

    fn movable(&self, pod: &'a Pod) -> Result<Candidate<'a>, Blocker> {
        let replacement = self.guards.check(pod, &self.scheduler)?;
        if self.loads.owns_cpus(&replacement) {
            return Err(Blocker::OwnsCpus);
        }
        let load = self.loads.measured(pod).filter(|load| load.is_sustained);
        Ok(Candidate {
            pod,
            replacement,
            load: load.ok_or(Blocker::ShortHistory)?,
        })
    }

    fn has_budget(&self, movable: &Pod) -> bool {
        self.spent.check(movable, &self.scheduler).is_ok()
    }

    /// The pod that best relieves this node and has somewhere to go, and where it goes.
    fn choose(&mut self, from: usize) -> Option<(Candidate<'a>, usize)> {
        let source = &self.pool.nodes[from];
        let excess = source.utilization - self.mean;
        let mut candidates = Vec::new();
        for &pod in &self.pods[from] {
            let Ok(candidate) = self.movable(pod) else {
                continue;
            };
            let load = candidate.load;
            let points = source.points(load.cores);
            // A pod that takes its node past the mean still helps, but less than a closer one.
            let relief = points.min(excess * excess / points);
            let preferences = [load.cores > pod.requests.cores(), load.delays_others];
            let score = relief * PREFERENCE.powi(preferences.into_iter().map(i32::from).sum());
            if relief >= MIN_RELIEF {
                let deferral = if self.has_budget(pod) { 1.0 } else { DEFERRAL };
                candidates.push((score * deferral, candidate));
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        candidates.into_iter().find_map(|(_, candidate)| {
            let to = self.destination(&candidate, from);
            self.lacks_room |= to.is_none();
            Some((candidate, to?))
        })
    }

    /// The coolest node that can take the pod.
    fn destination(&mut self, candidate: &Candidate<'a>, from: usize) -> Option<usize> {
        let (pod, cores) = (candidate.pod, candidate.load.cores);
        let workload = pod.workload.as_ref()?;
        if self
            .unplaceable
            .get(workload)
            .is_some_and(|&least| cores >= least)
        {
            return None;
        }
        let source = &self.pool.nodes[from];
        let mut warmest = self.steering.warmest_after - 100.0 * cores / self.largest_cores;
        // A move between two nodes that are both inside the band does not narrow it.
        let half_band = self.policy.max_width * WIDTH_GOAL / 2.0;
        if source.utilization <= self.mean + half_band {
            warmest = warmest.min(self.mean - half_band);
        }
        // Working out a pod's rules costs more than all the rest, so it waits for a cool node.
        let mut rules = None;
        let work_out = || Destinations::new(&self.scheduler, pod, &candidate.replacement);
        let destination = (self.pool.coolest_first())
            .take_while(|(_, info)| info.utilization <= warmest)
            .filter(|(_, info)| info.is_cool_for(cores, source, self.steering))
            .find(|(_, info)| rules.get_or_insert_with(work_out).include(info.index));
        if destination.is_none() && rules.is_none_or(|it| it.are_the_same_for_every_replica()) {
            self.unplaceable.insert(workload, cores);
        }
        destination.map(|(at, _)| at)
    }

    fn make(&mut self, pod: &Pod, load: Measured, from: usize, to: usize) {
        self.allowed[from] -= 1;
        self.pods[from].retain(|other| !std::ptr::eq(*other, pod));
        self.pool.add_load(from, -load.cores);
        self.pool.add_load(to, load.cores);
    }

    /// Counts the pods on hot nodes that cannot move: by reason, and by remedy.
    fn staying(&self) -> (BTreeMap<String, usize>, BTreeMap<String, usize>) {
        let hot = self.pool.coolest_first().filter(|(_, p)| self.is_hot(p));
        let (mut reasons, mut remedies) = (BTreeMap::new(), BTreeMap::new());
        for pod in hot.flat_map(|(at, _)| &self.pods[at]) {
            if let Err(blocker) = self.movable(pod) {
                *reasons.entry(blocker.reason().to_owned()).or_default() += 1;
                if let Some(remedy) = blocker.remedy(pod) {
                    *remedies.entry(remedy).or_default() += 1;
                }
            }
        }
        (reasons, remedies)
    }

    /// What would let the plan go further, if it leaves the pool uneven. `of_pods` has the number of
    /// pods that each remedy would free.
    fn remedies(
        &self,
        of_pods: BTreeMap<String, usize>,
        had_source: bool,
        moves: usize,
    ) -> Vec<String> {
        let (policy, nodes) = (self.policy, &self.pool.nodes);
        let has_outlier = (nodes.iter()).any(|it| it.utilization > self.mean + policy.max_width);
        if self.pool.width() <= policy.max_width && !has_outlier {
            return Vec::new();
        }
        if !had_source && policy.max_moves_per_node > 0 {
            let spare = policy.target_utilization - SPARE_POINTS;
            return vec![format!(
                "No node in service is above both the mean and {spare:.0}%, under which it has room \
                 to spare; a lower --target-utilization lowers that."
            )];
        }
        let mut of_pods = Vec::from_iter(of_pods);
        of_pods.sort_by_key(|&(_, pods)| Reverse(pods));
        let of_pods = (of_pods.into_iter())
            .map(|(remedy, pods)| format!("For {}: {remedy}.", counted(pods, "pod")));
        let mut remedies = Vec::from_iter(of_pods);
        if moves >= policy.max_moves || policy.max_moves_per_node == 0 {
            remedies.push("Raise --max-moves and --max-moves-per-node, or plan again.".into());
        } else if self.lacks_room {
            remedies.push(
                "Some pods fit on no cooler node: by their requests, which `kubectl pipe advise` \
                 may lower, by their rules, or within --target-utilization. Or add a node."
                    .into(),
            );
        } else if moves == 0 && remedies.is_empty() {
            remedies.push(
                "The hot nodes' load is not of pods that Pipe can move; `kubectl pipe top node/NAME` \
                 shows whose it is."
                    .into(),
            );
        }
        remedies
    }
}
