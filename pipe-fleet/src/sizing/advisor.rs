//! The request and the limit that each workload's containers should have.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use pipe_core::model::identity::Qos;

use super::advice::{Advice, Note};
use super::fit;
use super::history::{Histories, History, Peaks};
use super::step;
use crate::cluster::model::{
    Allowance, Autoscaler, Container, Controller, Pod, Role, WorkloadId, qos,
};

const MIN_MILLICORES: i64 = 10;
/// A container that is throttled for this share of the time wants more than its bursts show.
const THROTTLED: f64 = 0.01;

pub struct Inputs<'a> {
    pub pods: &'a [Pod],
    pub controllers: &'a HashMap<WorkloadId, Controller>,
    pub autoscalers: &'a [Autoscaler],
    pub histories: &'a Histories,
    pub peaks: &'a Peaks,
    pub window: Duration,
    /// 0.15 adds 15%.
    pub headroom: f64,
}

/// Most cores freed first.
pub fn advise(inputs: &Inputs) -> Vec<Advice> {
    let mut workloads: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for pod in inputs.pods.iter().filter(|pod| !pod.is_terminating()) {
        if let Some(workload) = &pod.workload {
            workloads.entry(workload).or_default().push(pod);
        }
    }
    let autoscalers = inputs.autoscalers.iter();
    let autoscalers: HashMap<_, _> = autoscalers.map(|each| (&each.target, each)).collect();

    let mut all = Vec::new();
    for (workload, pods) in workloads {
        let newest = pods.iter().max_by_key(|pod| pod.created);
        let pod = newest.expect("a workload is here because it has a pod");
        let lasting = pod.containers.iter().filter(|each| each.role != Role::Init);
        let size = |container| size(inputs, workload, pod, container, pods.len());
        let mut advice: Vec<_> = lasting.map(size).collect();
        let autoscaler = autoscalers.get(workload).copied();
        step::add(
            &mut advice,
            pod,
            inputs.controllers.get(workload),
            autoscaler,
        );
        all.append(&mut advice);
    }
    let freed = |advice: &Advice| advice.cores_freed().unwrap_or(f64::MIN);
    all.sort_by(|a, b| freed(b).total_cmp(&freed(a)));
    all
}

fn size(
    inputs: &Inputs,
    workload: &WorkloadId,
    pod: &Pod,
    container: &Container,
    replicas: usize,
) -> Advice {
    let history = inputs
        .histories
        .get(&(workload.clone(), container.name.clone()));
    let peak = inputs
        .peaks
        .get(&(workload.namespace.clone(), workload.name.clone()));
    let mut advice = Advice {
        workload: workload.clone(),
        container: container.clone(),
        replicas,
        history: history.cloned(),
        peak_rps: peak.copied(),
        fit: None,
        advised: Allowance::default(),
        step: None,
        notes: Vec::new(),
    };
    // Less than a day may miss the daily peak.
    let needed = Duration::from_hours(24).min(inputs.window / 2);
    let Some(history) = history.filter(|history| history.length >= needed) else {
        advice.notes.push(Note::ShortHistory { needed });
        return advice;
    };
    let Some(cores) = sustained_cores(&mut advice, history) else {
        return advice;
    };

    let padded = |cores: f64| {
        let millicores = (cores * (1.0 + inputs.headroom) * 1000.0).round() as i64;
        millicores.max(MIN_MILLICORES)
    };
    advice.advised = Allowance {
        request: Some(padded(cores)),
        limit: burst_cores(&mut advice, history, cores).map(padded),
    };
    if qos(&pod.containers) == Qos::Guaranteed {
        advice.advised.request = advice.advised.limit;
        advice.notes.push(Note::Guaranteed);
    }
    advice
}

/// What one replica uses in its busy hours, or would use at the given peak.
fn sustained_cores(advice: &mut Advice, history: &History) -> Option<f64> {
    let Some(peak) = advice.peak_rps else {
        return Some(history.usage_cores);
    };
    let fit = fit::fit(&history.load);
    let fit = fit
        .map_err(|why| advice.notes.push(Note::NoFit(why)))
        .ok()?;
    let rps = peak / advice.replicas as f64;
    let times = rps / fit.highest_rps_seen;
    if times > 2.0 {
        advice.notes.push(Note::Extrapolated { times });
    } else if times < 0.8 {
        advice.notes.push(Note::BelowWhatWasSeen { times });
    }
    advice.fit = Some(fit);
    Some(fit.cores_at(rps))
}

fn burst_cores(advice: &mut Advice, history: &History, sustained: f64) -> Option<f64> {
    let Some(mut burst) = history.burst_cores else {
        advice.notes.push(Note::NoBursts);
        return None;
    };
    // A limit that the bursts do not reach is not the one that did the throttling.
    let limit = advice
        .container
        .cpu
        .limit
        .map(|limit| limit as f64 / 1000.0);
    if let Some(limit) = limit.filter(|&limit| burst >= 0.85 * limit)
        && history.throttled >= THROTTLED
    {
        advice.notes.push(Note::DemandHidden);
        burst = burst.max(limit);
    }
    // At a peak above today's load, the bursts ride on a higher floor.
    Some(sustained.max(burst + (sustained - history.usage_cores).max(0.0)))
}
