//! One eviction, and the Event that explains it.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, EvictParams, PostParams, Preconditions};
use kube::{Api, Client};
use pipe_view::text::cores;

use crate::cluster::error::plainly;
use crate::rebalance::plan::Move;

pub enum Answer {
    Evicted,
    /// In the API server's words.
    Refused(String),
}

/// `utilization` is that of the pod's node, in percent.
pub async fn evict(client: &Client, step: &Move, utilization: f64) -> Result<Answer> {
    let (namespace, name) = (&step.workload.namespace, step.name());
    let (events, event) = (
        Api::namespaced(client.clone(), namespace),
        event(step, utilization),
    );
    let record = async |dry_run| {
        let how = PostParams {
            dry_run,
            ..PostParams::default()
        };
        events.create(&how, &event).await.map_err(plainly)
    };
    let possible = record(true).await;
    possible.with_context(|| format!("cannot record an Event, so {name} was not evicted"))?;

    // A StatefulSet reuses names, so the UID says which pod is meant.
    let preconditions = Preconditions {
        uid: Some(step.pod_uid.clone()),
        resource_version: None,
    };
    let how = EvictParams {
        delete_options: Some(DeleteParams::default().preconditions(preconditions)),
        ..EvictParams::default()
    };
    let pods: Api<Pod> = Api::namespaced(client.clone(), namespace);
    match pods.evict(&step.pod, &how).await {
        Ok(_) => {}
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 429) => {
            return Ok(Answer::Refused(status.message));
        }
        Err(error) => return Err(plainly(error).context(format!("cannot evict {name}"))),
    }
    let recorded = record(false).await;
    recorded.with_context(|| format!("evicted {name}, but cannot record its Event"))?;
    Ok(Answer::Evicted)
}

fn event(step: &Move, utilization: f64) -> Event {
    let now = Some(Time(Timestamp::now()));
    let (used, requested) = (cores(step.used_cores), cores(step.request_cores));
    let delays = match step.delays_others {
        true => ", and delayed its neighbors",
        false => "",
    };
    Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", step.pod)),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Pod".to_owned()),
            namespace: Some(step.workload.namespace.clone()),
            name: Some(step.pod.clone()),
            uid: Some(step.pod_uid.clone()),
            ..ObjectReference::default()
        },
        type_: Some("Normal".to_owned()),
        reason: Some("Rebalanced".to_owned()),
        message: Some(format!(
            "Evicted to relieve node {}, whose CPU was {utilization:.0}% busy. The pod used \
             {used} cores against a request of {requested}{delays}.",
            step.from
        )),
        source: Some(EventSource {
            component: Some("kubectl-pipe".to_owned()),
            host: None,
        }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    }
}
