//! An enrolled workload, as the controller sees it.

use super::record::Record;
use crate::cluster::admission::Admission;
use crate::cluster::mark::{Mark, Requests};
use crate::cluster::model::{Controller, Pod, Role};
use crate::sizing::advice::Advice;
use crate::sizing::workload::Workload;

/// A workload that may be changed.
pub struct Subject<'a> {
    pub workload: Workload<'a>,
    pub record: Record,
    /// Its template, with a LimitRange's defaults.
    pub template: Pod,
    /// Its newest pod, as it would be with the record's requests.
    pub standard: Pod,
}

impl<'a> Subject<'a> {
    pub fn new(
        workload: Workload<'a>,
        controller: &Controller,
        record: Option<&Record>,
        admission: &Admission,
    ) -> Self {
        let own = &controller.template;
        let admitted = admission.admit(own, own.containers.clone());
        let template = admitted.map_or(own.clone(), |it| it.into_owned());
        // If the record was lost, the pods still say what it had reached.
        let mut record = record.cloned().unwrap_or_else(|| Record {
            millicores: highest_marks(if workload.is_job() {
                &[]
            } else {
                &workload.pods
            }),
            ..Record::default()
        });
        record
            .millicores
            .retain(|name, _| template.container(name).is_some());

        let mut containers = workload.pod.containers.clone();
        for container in &mut containers {
            if let Some(own) = template.container(&container.name) {
                container.cpu = own.cpu;
            }
            if let Some(request) = record.millicores.get_mut(&container.name) {
                *request = (*request)
                    .min(container.cpu.limit.unwrap_or(i64::MAX))
                    .max(1);
                container.cpu.request = Some(*request);
            }
        }
        let mut standard = workload.pod.with_containers(containers).into_owned();
        standard.mark = Some(Box::new(Mark {
            millicores: record.millicores.clone(),
            is_inherited: true,
            ..Mark::default()
        }));
        Self {
            workload,
            record,
            template,
            standard,
        }
    }

    /// Whether the container is the controller's to set: not a mesh's sidecar, and not one whose
    /// request something else had changed before the controller came.
    pub fn owns(&self, name: &str) -> bool {
        let as_templated = |request| self.workload.pod.request_of(name) == request;
        self.record.millicores.contains_key(name)
            || self.workload.is_managed(name) && self.template.container(name).is_some()
            || (self.template.container(name))
                .is_some_and(|it| it.role != Role::Init && as_templated(it.cpu.request))
    }

    /// Drops the raises that the template has caught up with, or that are no longer needed, and
    /// returns whether there was one. A job has no other way down, since it can have no trial.
    pub fn follows_its_template(&self, record: &mut Record, advice: &[Advice]) -> bool {
        let raises = record.millicores.len();
        record.millicores.retain(|name, &mut request| {
            let advised = advice.iter().find(|it| it.container.name == *name);
            let needed = advised.and_then(|it| it.advised.request).unwrap_or(request);
            Some(needed.min(request)) > self.template.request_of(name)
        });
        record.millicores.len() < raises
    }

    /// The template's requests, where the record's are above them.
    pub fn exceeded(&self, record: &Record) -> Requests {
        let exceeded = record.millicores.iter().filter_map(|(name, &request)| {
            Some((
                name.clone(),
                self.template.request_of(name).filter(|&it| it < request)?,
            ))
        });
        exceeded.collect()
    }
}

fn highest_marks(pods: &[&Pod]) -> Requests {
    let mut highest = Requests::new();
    for (name, &request) in pods
        .iter()
        .flat_map(|pod| &pod.mark)
        .filter(|it| !it.is_on_trial)
        .flat_map(|it| &it.millicores)
    {
        let own = highest.entry(name.clone()).or_default();
        *own = request.max(*own);
    }
    highest
}
