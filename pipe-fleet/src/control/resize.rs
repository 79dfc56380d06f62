//! The resizes that bring a workload's running pods to its record. Nothing here does I/O.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;

use super::bounds::{Bounds, with_requests, within_limits};
use super::change::{Decision, Hold, Resize, Resized};
use super::decide::Settings;
use super::record::Record;
use crate::cluster::admission::{Admission, Replacing};
use crate::cluster::mark::Requests;
use crate::cluster::model::{Cluster, Pod};
use crate::sizing::step;

/// After this many, something else is taken to be setting the pod's requests, and wins.
const MAX_CORRECTIONS: u32 = 5;
/// By then, every replica of the webhook has seen a change.
const WEBHOOK_LAG: Duration = Duration::from_mins(1);

/// The cluster, less what the resizes so far will take.
pub struct Resizer<'a> {
    settings: &'a Settings,
    now: SystemTime,
    admission: Admission<'a>,
    /// The millicores that no pod has requested, by node.
    free: HashMap<&'a str, i64>,
    /// How many more changes this pass may make.
    pub allowance: usize,
}

impl<'a> Resizer<'a> {
    pub fn new(cluster: &'a Cluster, settings: &'a Settings, now: Timestamp) -> Self {
        let nodes = cluster.nodes.iter();
        let mut free = HashMap::from_iter(
            nodes.map(|node| (node.name.as_str(), node.allocatable.get("cpu").unwrap_or(0))),
        );
        for pod in &cluster.pods {
            if let Some(free) = pod.node.as_deref().and_then(|node| free.get_mut(node)) {
                *free -= pod.requests.get("cpu").unwrap_or(0);
            }
        }
        Self {
            settings,
            now: now.into(),
            admission: Admission::new(cluster),
            free,
            allowance: settings.max_changes,
        }
    }

    /// `template` has the requests that a pod gets without the webhook.
    pub fn plan(&mut self, pods: &[&Pod], template: &Pod, record: &Record, into: &mut Decision) {
        // One mark is enough for `advise` to know that the workload is managed.
        let mut needs_mark = pods.iter().all(|pod| pod.mark.is_none());
        for &pod in pods {
            let (wanted, is_on_trial) = (wanted(pod, template, record), record.is_on_trial(pod));
            let is_right = has(pod, &wanted);
            into.missed_pods += usize::from(!is_right && self.was_missed(pod, record));
            let mut mark = pod.mark.as_deref().cloned().unwrap_or_default();
            let mut resize = Resize {
                puts_back: !is_right && was_changed_by_hand(pod, template, &wanted),
                ..Resize::of(pod)
            };
            // An undoing is never put off, and its pod may wait for the room that it gave up.
            let is_undoing = (wanted.keys()).any(|name| pod.request_of(name) < record.floor(name));
            if self.allowance == 0 && !is_undoing && !pod.unschedulable {
                continue;
            }
            if resize.puts_back && mark.corrections >= MAX_CORRECTIONS {
                into.holds.push(Hold::Contested(pod.name.clone()));
                continue;
            }

            if is_right {
                let is_as_templated =
                    (wanted.iter()).all(|(name, &it)| template.request_of(name) == Some(it));
                if pod.mark.is_none() && is_as_templated && !std::mem::take(&mut needs_mark) {
                    continue;
                }
                mark.millicores = wanted.clone();
            } else if self.settings.can_resize && !pod.restarts_on_resize {
                let step = if resize.puts_back || pod.unschedulable {
                    wanted.clone()
                } else {
                    bounded(pod, &wanted)
                };
                let given = self.take(pod, &step, is_undoing);
                resize.containers = resized(pod, &given);
                if resize.containers.is_empty() {
                    into.holds.push(Hold::NoRoom(pod.name.clone()));
                    continue;
                }
                mark.millicores.extend(given);
                mark.corrections += u32::from(resize.puts_back);
                needs_mark = false;
            } else {
                continue;
            }
            mark.is_on_trial = is_on_trial;
            mark.is_inherited = self.settings.has_webhook && mark.millicores == record.millicores;
            if !resize.containers.is_empty() || pod.mark.as_deref() != Some(&mark) {
                self.allowance = self.allowance.saturating_sub(1);
                let order = pod
                    .containers
                    .iter()
                    .map(|it| (it.name.clone(), it.role))
                    .collect();
                into.resizes.push(Resize {
                    order,
                    mark,
                    ..resize
                });
            }
        }
    }

