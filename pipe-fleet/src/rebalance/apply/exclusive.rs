//! Keeps two runs from acting at once, and cleans up after either.

use anyhow::{Context, Result, anyhow};
use kube::Client;

use super::history::LEASE;
use super::taints;
use crate::cluster::lease::Lease;

/// Does `work` while no other run can, with no steering taint on any node before or after.
/// It also tells how many taints an earlier run had left.
pub async fn exclusively<T>(
    client: &Client,
    work: impl AsyncFnOnce(&Lease) -> Result<T>,
) -> Result<(T, usize)> {
    const LEFT: &str = "nodes may be left tainted; run `kubectl pipe rebalance --undo`";
    let lease = Lease::acquire(client, LEASE).await?;
    let with_cleanup = async {
        let left = taints::clear(client).await.context(LEFT)?;
        let outcome = work(&lease).await;
        match (outcome, taints::clear(client).await.context(LEFT)) {
            (Err(error), Err(cleanup)) => Err(anyhow!("{error:#}\n{cleanup:#}")),
            (outcome, cleaned) => cleaned.and(outcome).map(|done| (done, left)),
        }
    };
    let outcome = tokio::select! {
        outcome = with_cleanup => outcome,
        // Any taints now belong to whoever holds it.
        lost = lease.keep() => return Err(lost.context(LEFT)),
    };
    if let Err(error) = lease.release().await {
        tracing::warn!("cannot release the Lease, which will expire by itself: {error:#}");
    }
    outcome
}
