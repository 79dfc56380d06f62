//! Finds the namespaces in which raised requests may be keeping a pod from being created.

use std::collections::HashMap;

use super::bounds::with_requests;
use crate::cluster::admission::{Admission, Refusal, Replacing};
use crate::cluster::model::{Cluster, Controller, Pod};

/// By namespace, a quota that has no CPU left for a pod which some workload lacks.
pub fn full_quotas<'a>(cluster: &'a Cluster, admission: &Admission) -> HashMap<&'a str, String> {
    let mut pods = HashMap::<_, (u32, &Pod)>::new();
    for (id, pod) in cluster
        .pods
        .iter()
        .filter_map(|pod| Some((pod.workload.as_ref()?, pod)))
    {
        pods.entry(id).or_insert((0, pod)).0 += 1;
    }
    let refusal = |new: &Pod| {
        let (old, pods, surges) = (None, 1, false);
        admission
            .check_quotas(Replacing {
                old,
                new,
                pods,
                surges,
            })
            .err()
    };
    let short = cluster.controllers.iter().filter(|(id, controller)| {
        let surge = u32::from(controller.surges && controller.rolling_out);
        matches!(&*id.kind, "deployment" | "statefulset")
            && pods.get(id).map_or(0, |it| it.0) < controller.replicas + surge
    });
    let full = short.filter_map(|(id, Controller { template, .. })| {
        // The webhook gives way too, so the pod has the template's requests, and any sidecars.
        let mut containers = template.containers.clone();
        let live = pods.get(id).into_iter().flat_map(|it| &it.1.containers);
        containers.extend(
            live.filter(|it| template.container(&it.name).is_none())
                .cloned(),
        );
        let pod = admission.admit(template, containers).ok()?;
        let least = pod
            .containers
            .iter()
            .map(|it| (it.name.clone(), 1))
            .collect();
        let mut without_cpu = with_requests(&pod, &least).into_owned();
        without_cpu.requests.0.remove("cpu");
        match (refusal(&pod), refusal(&without_cpu)) {
            (Some(Refusal::Quota(name)), None) => Some((id.namespace.as_str(), name)),
            _ => None,
        }
    });
    full.collect()
}
