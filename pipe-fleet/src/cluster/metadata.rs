//! The parts that all kinds of object share, as the API server sends them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference, Time};
use kube::core::Selector;
use pipe_core::model::quantity;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::resources::Resources;

pub type Labels = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec, Status> {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<OwnerReference>,
}

impl Metadata {
    pub fn controller(&self) -> Option<&OwnerReference> {
        (self.owner_references.iter()).find(|owner| owner.controller == Some(true))
    }
}

#[derive(Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<IgnoredAny>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-evict")]
    do_not_evict: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    safe_to_evict: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes")]
    disposable_volumes: Option<String>,
    #[serde(rename = "descheduler.alpha.kubernetes.io/prefer-no-eviction")]
    prefer_no_eviction: Option<IgnoredAny>,
    #[serde(rename = "pipe/requests")]
    pub requests: Option<String>,
    #[serde(rename = "pipe/requests-set")]
    pub mark: Option<String>,
}

impl Annotations {
    /// Whether an annotation asks not to evict the pod. A misspelled value counts as asking.
    pub fn opt_out(&self) -> bool {
        let unless = |value: &Option<String>, consent| value.as_ref().is_some_and(|v| v != consent);
        unless(&self.do_not_disrupt, "false")
            || unless(&self.do_not_evict, "false")
            || unless(&self.safe_to_evict, "true")
            || self.prefer_no_eviction.is_some()
    }

    /// Whether an annotation says that the data in this local volume may be lost.
    pub fn may_lose(&self, volume: &str) -> bool {
        let mut named = self.disposable_volumes.iter().flat_map(|it| it.split(','));
        self.safe_to_evict.as_deref() == Some("true") || named.any(|name| name.trim() == volume)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
}

pub fn is_ready(conditions: &[Condition]) -> bool {
    (conditions.iter()).any(|each| each.kind == "Ready" && each.status == "True")
}

#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Quantities(pub Resources);

impl TryFrom<BTreeMap<String, String>> for Quantities {
    type Error = String;

    fn try_from(quantities: BTreeMap<String, String>) -> Result<Self, String> {
        let read = |(name, text): (String, String)| match quantity::amount(&text) {
            Some(amount) => Ok((name, (amount * 1000.0).round() as i64)),
            None => Err(format!("{text:?} is no quantity of {name}")),
        };
        let amounts: Result<_, _> = quantities.into_iter().map(read).collect();
        Ok(Self(Resources(amounts?)))
    }
}

/// No selector selects nothing. One that cannot be read is taken to select everything.
pub fn selector(selector: Option<LabelSelector>) -> Option<Selector> {
    selector.map(|selector| selector.try_into().unwrap_or_default())
}
