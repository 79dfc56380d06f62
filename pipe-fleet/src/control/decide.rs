//! What becomes of each enrolled workload's record in one pass. Nothing here does I/O or reads a
//! clock. How large a request should be is `sizing`'s to say.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use pipe_core::model::identity::Qos;

use super::change::{Change, Decision, Hold};
use super::quotas::full_quotas;
use super::record::{Floor, Record, Records};
use super::resize::{Resizer, unmarking};
use super::subject::Subject;
use super::trial::{Replicas, Verdict};
use super::waiting::Waiting;
use crate::cluster::admission::Admission;
use crate::cluster::mark::Requests;
use crate::cluster::model::{Controller, Pod};
use crate::sizing::advice::{Advice, Note};
use crate::sizing::advisor::{self, Inputs};
use crate::sizing::rollout::Rollouts;
use crate::sizing::step;
use crate::sizing::workload::Workload;

/// After this long, the program and its neighbors have probably changed enough for another trial.
const FLOOR_LIFE: Duration = Duration::from_hours(30 * 24);
const PAUSE_AFTER_NO_VERDICT: Duration = Duration::from_hours(24);

pub struct Settings {
    pub interval: Duration,
    /// How long a trial lasts, which is also the least time between two changes.
    pub trial: Duration,
    pub max_changes: usize,
    pub can_resize: bool,
    pub has_webhook: bool,
}

pub struct Facts<'a> {
    pub inputs: Inputs<'a>,
    /// Of every enrolled namespace, and of no other.
    pub records: &'a BTreeMap<&'a str, &'a Records>,
    pub waiting: &'a Waiting,
    pub now: Timestamp,
}

struct Decider<'a> {
    facts: &'a Facts<'a>,
    settings: &'a Settings,
    rollouts: Rollouts<'a>,
    resizer: Resizer<'a>,
    full_quotas: HashMap<&'a str, String>,
}

/// One decision for each enrolled workload that has a pod.
pub fn decide(facts: &Facts, settings: &Settings) -> Vec<Decision> {
    let (inputs, cluster) = (&facts.inputs, facts.inputs.cluster);
    let admission = Admission::new(cluster);
    let autoscalers =
        HashMap::<_, _>::from_iter(inputs.autoscalers.iter().map(|it| (&it.target, it)));
    let (mut decisions, mut subjects) = (Vec::new(), Vec::new());
    for workload in advisor::workloads(inputs) {
        let Some(records) = facts.records.get(&*workload.id.namespace) else {
            continue;
        };
        // Between its runs, a CronJob has no pod to show what a LimitRange gives it.
        let template = || admission.admit(workload.pod, workload.pod.containers.clone());
        if workload.pods.is_empty()
            && template().is_ok_and(|it| it.containers != workload.pod.containers)
        {
            continue;
        }
        let record = records.get(workload.id);
        let uid = workload.controller.map(|it| it.uid.clone());
        let mut decision = Decision::new(workload.id.clone(), uid.unwrap_or_default());
        let autoscaler = autoscalers.get(workload.id).map(|it| &*it.name);
        match controller_of(&workload, autoscaler) {
            Ok(controller) => {
                subjects.push((
                    decisions.len(),
                    Subject::new(workload, controller, record, &admission),
                ));
            }
            Err(hold) => {
                decision.change = record.and(Some(Change::Released));
                decision.holds.push(hold);
                decision.resizes = unmarking(&workload.pods);
            }
        }
        decisions.push(decision);
    }

    let mut decider = Decider {
        facts,
        settings,
        rollouts: Rollouts::new(cluster, None),
        resizer: Resizer::new(cluster, settings, facts.now),
        full_quotas: full_quotas(cluster, &admission),
    };
    decider.rollouts.is_in_place = true;
    for (at, subject) in &subjects {
        decider.decide(subject, &mut decisions[*at]);
    }
    decisions
}

fn controller_of<'a>(
    workload: &Workload<'a>,
    autoscaler: Option<&str>,
) -> Result<&'a Controller, Hold> {
    let controller = advisor::changeable(workload).map_err(|note| Hold::Advice(None, note))?;
    match autoscaler {
        _ if controller.opted_out => Err(Hold::OptedOut),
        Some(name) => Err(Hold::Advice(None, Note::Autoscaled(name.to_owned()))),
        None if workload.pod.qos() == Qos::Guaranteed => Err(Hold::Guaranteed),
        None => Ok(controller),
    }
}

