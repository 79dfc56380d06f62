//! Carries out a plan one move at a time, looking at the cluster again before each.

use std::collections::HashSet;
use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use k8s_openapi::jiff::SignedDuration;
use kube::Client;
use kube::api::ListParams;

use super::eviction::{Answer, evict};
use super::{history, snapshot, taints};
use crate::clock::Clock;
use crate::cluster::lease::Lease;
use crate::cluster::model::{Cluster, Pod, WorkloadId};
use crate::cluster::reader::Reader;
use crate::cluster::scheduler::Scheduler;
use crate::rebalance::destinations::Destinations;
use crate::rebalance::guards::{Blocker, Guards};
use crate::rebalance::plan::{Move, Outcome, Plan, RunHistory};
use crate::rebalance::pool::Pool;
use crate::rebalance::review::{Stale, movable, review};

/// How long a workload is left alone after its move went wrong.
const BACKOFF: SignedDuration = SignedDuration::from_hours(24);
/// After this many moves went wrong, the fault is more likely the cluster's than a workload's.
const MAX_FAILURES: usize = 3;
/// No pod is evicted on figures older than this, however long replacements take.
const MAX_RUN_AGE: SignedDuration = SignedDuration::from_hours(1);
/// How long the scheduler gets to see new taints. It watches nodes and pods separately, so it could
/// otherwise see the replacement first.
const TAINT_DELAY: Duration = Duration::from_millis(250);

pub struct Options<'a> {
    /// How long a replacement may take to be ready.
    pub timeout: Duration,
    pub clock: Clock,
    /// No move begins after this.
    pub deadline: Option<Instant>,
    /// Ends the run, but only between steps, so that no taint or eviction is left half done.
    pub stop: Pin<&'a mut dyn Future<Output = ()>>,
    pub report: &'a dyn Fn(&Move, &Outcome),
}

struct Run<'a> {
    client: &'a Client,
    lease: &'a Lease,
    plan: &'a Plan,
    options: Options<'a>,
    history: RunHistory,
    cluster: Cluster,
    pool: Pool,
    /// The pool's nodes whose load is unknown. They are never a destination.
    unmeasured: Vec<String>,
    tainted: HashSet<String>,
    moved: HashSet<&'a WorkloadId>,
    refused: HashSet<&'a WorkloadId>,
}

/// Gives the outcome of each move, and the width that they leave.
pub async fn apply<'a>(
    client: &'a Client,
    lease: &'a Lease,
    plan: &'a Plan,
    options: Options<'a>,
) -> Result<(Vec<Outcome>, f64)> {
    let mut run = Run::begin(client, lease, plan, options).await?;
    let (mut outcomes, mut failures) = (Vec::new(), 0);
    for step in &plan.moves {
        if run.options.deadline.is_some_and(|at| Instant::now() > at) {
            break;
        }
        ensure!(
            run.options.clock.now().duration_since(plan.created_at) < MAX_RUN_AGE,
            "stopped, because the plan is now over {MAX_RUN_AGE:#} old; make a new one"
        );
        let outcome = run.make(step).await?;
        (run.options.report)(step, &outcome);
        if !matches!(outcome, Outcome::Moved(_) | Outcome::Skipped(_)) {
            let until = run.options.clock.now() + BACKOFF;
            run.history.backoff.insert(step.workload.to_string(), until);
            history::save(lease, &run.history).await?;
            failures += 1;
            ensure!(
                failures < MAX_FAILURES,
                "stopped, because {failures} moves went wrong"
            );
        }
        outcomes.push(outcome);
    }
    Ok((outcomes, run.pool.width()))
}

