//! Reads from the API server what advice depends on. Many users may see only their own namespace.

use std::collections::{HashMap, HashSet};

use kube::Client;
use kube::api::ListParams;

use super::advisor::Unread;
use crate::cluster::model::{Autoscaler, Cluster, Revision, WorkloadId};
use crate::cluster::reader::{Error, Reader};

pub struct Survey {
    pub cluster: Cluster,
    pub revisions: HashMap<WorkloadId, Vec<Revision>>,
    pub autoscalers: Vec<Autoscaler>,
    pub unread: Unread,
}

impl Survey {
    /// Whether Prometheus has nodes, and no pod is on any of them.
    pub fn is_elsewhere_than(&self, measured_nodes: &HashSet<String>) -> bool {
        let mut nodes = self
            .cluster
            .pods
            .iter()
            .flat_map(|pod| &pod.node)
            .peekable();
        nodes.peek().is_some()
            && !measured_nodes.is_empty()
            && !nodes.any(|node| measured_nodes.contains(node))
    }
}

pub async fn read(client: &Client, namespace: Option<&str>) -> Result<Survey, Error> {
    let (reader, everywhere) = (Reader { client, namespace }, Reader::all(client));
    let mut unread = Unread::default();
    let room = async {
        let nodes = everywhere.nodes(ListParams::default()).await?;
        let pods = everywhere.pods(ListParams::default()).await?;
        Ok((nodes, everywhere.namespaces(&pods).await?, pods))
    };
    let safeguards = async {
        let jobs = reader.controllers(&["cronjob"]);
        futures::try_join!(reader.admission(), reader.revisions(), jobs)
    };
    let (room, safeguards, controllers, autoscalers) = futures::join!(
        room,
        safeguards,
        reader.controllers(&["deployment", "statefulset", "daemonset"]),
        reader.autoscalers(),
    );
    let (nodes, namespaces, mut pods) = unless_forbidden(room, &mut unread.room)?;
    if unread.room.is_some() {
        pods = reader.pods(ListParams::default()).await?;
    }
    let ((limit_ranges, quotas), revisions, jobs) =
        unless_forbidden(safeguards, &mut unread.safeguards)?;
    Ok(Survey {
        cluster: Cluster {
            nodes,
            pods,
            controllers: controllers?.into_iter().chain(jobs).collect(),
            budgets: Vec::new(),
            limit_ranges,
            quotas,
            namespaces,
        },
        revisions,
        autoscalers: autoscalers?,
        unread,
    })
}

fn unless_forbidden<T: Default>(
    read: Result<T, Error>,
    why: &mut Option<String>,
) -> Result<T, Error> {
    match read {
        Err(error) if error.is_forbidden => {
            *why = Some(format!("you may not list {}", error.resource));
            Ok(T::default())
        }
        read => read,
    }
}