    /// Gives the pod what fits, and reserves it.
    fn take(&mut self, pod: &Pod, wanted: &Requests, is_undoing: bool) -> Requests {
        let held = pod.requests.get("cpu").unwrap_or(0);
        let free = pod.node.as_deref().and_then(|node| self.free.get_mut(node));
        let bounds = Bounds {
            admission: &self.admission,
            room: free
                .as_deref()
                .map(|free| held + free)
                .filter(|_| !is_undoing),
            is_running: true,
        };
        let given = bounds.allow(pod, wanted);
        let new = with_requests(pod, &given);
        if let Some(free) = free {
            *free -= (new.requests.get("cpu").unwrap_or(0) - held).max(0);
        }
        self.admission.spend(Replacing {
            old: Some(pod),
            new: &new,
            pods: 1,
            surges: false,
        });
        given
    }

    fn was_missed(&self, pod: &Pod, record: &Record) -> bool {
        let known_since = record
            .changed_at
            .map(|at| SystemTime::from(at) + WEBHOOK_LAG);
        self.settings.has_webhook
            && pod.mark.is_none()
            && pod.created > known_since.max(Some(self.now - self.settings.interval))
    }
}

/// For a workload that is no longer managed, so that no one goes by its marks.
pub fn unmarking(pods: &[&Pod]) -> Vec<Resize> {
    let marked = pods.iter().filter(|pod| {
        pod.mark
            .as_ref()
            .is_some_and(|it| !it.millicores.is_empty())
    });
    marked.map(|pod| Resize::of(pod)).collect()
}

/// A pod that no node takes gets no more than its template gives it, until it has a node.
fn wanted(pod: &Pod, template: &Pod, record: &Record) -> Requests {
    let mut wanted = match record.is_on_trial(pod) {
        true => record.with_trial(),
        false => record.millicores.clone(),
    };
    for (name, request) in wanted.iter_mut().filter(|_| pod.unschedulable) {
        *request = (*request).min(template.request_of(name).unwrap_or(1));
    }
    within_limits(pod, &wanted)
}

fn has(pod: &Pod, requests: &Requests) -> bool {
    resized(pod, requests).is_empty()
}

/// Whether a request is neither the wanted one, nor the one that the pod was last given.
fn was_changed_by_hand(pod: &Pod, template: &Pod, wanted: &Requests) -> bool {
    resized(pod, wanted)
        .iter()
        .any(|Resized { name, from, .. }| {
            let marked = pod.mark.as_ref().and_then(|mark| mark.millicores.get(name));
            *from != marked.copied().or(template.request_of(name))
        })
}

fn bounded(pod: &Pod, wanted: &Requests) -> Requests {
    let step = |(name, &goal): (&String, &i64)| {
        (
            name.clone(),
            pod.request_of(name)
                .map_or(goal, |now| step::bounded(now, goal)),
        )
    };
    wanted.iter().map(step).collect()
}

fn resized(pod: &Pod, requests: &Requests) -> Vec<Resized> {
    let changed = pod.containers.iter().filter_map(|it| {
        let to = *requests
            .get(&it.name)
            .filter(|&&to| Some(to) != it.cpu.request)?;
        Some(Resized {
            name: it.name.clone(),
            role: it.role,
            from: it.cpu.request,
            to,
        })
    });
    changed.collect()
}
