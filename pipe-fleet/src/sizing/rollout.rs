//! Whether a workload's pods, with other CPU settings, would be admitted and scheduled.

use pipe_core::model::identity::Qos;

use super::advice::{Advice, Note, Obstacle};
use super::need::keep_ownership;
use super::step::{is_a_change, keep_ownership_below};
use super::workload::Workload;
use crate::cluster::admission::{Admission, Replacing};
use crate::cluster::model::{Allowance, Cluster, Container, Pod, Restriction};
use crate::cluster::scheduler::{Overlap, Scheduler};

/// The cluster, less what the steps that were accepted so far will take.
pub struct Rollouts<'a> {
    admission: Admission<'a>,
    scheduler: Scheduler<'a>,
    /// The millicores that DaemonSets leave on each node.
    capacity: Vec<i64>,
    /// Why the room on the nodes is unknown, if it is.
    unread: Option<&'a str>,
    /// The pods are resized in place, so a cut needs no room for a new one.
    pub is_in_place: bool,
}

impl<'a> Rollouts<'a> {
    pub fn new(cluster: &'a Cluster, unread: Option<&'a str>) -> Self {
        let scheduler = Scheduler::new(cluster);
        let nodes = cluster.nodes.iter();
        let mut capacity = Vec::from_iter(nodes.map(|it| it.allocatable.get("cpu").unwrap_or(0)));
        for pod in cluster.pods.iter().filter(|pod| is_of_every_node(pod)) {
            if let Some(node) = scheduler.node_of(pod) {
                capacity[node] -= pod.requests.get("cpu").unwrap_or(0);
            }
        }
        Self {
            admission: Admission::new(cluster),
            scheduler,
            capacity,
            unread,
            is_in_place: false,
        }
    }

    /// The most millicores that any node which the workload may use could give one of its pods.
    pub fn largest_pod(&self, workload: &Workload) -> Option<i64> {
        if self.capacity.is_empty() || is_of_every_node(workload.pod) {
            return None;
        }
        let nodes = self.scheduler.allowed_nodes(workload.pod);
        Some(nodes.map(|node| self.capacity[node]).max().unwrap_or(0))
    }

    /// Cuts the steps of a workload's containers down to what can be rolled out, says what stood
    /// in the way, and reserves what they take.
    pub fn shorten_steps(&mut self, advice: &mut [Advice], workload: &Workload<'a>) {
        if advice.iter().all(|it| it.step.is_none()) {
            return;
        }
        if let Err(obstacle) = self.try_out(workload, advice, false) {
            let steps = Vec::from_iter(advice.iter_mut().map(|it| it.step.take()));
            let mut order = Vec::from_iter((0..).zip(steps).filter_map(|(at, it)| Some((at, it?))));
            // A cut may make room for a raise.
            order.sort_by_key(|&(at, step)| step.request > advice[at].container.cpu.request);
            for (at, step) in order {
                self.approach(workload, advice, at, step);
                let advice = &mut advice[at];
                match advice.step {
                    Some(taken) if taken == step => {}
                    Some(_) => advice.notes.push(Note::Shortened(obstacle.clone())),
                    None => advice.notes.push(Note::Blocked(obstacle.clone())),
                }
            }
        }
        if advice.iter().any(|it| it.step.is_some()) {
            let reserved = self.try_out(workload, advice, true);
            debug_assert_eq!(reserved, Ok(()), "these steps passed a moment ago");
        }
    }

    /// Gives one container as much of its step as passes: first of the limit, then of the request.
    fn approach(
        &mut self,
        workload: &Workload<'a>,
        all: &mut [Advice],
        at: usize,
        goal: Allowance,
    ) {
        let (pod, now) = (workload.pod, all[at].container.cpu);
        let is_tied = pod.qos() == Qos::Guaranteed;
        let mut best = now;
        for is_limit in [true, false] {
            let figure = |it: Allowance| if is_limit { it.limit } else { it.request };
            let (start, Some(end)) = (figure(best).unwrap_or(0), figure(goal)) else {
                continue;
            };
            // Bisects between what passes and what does not, starting with the whole step.
            let (mut good, mut bad, mut amount) = (start, end, end);
            while amount != good {
                let rounded = Some(match end > start {
                    true => keep_ownership_below(pod, &all[at], amount),
                    false => keep_ownership(pod, &all[at], amount),
                });
                let tried = Allowance {
                    request: if is_tied || !is_limit {
                        rounded
                    } else {
                        best.request
                    },
                    limit: if is_tied || is_limit {
                        rounded
                    } else {
                        best.limit
                    },
                };
                all[at].step = Some(tried);
                match self.try_out(workload, all, false) {
                    Ok(()) => (good, best) = (amount, tried),
                    Err(_) => bad = amount,
                }
                amount = good + (bad - good) / 2;
            }
        }
        all[at].step = Some(best).filter(|&best| is_a_change(now, best));
    }

