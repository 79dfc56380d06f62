//! Putting the steering taint on nodes, and taking it off.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node as Object;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use crate::cluster::error::{has_code, plainly};
use crate::cluster::model::Node;
use crate::cluster::reader::Reader;
use crate::rebalance::plan::{TAINT, steering_taint};

const AT_ONCE: usize = 8;
const ATTEMPTS: u32 = 10;

pub fn is_tainted(node: &Node) -> bool {
    node.taints.iter().any(|taint| taint.key == TAINT)
}

/// Removes the steering taint from every node of the cluster, and returns how many had it.
/// Whatever ended a run, such as a busy API server, may make this fail at first too.
pub async fn clear(client: &Client) -> Result<usize> {
    for pause in [1, 2, 4].map(Duration::from_secs) {
        match try_to_clear(client).await {
            Err(_) => tokio::time::sleep(pause).await,
            cleared => return cleared,
        }
    }
    try_to_clear(client).await
}

async fn try_to_clear(client: &Client) -> Result<usize> {
    let nodes = Reader::all(client).nodes(ListParams::default()).await?;
    let tainted = nodes.iter().filter(|node| is_tainted(node));
    let changes: Vec<_> = tainted.map(|node| (node.name.as_str(), false)).collect();
    set(client, &changes).await?;
    Ok(changes.len())
}

/// Tries every node even if one fails, and leaves no request in flight.
pub async fn set(client: &Client, changes: &[(&str, bool)]) -> Result<()> {
    let api = Api::all(client.clone());
    let change = async |&(node, tainted): &(&str, bool)| {
        let changed = change(&api, node, tainted).await.map_err(plainly);
        changed.with_context(|| format!("cannot change the taints of node {node}"))
    };
    let outcomes = stream::iter(changes).map(change).buffer_unordered(AT_ONCE);
    outcomes.collect::<Vec<_>>().await.into_iter().collect()
}

/// A patch replaces the whole list of taints. It names the `resourceVersion` that was read, so that
/// it cannot drop a taint that someone else added meanwhile.
async fn change(api: &Api<Object>, name: &str, tainted: bool) -> kube::Result<()> {
    let mut attempt = 0;
    while let Some(node) = api.get_opt(name).await? {
        let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        taints.retain(|taint| taint.key != TAINT);
        taints.extend(tainted.then(steering_taint));
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": node.metadata.resource_version},
            "spec": {"taints": taints},
        }));
        match api.patch(name, &PatchParams::default(), &patch).await {
            Err(error) if has_code(&error, 404) => break,
            Err(error) if has_code(&error, 409) && attempt < ATTEMPTS => attempt += 1,
            patched => return patched.map(drop),
        }
    }
    Ok(())
}
