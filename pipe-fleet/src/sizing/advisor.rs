//! Advice for every workload, and the step towards it that is safe now. Nothing here does I/O or
//! reads a clock.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use pipe_core::model::identity::Qos;

use super::advice::{Advice, Note};
use super::history::{Histories, Peaks};
use super::rollout::Rollouts;
use super::workload::Workload;
use super::{need, step};
use crate::cluster::model::{
    Autoscaler, Cluster, Container, Controller, Resource, Restriction, Revision, Role, WorkloadId,
};

/// After a change of CPU settings, a raise needs this much new history. A cut needs a whole one.
const RAISE_PAUSE: Duration = Duration::from_hours(1);
/// A shorter run does not surely fill one five-minute average.
const SHORT_RUN: Duration = Duration::from_mins(10);

pub struct Inputs<'a> {
    /// Its pods are those of every namespace, if it has nodes.
    pub cluster: &'a Cluster,
    /// Advise only on this namespace's workloads.
    pub namespace: Option<&'a str>,
    pub revisions: &'a HashMap<WorkloadId, Vec<Revision>>,
    pub autoscalers: &'a [Autoscaler],
    pub unread: &'a Unread,
    pub histories: &'a Histories,
    pub peaks: &'a Peaks,
    pub business_peak: Option<f64>,
    pub window: Duration,
    /// 0.15 adds 15%.
    pub headroom: f64,
    pub now: SystemTime,
}

/// What the user may not read, in the API server's words.
#[derive(Default)]
pub struct Unread {
    /// Nodes, or other namespaces' pods. Without those, no request is raised.
    pub room: Option<String>,
    /// LimitRanges, quotas or revisions. Without those, nothing is patched.
    pub safeguards: Option<String>,
}

impl Inputs<'_> {
    /// Less than a day may miss the daily peak.
    pub fn needed_history(&self) -> Duration {
        Duration::from_hours(24).min(self.window / 2)
    }
}

/// Most cores freed first. The steps are safe to take all together, or any of them alone.
pub fn advise(inputs: &Inputs) -> Vec<Advice> {
    let autoscalers = inputs.autoscalers.iter();
    let autoscalers: HashMap<_, _> = autoscalers.map(|each| (&each.target, each)).collect();
    let mut rollouts = Rollouts::new(inputs.cluster, inputs.unread.room.as_deref());
    let mut all = Vec::new();
    for workload in workloads(inputs) {
        let mut advice = assess(inputs, &workload, &rollouts);
        count_freed(&mut advice, &workload);
        for advice in &mut advice {
            match autoscalers.get(workload.id) {
                Some(it) => advice.notes.push(Note::Autoscaled(it.name.clone())),
                None => add_step(advice, inputs, &workload),
            }
        }
        rollouts.shorten_steps(&mut advice, &workload);
        all.append(&mut advice);
    }
    let freed = |advice: &Advice| advice.cores_freed.unwrap_or(f64::MIN);
    all.sort_by(|a, b| freed(b).total_cmp(&freed(a)));
    all
}

/// What each of the workload's containers should have, with no step towards it.
pub fn assess(inputs: &Inputs, workload: &Workload, rollouts: &Rollouts) -> Vec<Advice> {
    let mut advice = size(inputs, workload);
    fit_on_a_node(&mut advice, workload, rollouts);
    advice
}

/// Those that have a pod, and CronJobs.
pub fn workloads<'a>(inputs: &Inputs<'a>) -> impl Iterator<Item = Workload<'a>> {
    let cluster = inputs.cluster;
    let jobs = cluster.controllers.keys().filter(|id| id.kind == "cronjob");
    let mut all: BTreeMap<_, Vec<_>> = jobs.map(|id| (id, Vec::new())).collect();
    for pod in cluster.pods.iter().filter(|pod| !pod.is_terminating()) {
        if let Some(workload) = &pod.workload {
            all.entry(workload).or_default().push(pod);
        }
    }
    all.retain(|id, _| inputs.namespace.is_none_or(|only| only == id.namespace));
    all.into_iter().filter_map(|(id, pods)| {
        let controller = cluster.controllers.get(id);
        let newest = pods.iter().copied().max_by_key(|pod| pod.created);
        Some(Workload {
            id,
            pod: newest.or(controller.map(|it| &it.template))?,
            pods,
            controller,
            revisions: inputs.revisions.get(id).map_or(&[], Vec::as_slice),
        })
    })
}

fn size(inputs: &Inputs, workload: &Workload) -> Vec<Advice> {
    let (id, pod) = (workload.id, workload.pod);
    let age = |created| inputs.now.duration_since(created).unwrap_or_default();
    let mut runs = workload.revisions.iter().filter_map(|it| it.ran_for);
    let context = need::Context {
        pod,
        needed_history: inputs.needed_history(),
        headroom: inputs.headroom,
        business_peak: inputs.business_peak,
        replicas: (workload
            .controller
            .map_or(1, |it| it.replicas.max(1) as usize))
        .max(workload.pods.len()),
        last_start: (workload.is_job().then_some(Duration::ZERO)).or(pod.created.map(age)),
        is_job: workload.is_job(),
        has_short_runs: runs.any(|run| run < SHORT_RUN),
    };
    let peak = inputs.peaks.get(&(id.namespace.clone(), id.name.clone()));
    let lasting = pod.containers.iter().filter(|it| it.role != Role::Init);
    let size = |container: &Container| {
        let history = inputs.histories.get(&(id.clone(), container.name.clone()));
        let mut advice = Advice {
            history: history.cloned(),
            peak_rps: peak.copied(),
            ..Advice::new(id.clone(), container.clone(), workload.pods.len())
        };
        need::size(&mut advice, &context);
        advice
    };
    lasting.map(size).collect()
}

