//! The cluster as a run knows it. It is read whole once, and then only where a move touches it.

use anyhow::Result;
use kube::Client;
use kube::api::ListParams;

use crate::cluster::model::Cluster;
use crate::cluster::reader::Reader;

/// Afterwards, the controllers, budgets, LimitRanges and quotas are this namespace's alone.
pub async fn renew_namespace(cluster: &mut Cluster, client: &Client, name: &str) -> Result<()> {
    let namespace = Some(name);
    let mut fresh = Reader { client, namespace }.workloads().await?;
    let old = std::mem::take(cluster);
    (fresh.pods).extend(old.pods.into_iter().filter(|pod| pod.namespace != name));
    *cluster = Cluster {
        nodes: old.nodes,
        namespaces: old.namespaces,
        ..fresh
    };
    Ok(())
}

/// Reads a node and its pods again. One that has gone keeps its index, and is out of service.
pub async fn renew_node(cluster: &mut Cluster, client: &Client, index: usize) -> Result<()> {
    let (reader, node) = (Reader::all(client), &mut cluster.nodes[index]);
    let having = |field| ListParams::default().fields(&format!("{field}={}", node.name));
    let (mut found, mut pods) = futures::try_join!(
        reader.nodes(having("metadata.name")),
        reader.pods(having("spec.nodeName"))
    )?;
    match found.pop() {
        Some(fresh) => *node = fresh,
        None => node.in_service = false,
    }
    // A pod that was pending, or has come back under its old name, must not count twice.
    let is_renewed = |namespace: &str, name: &str| {
        (pods.iter()).any(|pod| pod.name == name && pod.namespace == namespace)
    };
    cluster.pods.retain(|pod| {
        pod.node.as_ref() != Some(&node.name) && !is_renewed(&pod.namespace, &pod.name)
    });
    cluster.pods.append(&mut pods);
    Ok(())
}
