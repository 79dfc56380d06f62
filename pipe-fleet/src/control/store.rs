//! Keeps each namespace's records in a ConfigMap there, with a key for each workload.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};

use super::record::Records;
use crate::cluster::error::{has_code, plainly};
use crate::cluster::model::WorkloadId;
use crate::cluster::reader::Reader;

const NAME: &str = "pipe-requests";
/// Picks these ConfigMaps by name, which lets RBAC allow them and no others.
pub const FIELD_SELECTOR: &str = "metadata.name=pipe-requests";

#[derive(Default)]
pub struct Stored {
    pub records: Records,
    /// The ConfigMap's `resourceVersion`, if there is one.
    version: Option<String>,
}

/// By namespace. One that cannot be read is no reason to neglect the others.
pub async fn read(reader: Reader<'_>) -> Result<HashMap<String, Result<Stored>>> {
    let which = ListParams::default().fields(FIELD_SELECTOR);
    let keep = |map: ConfigMap| Some((map.namespace()?, parse(map)));
    Ok((reader.list("api/v1", "configmaps", which, keep).await?)
        .into_iter()
        .collect())
}

pub fn parse(map: ConfigMap) -> Result<Stored> {
    let namespace = map.namespace().unwrap_or_default();
    let entry = |(key, text): (String, String)| {
        let (kind, name) = key.split_once('.').unwrap_or_default();
        let id = WorkloadId {
            namespace: namespace.clone(),
            kind: kind.to_owned(),
            name: name.to_owned(),
        };
        let record = serde_json::from_str(&text).with_context(|| {
            format!("cannot read {key} in the ConfigMap {namespace}/{NAME}; remove that key")
        })?;
        Ok((id, record))
    };
    Ok(Stored {
        records: map
            .data
            .into_iter()
            .flatten()
            .map(entry)
            .collect::<Result<_>>()?,
        version: map.metadata.resource_version,
    })
}

/// It fails if the ConfigMap has changed since `old` was read.
pub async fn write(client: &Client, namespace: &str, old: &Stored, new: &Records) -> Result<()> {
    let mut data = BTreeMap::new();
    for (id, record) in new {
        data.insert(
            format!("{}.{}", id.kind, id.name),
            serde_json::to_string(record)?,
        );
    }
    let map = ConfigMap {
        metadata: ObjectMeta {
            name: Some(NAME.to_owned()),
            resource_version: old.version.clone(),
            ..ObjectMeta::default()
        },
        data: Some(data),
        ..ConfigMap::default()
    };
    let api: Api<ConfigMap> = Api::namespaced(client.clone(), namespace);
    let written = match old.version {
        Some(_) => api.replace(NAME, &PostParams::default(), &map).await,
        // Unlike a plain creation, this has the name in its URL, where RBAC can see it.
        None => (api.patch(NAME, &PatchParams::apply("pipe"), &Patch::Apply(&map))).await,
    };
    (written.map(drop).map_err(plainly))
        .with_context(|| format!("cannot write the ConfigMap {namespace}/{NAME}"))
}

/// Forgets a namespace that is no longer enrolled, whose records would be stale if it came back.
pub async fn forget(client: &Client, namespace: &str) -> Result<()> {
    let api: Api<ConfigMap> = Api::namespaced(client.clone(), namespace);
    match api.delete(NAME, &DeleteParams::default()).await {
        Err(error) if !has_code(&error, 404) => {
            Err(plainly(error).context(format!("cannot delete the ConfigMap {namespace}/{NAME}")))
        }
        _ => Ok(()),
    }
}
