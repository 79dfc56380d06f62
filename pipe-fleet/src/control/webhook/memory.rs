//! What the webhook answers from. Every replica keeps its own, leader or not.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{ConfigMap, LimitRange, Namespace, ResourceQuota};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cluster::mark::{REQUESTS, opts_out};
use crate::cluster::mirror::Mirror;
use crate::cluster::model::{self, WorkloadId};
use crate::cluster::objects;
use crate::control::pass::ENROLLED;
use crate::control::record::{Record, Records};
use crate::control::store;

const KINDS: [&str; 4] = ["deployment", "statefulset", "daemonset", "cronjob"];

#[derive(Default)]
pub struct Memory {
    enrolled: Mirror<()>,
    records: Mirror<Records>,
    /// For each of `KINDS`. A restart straight after opting out must not have to wait for a pass.
    opted_out: [Mirror<()>; 4],
    pub limit_ranges: Mirror<model::LimitRange>,
    pub quotas: Mirror<model::Quota>,
}

impl Memory {
    pub fn is_filled(&self) -> bool {
        self.opted_out.iter().all(Mirror::is_filled)
            && self.enrolled.is_filled()
            && self.records.is_filled()
            && self.limit_ranges.is_filled()
            && self.quotas.is_filled()
    }

    /// Of a workload that is enrolled at this moment.
    pub fn record(&self, id: &WorkloadId) -> Option<Record> {
        self.enrolled.get("", &id.namespace)?;
        let kind = KINDS.iter().position(|kind| *kind == id.kind)?;
        if self.opted_out[kind].get(&id.namespace, &id.name).is_some() {
            return None;
        }
        self.records
            .in_namespace(&id.namespace)
            .first()?
            .get(id)
            .cloned()
    }

    /// It never ends.
    pub async fn follow(&self, client: &Client) {
        let all = Config::default;
        let [deployments, stateful_sets, daemon_sets, cron_jobs] = &self.opted_out;
        futures::join!(
            (self.enrolled).follow(api::<Namespace>(client), all().labels(ENROLLED), |_| Some(
                ()
            )),
            (self.records).follow(
                api::<ConfigMap>(client),
                all().fields(store::FIELD_SELECTOR),
                |map| { Some(store::parse(map).ok()?.records) }
            ),
            (self.limit_ranges).follow(
                api::<LimitRange>(client),
                all(),
                |it| objects::limit_range(cut_down(it)?)
            ),
            (self.quotas).follow(api::<ResourceQuota>(client), all(), |it| objects::quota(
                cut_down(it)?
            )),
            deployments.follow(api(client), all(), if_opted_out::<Deployment>),
            stateful_sets.follow(api(client), all(), if_opted_out::<StatefulSet>),
            daemon_sets.follow(api(client), all(), if_opted_out::<DaemonSet>),
            cron_jobs.follow(api(client), all(), if_opted_out::<CronJob>),
        );
    }
}

fn api<K: Resource<DynamicType = ()>>(client: &Client) -> Api<K> {
    Api::all(client.clone())
}

fn if_opted_out<K: Resource>(workload: PartialObjectMeta<K>) -> Option<()> {
    opts_out(workload.annotations().get(REQUESTS)).then_some(())
}

fn cut_down<Wire: DeserializeOwned>(object: impl Serialize) -> Option<Wire> {
    serde_json::from_value(serde_json::to_value(object).ok()?).ok()
}