/// Lowers advice that no node could hold, even with no other workload on it.
fn fit_on_a_node(advice: &mut [Advice], workload: &Workload, rollouts: &Rollouts) {
    let pod = workload.pod;
    for advice in advice {
        let now = advice.container.cpu.request.unwrap_or(0);
        let Some(advised) = advice.advised.request.filter(|&advised| advised > now) else {
            continue;
        };
        let Some(largest) = rollouts.largest_pod(workload) else {
            return;
        };
        let others = pod.containers.iter().filter(|it| it.role != Role::Init);
        let others = others.filter_map(|it| it.cpu.request).sum::<i64>() - now;
        let most = largest - others - pod.overhead.get("cpu").unwrap_or(0);
        if advised > most {
            let most = step::keep_ownership_below(pod, advice, most).max(now);
            advice.notes.push(Note::NoNodeHolds { wanted: advised });
            advice.advised.request = Some(most).filter(|&most| most > 0);
            if pod.qos() == Qos::Guaranteed {
                advice.advised.limit = Some(most);
            }
        }
    }
}

/// The scheduler reserves for the pod, which is not always the sum of its containers.
fn count_freed(advice: &mut [Advice], workload: &Workload) {
    let mut pod = workload.pod.clone();
    for advice in advice {
        let Some(advised) = advice.advised.request else {
            continue;
        };
        let before = pod.total(Resource::Cpu).request.unwrap_or(0);
        for container in (pod.containers.iter_mut()).filter(|it| it.name == advice.container.name) {
            container.cpu.request = Some(advised);
        }
        let freed = before - pod.total(Resource::Cpu).request.unwrap_or(0);
        advice.cores_freed = Some(freed.saturating_mul(advice.replicas as i64) as f64 / 1000.0);
        let cut = advice.container.cpu.request.unwrap_or(0) - advised;
        if (0..cut).contains(&freed) && pod.pod_level.is_none() {
            advice.notes.push(Note::HeldByInit);
        }
    }
}

fn add_step(advice: &mut Advice, inputs: &Inputs, workload: &Workload) {
    if workload.is_managed(&advice.container.name) {
        return advice.notes.push(Note::Managed);
    }
    if advice.advised.request.is_none() {
        return;
    }
    let step = obstacle(advice, inputs, workload).and_then(|()| {
        let Some(step) = step::towards_advice(advice, workload) else {
            return Ok(None);
        };
        let changed_within = |span| workload.has_changed_since(inputs.now - span);
        let needed = inputs.needed_history();
        if changed_within(RAISE_PAUSE.min(needed)) {
            Err(Note::JustChanged)
        } else if step.request >= advice.container.cpu.request {
            Ok(Some(step))
        } else if changed_within(needed) {
            Err(Note::JustChanged)
        } else if is_busiest_unknown(advice, inputs) {
            Err(Note::BusiestUnknown)
        } else {
            Ok(Some(step))
        }
    });
    match step {
        Ok(step) => advice.step = step,
        Err(note) => advice.notes.push(note),
    }
}

/// A cut by the average alone could starve the busiest replica.
pub fn is_busiest_unknown(advice: &Advice, inputs: &Inputs) -> bool {
    advice.replicas != 1
        && (advice.history.as_ref()).is_some_and(|it| it.busiest_length < inputs.needed_history())
}

/// The workload's controller, or why none of its containers is ever changed.
pub fn changeable<'a>(workload: &Workload<'a>) -> Result<&'a Controller, Note> {
    let controller = workload.controller.filter(|it| !it.owned);
    let controller = controller.ok_or(Note::ForeignController)?;
    let has_pod_level = workload.pod.pod_level.is_some() || controller.template.pod_level.is_some();
    unless(has_pod_level, Note::PodLevelResources)?;
    unless(workload.pod.qos() == Qos::BestEffort, Note::BestEffort)?;
    Ok(controller)
}

/// Why the container is not patched, whatever the advice is.
fn obstacle(advice: &Advice, inputs: &Inputs, workload: &Workload) -> Result<(), Note> {
    let (template, own) = (&changeable(workload)?.template, &advice.container);
    let mut restrictions = workload.pods.iter().flat_map(|pod| &pod.restrictions);
    let is_resizing = restrictions.any(|&it| it == Restriction::Resizing);
    unless(is_resizing, Note::Resizing)?;
    let is_same = (template.container(&own.name)).is_some_and(|it| it.cpu == own.cpu);
    unless(!is_same, Note::NotFromTemplate)?;
    (inputs.unread.safeguards.clone()).map_or(Ok(()), |why| Err(Note::Unread(why)))
}

fn unless(holds: bool, note: Note) -> Result<(), Note> {
    if holds { Err(note) } else { Ok(()) }
}
