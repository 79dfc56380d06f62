//! What earlier runs did, which an annotation of their Lease holds.

use anyhow::{Context, Result};
use kube::Client;

use crate::cluster::lease::{self, Lease, NAMESPACE};
use crate::rebalance::plan::RunHistory;

pub const LEASE: &str = "pipe-rebalance";
const ANNOTATION: &str = "pipe/rebalance-memory";

pub async fn read(client: &Client) -> Result<RunHistory> {
    let Some(text) = lease::annotation(client, LEASE, ANNOTATION).await? else {
        return Ok(RunHistory::default());
    };
    serde_json::from_str(&text).with_context(|| {
        format!(
            "cannot read the annotation {ANNOTATION} of the Lease {NAMESPACE}/{LEASE}; remove it"
        )
    })
}

/// It fails unless this run still holds the Lease.
pub async fn save(lease: &Lease, history: &RunHistory) -> Result<()> {
    (lease.annotate(ANNOTATION, &serde_json::to_string(history)?)).await
}