impl<'a> Decider<'a> {
    fn decide(&mut self, subject: &'a Subject<'a>, decision: &mut Decision) {
        let (workload, now) = (&subject.workload, self.facts.now);
        let mut record = subject.record.clone();
        if self.is_measured(subject) {
            record.floors.retain(|_, floor| floor.until > now);
            decision.change = self.change(subject, &mut record, &mut decision.holds);
            if decision.change.is_some() {
                record.changes += 1;
                record.changed_at = Some(now);
                self.resizer.allowance = self.resizer.allowance.saturating_sub(1);
            }
            let is_above =
                |(name, &request): (&String, _)| Some(request) > subject.template.request_of(name);
            record.largest_pod = (record.millicores.iter().any(is_above))
                .then(|| self.rollouts.largest_pod(workload))
                .flatten();
            if !record.millicores.is_empty() {
                (self.resizer).plan(&workload.pods, &subject.template, &record, decision);
            }
        } else {
            decision.holds.push(Hold::NoData);
            let mut stuck = workload.pods.clone();
            stuck.retain(|pod| pod.unschedulable && pod.mark.is_some());
            (self.resizer).plan(&stuck, &subject.template, &record, decision);
        }
        let freed = (record.millicores.iter())
            .map(|(name, request)| subject.template.request_of(name).unwrap_or(0) - request);
        decision.freed_millicores = freed.sum::<i64>() * workload.pods.len() as i64;
        decision.record = Some(record).filter(|it| !it.millicores.is_empty());
    }

    /// A job's pods may all be too young to have a figure of their own.
    fn is_measured(&self, Subject { workload, .. }: &Subject) -> bool {
        let waiting = self.facts.waiting;
        let has_figure = |pod: &&Pod| {
            pod.containers
                .iter()
                .any(|it| waiting.of(pod, &it.name).is_some())
        };
        workload.pods.iter().any(has_figure) || workload.is_job() && !waiting.is_empty()
    }

    /// Makes at most one change to the record.
    fn change(
        &mut self,
        subject: &'a Subject<'a>,
        record: &mut Record,
        holds: &mut Vec<Hold>,
    ) -> Option<Change> {
        if let Some(quota) = self.full_quotas.get(&*subject.workload.id.namespace) {
            let templates = subject.exceeded(record);
            if !templates.is_empty() {
                record.millicores.extend(templates.clone());
                record.trial = None;
                return Some(Change::GaveWay(templates, quota.clone()));
            }
        }
        let advice = self.steps(subject, holds);
        if let Some(change) = self.conclude(subject, record, &advice) {
            return Some(change);
        }
        if subject.workload.is_job() && subject.follows_its_template(record, &advice) {
            return record.millicores.is_empty().then_some(Change::Released);
        }
        let (raises, cuts): (Vec<_>, Vec<_>) =
            (advice.into_iter().filter(|it| it.step.is_some())).partition(is_raise);
        if raises.is_empty() && subject.record.trial.is_some() {
            return None;
        }
        let since = |at: Option<Timestamp>, span| at.is_some_and(|at| self.facts.now < at + span);
        if self.resizer.allowance == 0 || since(record.changed_at, self.settings.trial) {
            return None;
        }

        let known = record.millicores.len();
        for container in (subject.standard.containers.iter()).filter(|it| subject.owns(&it.name)) {
            let is_unsized = holds
                .iter()
                .any(|it| it.is_lack_of_advice_for(&container.name));
            let is_adoptable = !is_unsized && !subject.workload.is_job();
            if let Some(request) = container.cpu.request.filter(|_| is_adoptable) {
                record.millicores.insert(container.name.clone(), request);
            }
        }
        let change = if !raises.is_empty() {
            record.millicores.extend(requests_of(&raises));
            (record.trial, record.raised_at) = (None, Some(self.facts.now));
            Some(Change::Raised(raises))
        } else if cuts.is_empty() || since(record.raised_at, self.facts.inputs.needed_history()) {
            None
        } else {
            self.begin_trial(subject, record, cuts)
                .map_err(|hold| holds.push(hold))
                .ok()
        };
        let is_adopted = record.millicores.len() > known || record.changes == 0 && known > 0;
        change.or(is_adopted.then(|| Change::Adopted(record.millicores.clone())))
    }

