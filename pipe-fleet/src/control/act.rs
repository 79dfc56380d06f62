//! Writes one namespace's decisions: Events first, then the records, then the pods.
//!
//! A pass that is cut short has at most said what the next will do. An Event's name follows from the
//! record, so saying it again adds nothing.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::change::{Change, Decision, Resize};
use super::metrics::Metrics;
use super::pass::{ENROLLED, say};
use super::record::Records;
use super::store::{self, Stored};
use super::words;
use crate::cluster::error::{has_code, plainly};
use crate::cluster::mark::MARK;
use crate::cluster::model::Role;
use crate::cluster::reader::Reader;

const PUT_BACK: &str = "RequestsPutBack";

pub struct Actor<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
    pub metrics: &'a Metrics,
}

impl Actor<'_> {
    pub async fn act(&self, old: &Stored, new: &Records, decisions: &[Decision]) -> Result<()> {
        if *new == old.records && decisions.iter().all(|it| it.resizes.is_empty()) {
            return Ok(());
        }
        // Reading a large cluster takes long enough for a label to be removed meanwhile.
        let (client, namespace) = (self.client, Some(self.namespace));
        if (Reader { client, namespace }
            .namespaces_labelled(ENROLLED)
            .await?)
            .is_empty()
        {
            return Ok(());
        }
        let changes = decisions
            .iter()
            .filter_map(|it| Some((it, it.change.as_ref()?)));
        for (decision, change) in changes.clone() {
            let number = old
                .records
                .get(&decision.workload)
                .map_or(0, |it| it.changes);
            let id = format!("{}.{number}", decision.uid);
            let is_warning = matches!(change, Change::Undone(..) | Change::GaveWay(..));
            (self.record(
                decision,
                (&id, change.reason()),
                change.message(),
                is_warning,
            ))
            .await?;
        }
        if *new != old.records {
            store::write(self.client, self.namespace, old, new).await?;
        }
        for (decision, change) in changes {
            say(&decision.workload, &change.message());
            self.metrics.count_change(change.reason());
        }

        let mut failures = 0;
        for decision in decisions {
            for resize in &decision.resizes {
                if let Err(error) = self.resize(decision, resize).await {
                    tracing::warn!(
                        "{}: cannot resize {}: {error:#}",
                        decision.workload,
                        resize.pod
                    );
                    failures += 1;
                }
            }
        }
        ensure!(
            failures == 0,
            "{failures} of the resizes in {} failed",
            self.namespace
        );
        Ok(())
    }

    async fn resize(&self, decision: &Decision, resize: &Resize) -> Result<()> {
        if resize.puts_back {
            let id = format!("{}.{}", resize.uid, resize.mark.corrections);
            (self.record(decision, (&id, PUT_BACK), words::resize(resize), true)).await?;
        }
        let pods: Api<Pod> = Api::namespaced(self.client.clone(), self.namespace);
        let how = PatchParams::default();
        // A StatefulSet reuses names, so the UID says which pod is meant.
        let mut metadata = json!({"uid": resize.uid});
        let written = async {
            if !resize.containers.is_empty() {
                let patch = Patch::Strategic(json!({"metadata": metadata, "spec": spec(resize)}));
                pods.patch_resize(&resize.pod, &how, &patch).await?;
                say(&decision.workload, &words::resize(resize));
                self.metrics.count_resize();
                if resize.puts_back {
                    self.metrics.count_change(PUT_BACK);
                }
            }
            metadata["annotations"] = json!({MARK: resize.mark.text()});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            pods.patch_metadata(&resize.pod, &how, &patch).await
        };
        match written.await {
            Err(error) if !has_code(&error, 404) => Err(plainly(error)),
            _ => Ok(()),
        }
    }

    async fn record(
        &self,
        Decision { workload, uid, .. }: &Decision,
        (id, reason): (&str, &str),
        message: String,
        is_warning: bool,
    ) -> Result<()> {
        let ((version, kind), now) = (workload.api_kind(), Some(Time(Timestamp::now())));
        let event = Event {
            metadata: ObjectMeta {
                name: Some(format!("{}.{id}", reason.to_lowercase())),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some(version.to_owned()),
                kind: Some(kind.to_owned()),
                namespace: Some(workload.namespace.clone()),
                name: Some(workload.name.clone()),
                uid: Some(uid.clone()),
                ..ObjectReference::default()
            },
            type_: Some(if is_warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message),
            source: Some(EventSource {
                component: Some("pipe-controller".to_owned()),
                host: None,
            }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        let events: Api<Event> = Api::namespaced(self.client.clone(), self.namespace);
        match events.create(&PostParams::default(), &event).await {
            Err(error) if !has_code(&error, 409) => Err(plainly(error))
                .with_context(|| format!("cannot record an Event, so {workload} was not changed")),
            _ => Ok(()),
        }
    }
}

/// Without `$setElementOrder`, the patch would put the containers that it names first.
fn spec(resize: &Resize) -> Value {
    let mut spec = json!({});
    for (list, is_main) in [("initContainers", false), ("containers", true)] {
        let is_listed = |role: Role| (role == Role::Main) == is_main;
        let changed = resize.containers.iter().filter(|it| is_listed(it.role));
        let entries = Vec::from_iter(changed.map(|it| {
            json!({"name": it.name, "resources": {"requests": {"cpu": format!("{}m", it.to)}}})
        }));
        if !entries.is_empty() {
            let order = resize.order.iter().filter(|(_, role)| is_listed(*role));
            spec[format!("$setElementOrder/{list}")] =
                order.map(|(name, _)| json!({"name": name})).collect();
            spec[list] = entries.into();
        }
    }
    spec
}