impl<'a> Run<'a> {
    async fn begin(
        client: &'a Client,
        lease: &'a Lease,
        plan: &'a Plan,
        options: Options<'a>,
    ) -> Result<Self> {
        let cluster = Reader::all(client)
            .pool(plan.node_selector.as_deref())
            .await?;
        let (mut history, now) = (history::read(client).await?, options.clock.now());
        history.backoff.retain(|_, until| *until > now);
        let pool = review(plan, &cluster, &history, now).map_err(|stale| {
            anyhow!("the plan is stale: {stale}; nothing was evicted, so make a new one")
        })?;
        let measured: HashSet<_> = pool.nodes.iter().map(|info| &info.name).collect();
        let of_pool = cluster.nodes.iter().filter(|node| !node.outside_pool);
        let names = of_pool.map(|node| node.name.clone());
        Ok(Self {
            unmeasured: names.filter(|name| !measured.contains(name)).collect(),
            cluster,
            client,
            lease,
            plan,
            options,
            history,
            pool,
            tainted: HashSet::new(),
            moved: HashSet::new(),
            refused: HashSet::new(),
        })
    }

    async fn make(&mut self, step: &'a Move) -> Result<Outcome> {
        let skipped = |why: &str| Ok(Outcome::Skipped(why.to_owned()));
        if self.refused.contains(&step.workload) {
            return skipped("an eviction of its workload was refused");
        }
        if let Err(stale) = self.recheck(step).await? {
            return skipped(&stale.to_string());
        }
        let from = self.pool.find(&step.from).expect("the review found it");
        self.steer(step, from).await?;
        if !self.has_room(step).await? {
            return skipped("it no longer fits on a cooler node");
        }
        let source = self.pool.nodes[from].index;
        snapshot::renew_node(&mut self.cluster, self.client, source).await?;
        if !self.cluster.nodes[source].in_service {
            return skipped(Blocker::NodeOutOfService.reason());
        }
        // Tainting a large pool takes a while.
        let (pod, known) = match self.recheck(step).await? {
            Ok(found) => found,
            Err(stale) => return skipped(&stale.to_string()),
        };
        self.pause(Duration::ZERO).await?;
        self.history.count_eviction(self.options.clock.now());
        history::save(self.lease, &self.history).await?;
        let utilization = self.pool.nodes[from].utilization;
        if let Answer::Refused(why) = evict(self.client, step, utilization).await? {
            self.refused.insert(&step.workload);
            return skipped(&format!("the API server refused: {why}"));
        }
        self.moved.insert(&step.workload);
        self.pool.add_load(from, -step.used_cores);
        let outcome = self.follow(step, &pod, &known).await;
        outcome.map_err(|error| error.context(format!("after evicting {}", step.name())))
    }

    /// The pod as it is now, and the UIDs of all the pods of its workload.
    async fn recheck(&mut self, step: &Move) -> Result<Result<(Pod, HashSet<String>), Stale>> {
        let started = Instant::now();
        loop {
            let namespace = &step.workload.namespace;
            snapshot::renew_namespace(&mut self.cluster, self.client, namespace).await?;
            let is_backing_off = self
                .history
                .backoff
                .contains_key(&step.workload.to_string());
            let found = self.judge(step, |pod, _| pod.clone());
            match found {
                // The last replacement is ready, but its controller does not count it yet.
                Err(Stale::Blocked(_, Blocker::Degraded | Blocker::RollingOut))
                    if self.moved.contains(&step.workload)
                        && !is_backing_off
                        && started.elapsed() < self.options.timeout => {}
                found => {
                    let pods = self.cluster.pods.iter();
                    let replicas = pods.filter(|pod| pod.workload.as_ref() == Some(&step.workload));
                    let uids = replicas.map(|pod| pod.uid.clone());
                    return Ok(found.map(|pod| (pod, uids.collect())));
                }
            }
            self.pause(started.elapsed()).await?;
        }
    }

    /// Checks the move against the cluster as it is known, and then looks at where its pod could go.
    fn judge<T>(
        &self,
        step: &Move,
        look: impl FnOnce(&Pod, Destinations) -> T,
    ) -> Result<T, Stale> {
        let (cluster, now) = (&self.cluster, self.options.clock.now());
        let guards = Guards::new(cluster, &self.plan.allowed, &self.history, now);
        let scheduler = Scheduler::new(cluster);
        let (pod, replacement) = movable(step, &cluster.pods, &guards, &scheduler)?;
        Ok(look(pod, Destinations::new(&scheduler, pod, &replacement)))
    }