    fn try_out(
        &mut self,
        workload: &Workload<'a>,
        advice: &[Advice],
        reserve: bool,
    ) -> Result<(), Obstacle> {
        let (old, controller) = (workload.pod, workload.controller);
        let controller = controller.expect("only a known controller is patched");
        let mut containers = controller.containers_after(old, self.is_in_place);
        for container in &mut containers {
            let own = advice.iter().find(|it| it.container.name == container.name);
            container.cpu = own.and_then(|it| it.step).unwrap_or(container.cpu);
        }
        let is_inverted = |it: &Container| it.cpu.limit.is_some() && it.cpu.request > it.cpu.limit;
        if containers.iter().any(is_inverted)
            || old.with_containers(containers.clone()).qos() != old.qos()
        {
            return Err(Obstacle::QosClass);
        }
        let new = (self.admission.admit(old, containers)).map_err(Obstacle::Refused)?;
        let grows = new.requests.get("cpu") > old.requests.get("cpu");
        if self.is_in_place && !grows {
            return Ok(());
        }
        if let Some(why) = self.unread.filter(|_| grows) {
            return Err(Obstacle::RoomUnknown(why.to_owned()));
        }
        let running = workload.pods.len() as u32;
        let change = Replacing {
            old: Some(old).filter(|_| running > 0),
            new: &new,
            pods: if running > 0 {
                running
            } else {
                controller.replicas
            },
            surges: controller.surges,
        };
        (self.admission.check_quotas(change)).map_err(Obstacle::Refused)?;

        let largest = grows.then(|| self.largest_pod(workload)).flatten();
        if largest.is_some_and(|largest| new.requests.get("cpu") > Some(largest))
            || !self.schedule(workload, &new, controller.surges, reserve && grows)
        {
            return Err(Obstacle::NoRoom);
        }
        if reserve {
            self.admission.spend(change);
        }
        Ok(())
    }

    /// Replaces each running pod in turn, and returns whether every new one found a node.
    fn schedule(&mut self, workload: &Workload<'a>, new: &Pod, surges: bool, keep: bool) -> bool {
        let scheduler = &mut self.scheduler;
        let template = workload.controller.map(|it| &it.template);
        let is_bound = is_of_every_node(new) || template.is_some_and(|it| it.node.is_some());
        // Pipe does not know which other nodes have its volume, its port or its device.
        let stays = [
            Restriction::Volume,
            Restriction::HostPort,
            Restriction::DeviceClaim,
        ];
        let stays = stays.iter().any(|it| new.restrictions.contains(it));
        let nodes = if stays { 0 } else { self.capacity.len() };
        let overlap = if surges {
            Overlap::Running
        } else {
            Overlap::Gone
        };

        // A CronJob between its runs has no pod to replace.
        if workload.pods.is_empty() && new.requests.get("cpu") > workload.pod.requests.get("cpu") {
            let filter = scheduler.filter(workload.pod, Overlap::Gone);
            let takes = |node| filter.allows(node) && scheduler.has_room(node, &new.requests);
            return self.capacity.is_empty() || (0..self.capacity.len()).any(takes);
        }

        let mut moves = Vec::new();
        let all_fit = workload.pods.iter().all(|&old| {
            let Some(from) = scheduler.node_of(old) else {
                return true;
            };
            if !surges {
                scheduler.release(from, &old.requests);
            }
            let has_room = |&node: &usize| scheduler.has_room(node, &new.requests);
            let to = if is_bound {
                Some(from).filter(has_room)
            } else {
                let filter = scheduler.filter(old, overlap);
                ([from].into_iter().chain(0..nodes)).find(|it| filter.allows(*it) && has_room(it))
            };
            if surges {
                scheduler.release(from, &old.requests);
            }
            if let Some(to) = to {
                scheduler.reserve(to, &new.requests);
                scheduler.relocate(old, to);
            }
            moves.push((old, from, to));
            to.is_some()
        });
        for (old, from, to) in moves.into_iter().filter(|_| !(all_fit && keep)) {
            to.inspect(|&to| scheduler.release(to, &new.requests));
            scheduler.reserve(from, &old.requests);
            scheduler.relocate(old, from);
        }
        all_fit
    }
}

fn is_of_every_node(pod: &Pod) -> bool {
    pod.restrictions.contains(&Restriction::Static)
        || (pod.workload.as_ref()).is_some_and(|id| id.kind == "daemonset")
}
