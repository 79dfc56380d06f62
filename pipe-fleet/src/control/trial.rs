//! Tries lower requests on one replica, and judges by its waiting. Nothing here does I/O.

use k8s_openapi::jiff::Timestamp;

use super::bounds::within_limits;
use super::change::Finding;
use super::decide::Settings;
use super::record::{Comparison, Trial};
use super::waiting::Waiting;
use crate::cluster::mark::Requests;
use crate::cluster::model::{Pod, Resource, Restriction};

/// A wait ratio is worse once it is over the expected one by this factor and by `MARGIN`.
const FACTOR: f64 = 1.25;
/// In thousandths.
const MARGIN: f64 = 20.0;
/// A verdict is waited for this many times as long as it should take.
const PATIENCE: u32 = 4;

pub enum Verdict {
    /// Its replica has gone.
    Void,
    Pending,
    /// Its replica has had it for too long without a verdict.
    Overdue,
    Passed(Vec<Finding>),
    /// With the containers that waited more.
    Failed(Vec<Finding>),
}

/// The replicas of one workload, and how they wait.
#[derive(Clone, Copy)]
pub struct Replicas<'a> {
    pub pods: &'a [&'a Pod],
    pub waiting: &'a Waiting,
}

impl<'a> Replicas<'a> {
    /// Takes the replica that waits most, because a cut would hurt it first.
    pub fn begin_in_place(self, now: &Requests, lower: Requests) -> Option<(Trial, &'a Pod)> {
        let is_steady = |pod: &&Pod| {
            pod.ready && !pod.restarts_on_resize && has_in_force(pod, &within_limits(pod, now))
        };
        let waited = |pod: &'a Pod| {
            let each = lower.keys().map(|name| self.waiting.of(pod, name));
            Some((each.sum::<Option<i32>>()?, pod))
        };
        let measured = self
            .pods
            .iter()
            .copied()
            .filter(is_steady)
            .filter_map(waited);
        let (_, pod) = measured.max_by_key(|&(waited, _)| waited)?;
        let before = lower
            .keys()
            .map(|name| Some((name.clone(), self.compare(pod, name)?)));
        let trial = Trial {
            before: before.collect::<Option<_>>()?,
            millicores: lower,
            pod_uid: Some(pod.uid.clone()),
            ..Trial::default()
        };
        Some((trial, pod))
    }

    /// A pod that does not exist yet has no past, so it is given the average one's.
    pub fn begin_on_a_new_pod(self, lower: Requests) -> Option<Trial> {
        let before = lower.keys().map(|name| {
            let own = self.waiting.mean(self.pods.iter().copied(), name)?;
            Some((
                name.clone(),
                Comparison {
                    own,
                    others: Some(own),
                },
            ))
        });
        Some(Trial {
            before: before.collect::<Option<_>>()?,
            millicores: lower,
            ..Trial::default()
        })
    }

    /// Also notes which new pod got the trial, and when its requests came into force.
    pub fn judge(self, trial: &mut Trial, settings: &Settings, now: Timestamp) -> Verdict {
        let is_its = |pod: &&&Pod| match &trial.pod_uid {
            Some(uid) => *uid == pod.uid,
            None => {
                pod.mark.as_ref().is_some_and(|it| it.is_on_trial)
                    && has_in_force(pod, &trial.millicores)
            }
        };
        let Some(&pod) = self.pods.iter().find(is_its) else {
            return if trial.pod_uid.is_some() {
                Verdict::Void
            } else {
                Verdict::Pending
            };
        };
        trial.pod_uid = Some(pod.uid.clone());
        let patience = PATIENCE * settings.trial.max(settings.interval);
        let undecided = match now >= *trial.deadline.get_or_insert(now + patience) {
            true => Verdict::Overdue,
            false => Verdict::Pending,
        };
        if !has_in_force(pod, &trial.millicores) {
            trial.since = None;
            return undecided;
        }
        let is_over = now >= *trial.since.get_or_insert(now) + settings.trial;

        let findings = Vec::from_iter(trial.before.iter().filter_map(|(container, &before)| {
            Some(Finding {
                pod: pod.name.clone(),
                container: container.clone(),
                before,
                after: self.compare(pod, container)?,
            })
        }));
        let is_measured = findings.len() == trial.before.len()
            && (self.pods.len() == 1 || findings.iter().all(|it| it.after.others.is_some()));
        // Until it is over, the figures still hold time from before it, and so understate any harm.
        match findings.iter().any(is_worse) {
            true => Verdict::Failed(findings.into_iter().filter(is_worse).collect()),
            false if is_over && is_measured && pod.ready => Verdict::Passed(findings),
            false => undecided,
        }
    }

    fn compare(self, pod: &Pod, container: &str) -> Option<Comparison> {
        let others = self
            .pods
            .iter()
            .copied()
            .filter(|other| other.uid != pod.uid);
        Some(Comparison {
            own: self.waiting.of(pod, container)?,
            others: self.waiting.mean(others, container),
        })
    }
}

/// The replica may be on a hotter node than the others, and the load on all of them may have
/// changed. So it is expected to wait as it did before, plus what the others gained.
fn is_worse(Finding { before, after, .. }: &Finding) -> bool {
    let gained = after
        .others
        .zip(before.others)
        .map_or(0, |(after, before)| after - before);
    let expected = (before.own + gained).max(after.others.unwrap_or(0));
    f64::from(after.own) > f64::from(expected) * FACTOR + MARGIN
}

fn has_in_force(pod: &Pod, requests: &Requests) -> bool {
    // The scheduler's sum counts what the kubelet has not yet taken away.
    let holds_more = pod.requests.get("cpu") > pod.total(Resource::Cpu).request;
    requests
        .iter()
        .all(|(name, &request)| pod.request_of(name) == Some(request))
        && !pod.restrictions.contains(&Restriction::Resizing)
        && !holds_more
}