    /// Taints the nodes that should not take this move's replacement, and no others.
    async fn steer(&mut self, step: &Move, from: usize) -> Result<()> {
        let source = &self.pool.nodes[from];
        let measured = self.pool.nodes.iter().map(|info| {
            let is_cool = info.is_cool_for(step.used_cores, source, self.plan.steering);
            (info.name.as_str(), !is_cool)
        });
        let wanted = measured.chain(self.unmeasured.iter().map(|name| (name.as_str(), true)));
        let changes = wanted.filter(|&(name, tainted)| self.tainted.contains(name) != tainted);
        let changes: Vec<_> = changes.collect();
        taints::set(self.client, &changes).await?;
        if !changes.is_empty() {
            tokio::time::sleep(TAINT_DELAY).await;
        }
        for (name, tainted) in changes {
            match tainted {
                true => self.tainted.insert(name.to_owned()),
                false => self.tainted.remove(name),
            };
        }
        Ok(())
    }

    /// Whether a node that is not tainted would take the replacement now.
    async fn has_room(&mut self, step: &Move) -> Result<bool> {
        let cool =
            (self.pool.coolest_first()).filter(|(_, info)| !self.tainted.contains(&info.name));
        let cool = cool.map(|(_, info)| info.index);
        let likely = self.judge(step, |_, nodes| {
            Vec::from_iter(cool.filter(|&it| nodes.include(it)))
        });
        for node in likely.unwrap_or_default() {
            snapshot::renew_node(&mut self.cluster, self.client, node).await?;
            if self.judge(step, |_, nodes| nodes.include(node)) == Ok(true) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Waits for the replacement, and counts its load on the node that the scheduler gave it.
    async fn follow(&mut self, step: &Move, pod: &Pod, known: &HashSet<String>) -> Result<Outcome> {
        let siblings = match pod.labels.get("pod-template-hash") {
            Some(hash) => ListParams::default().labels(&format!("pod-template-hash={hash}")),
            None => ListParams::default().fields(&format!("metadata.name={}", pod.name)),
        };
        let is_replacement = |new: &Pod| {
            new.workload == pod.workload && !known.contains(&new.uid) && !new.is_terminating()
        };
        let started = Instant::now();
        let (node, is_ready) = loop {
            let pods = self.reader(step).pods(siblings.clone()).await?;
            let is_late = started.elapsed() >= self.options.timeout;
            match pods.into_iter().find(is_replacement) {
                Some(new) if new.ready || new.unschedulable || is_late => {
                    break (new.node, new.ready);
                }
                None if is_late => return Ok(Outcome::NotReady),
                _ => self.pause(started.elapsed()).await?,
            }
        };
        let Some(node) = node else {
            return Ok(Outcome::Pending);
        };
        let info = self.pool.find(&node);
        if let Some(at) = info {
            self.pool.add_load(at, step.used_cores);
        }
        let is_astray = info.is_none() && !self.plan.allowed.leaving_pool;
        Ok(
            match (is_ready, is_astray || self.tainted.contains(&node)) {
                (false, _) => Outcome::NotReady,
                (true, true) => Outcome::CameBack(node),
                (true, false) => Outcome::Moved(node),
            },
        )
    }

    /// Sleeps for longer the longer it has `waited`, and fails if the run is asked to stop.
    async fn pause(&mut self, waited: Duration) -> Result<()> {
        let length = (waited / 4).clamp(Duration::from_millis(50), Duration::from_secs(2));
        tokio::select! {
            biased;
            () = &mut self.options.stop => bail!("interrupted"),
            () = tokio::time::sleep(length) => Ok(()),
        }
    }

    fn reader<'s>(&'s self, step: &'s Move) -> Reader<'s> {
        Reader {
            client: self.client,
            namespace: Some(&step.workload.namespace),
        }
    }
}