    /// The advice for each container, with a step where its request alone should and can change.
    fn steps(&mut self, subject: &'a Subject<'a>, holds: &mut Vec<Hold>) -> Vec<Advice> {
        let (inputs, record) = (&self.facts.inputs, &subject.record);
        let workload = Workload {
            pod: &subject.standard,
            ..subject.workload.clone()
        };
        let full_quota = self.full_quotas.get(&*workload.id.namespace);
        let mut all = advisor::assess(inputs, &workload, &self.rollouts);
        for advice in &mut all {
            let (name, now) = (advice.container.name.clone(), advice.container.cpu.request);
            if !subject.owns(&name) {
                advice.notes = vec![Note::NotFromTemplate];
                continue;
            }
            advice.advised.limit = None;
            let floor = record.floor(&name).filter(|&it| Some(it) <= now);
            if let (Some(advised), Some(floor)) = (&mut advice.advised.request, floor)
                && *advised < floor
            {
                *advised = floor;
                holds.push(Hold::Floor(name, floor));
            }
            advice.step =
                step::towards_advice(advice, &workload).filter(|_| self.resizer.allowance > 0);
            match (advice.step.map(|step| step.request > now), full_quota) {
                (Some(true), Some(quota)) => holds.push(Hold::QuotaFull(quota.clone())),
                (Some(false), _) if advisor::is_busiest_unknown(advice, inputs) => {
                    advice.notes.push(Note::BusiestUnknown);
                }
                _ => continue,
            }
            advice.step = None;
        }
        // A cut is not made until it has had its trial, so a raise cannot count on its room.
        if all.iter().any(is_raise) {
            all.iter_mut()
                .filter(|it| !is_raise(it))
                .for_each(|it| it.step = None);
        }
        self.rollouts.shorten_steps(&mut all, &workload);
        for advice in &mut all {
            let name = &advice.container.name;
            let reasons = advice.notes.extract_if(.., |note| note.prevents_a_change());
            holds.extend(reasons.map(|note| Hold::Advice(Some(name.clone()), note)));
        }
        all
    }

    fn begin_trial(
        &self,
        subject: &Subject,
        record: &mut Record,
        cuts: Vec<Advice>,
    ) -> Result<Change, Hold> {
        if subject.workload.is_job() {
            return Err(Hold::Job);
        }
        let (replicas, lower) = (self.replicas(subject), requests_of(&cuts));
        if self.settings.can_resize && !subject.standard.restarts_on_resize {
            let (trial, pod) =
                (replicas.begin_in_place(&record.millicores, lower)).ok_or(Hold::NoPodToTry)?;
            record.trial = Some(trial);
            return Ok(Change::Trying(cuts, Some(pod.name.clone())));
        }
        let trial = replicas
            .begin_on_a_new_pod(lower)
            .filter(|_| self.settings.has_webhook);
        record.trial = Some(trial.ok_or(Hold::NoPodToTry)?);
        Ok(Change::Trying(cuts, None))
    }

    fn conclude(
        &self,
        subject: &Subject,
        record: &mut Record,
        advice: &[Advice],
    ) -> Option<Change> {
        let (mut trial, now) = (record.trial.take()?, self.facts.now);
        let verdict = self.replicas(subject).judge(&mut trial, self.settings, now);
        let is_enough = |(name, &request): (&String, &i64)| {
            let needed = advice
                .iter()
                .find(|it| it.container.name == *name)?
                .advised
                .request?;
            Some(request + request / 10 >= needed)
        };
        // `None` while the history is missing.
        let is_enough = trial
            .millicores
            .iter()
            .map(is_enough)
            .try_fold(true, |all, it| Some(all && it?));
        let (hurt, life, findings) = match (verdict, is_enough) {
            (Verdict::Failed(findings), _) => (
                Vec::from_iter(findings.iter().map(|it| it.container.clone())),
                FLOOR_LIFE,
                findings,
            ),
            (Verdict::Overdue, _) => (
                trial.millicores.into_keys().collect(),
                PAUSE_AFTER_NO_VERDICT,
                Vec::new(),
            ),
            (Verdict::Void, _) | (_, Some(false)) => return None,
            (Verdict::Passed(findings), Some(true)) => {
                record.millicores.extend(trial.millicores.clone());
                return Some(Change::Lowered(trial.millicores, findings));
            }
            _ => {
                record.trial = Some(trial);
                return None;
            }
        };
        let (mut floors, until) = (record.millicores.clone(), now + life);
        floors.retain(|name, _| hurt.contains(name));
        for (name, &millicores) in &floors {
            record
                .floors
                .insert(name.clone(), Floor { millicores, until });
        }
        Some(Change::Undone(floors, findings))
    }

    fn replicas<'s>(&'s self, subject: &'s Subject) -> Replicas<'s> {
        Replicas {
            pods: &subject.workload.pods,
            waiting: self.facts.waiting,
        }
    }
}

fn is_raise(advice: &Advice) -> bool {
    advice.step.and_then(|it| it.request) > advice.container.cpu.request
}

fn requests_of(steps: &[Advice]) -> Requests {
    let request = |it: &Advice| Some((it.container.name.clone(), it.step?.request?));
    steps.iter().filter_map(request).collect()
}
