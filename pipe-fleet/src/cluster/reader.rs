//! Lists a cluster's objects a page at a time, so that memory follows what is kept of them.

use std::collections::HashMap;
use std::time::Duration;

use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::model::{Autoscaler, Cluster, Controller, Node, Pod, WorkloadId};
use super::{objects, pod};

const PAGE: u32 = 1000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);

#[derive(Debug, thiserror::Error)]
#[error("cannot list the cluster's {resource}: {cause}")]
pub struct Error {
    resource: String,
    cause: String,
    is_unknown_resource: bool,
}

/// A namespace, or all of them.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub client: &'a Client,
    pub namespace: Option<&'a str>,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
struct PageMetadata {
    #[serde(rename = "continue")]
    next: Option<String>,
}

impl<'a> Reader<'a> {
    pub fn all(client: &'a Client) -> Self {
        Self {
            client,
            namespace: None,
        }
    }

    /// The nodes that the label selector picks, and every workload.
    pub async fn pool(self, selector: Option<&str>) -> Result<Cluster, Error> {
        let nodes = self.nodes(ListParams::default().labels(selector.unwrap_or_default()));
        let (nodes, workloads) = futures::try_join!(nodes, self.workloads())?;
        Ok(Cluster { nodes, ..workloads })
    }

    /// Everything but the nodes.
    pub async fn workloads(self) -> Result<Cluster, Error> {
        let all = ListParams::default();
        let (pods, controllers, budgets) = futures::try_join!(
            self.pods(all.clone()),
            self.controllers(&["deployment", "statefulset"]),
            self.list(
                "apis/policy/v1",
                "poddisruptionbudgets",
                all,
                objects::budget
            ),
        )?;
        Ok(Cluster {
            nodes: Vec::new(),
            pods,
            controllers,
            budgets,
        })
    }

    pub async fn nodes(mut self, which: ListParams) -> Result<Vec<Node>, Error> {
        self.namespace = None;
        self.list("api/v1", "nodes", which, objects::node).await
    }

    pub async fn pods(self, which: ListParams) -> Result<Vec<Pod>, Error> {
        self.list("api/v1", "pods", which, pod::pod).await
    }

    pub async fn controllers(
        self,
        kinds: &[&str],
    ) -> Result<HashMap<WorkloadId, Controller>, Error> {
        let mut controllers = HashMap::new();
        for kind in kinds {
            let read = |object| Some(objects::controller(kind, object));
            let (resource, all) = (format!("{kind}s"), ListParams::default());
            controllers.extend(self.list("apis/apps/v1", &resource, all, read).await?);
        }
        Ok(controllers)
    }

    pub async fn autoscalers(self) -> Result<Vec<Autoscaler>, Error> {
        let (mut horizontal, vertical) = futures::future::join(
            self.list(
                "apis/autoscaling/v2",
                "horizontalpodautoscalers",
                ListParams::default(),
                objects::horizontal_autoscaler,
            ),
            self.list(
                "apis/autoscaling.k8s.io/v1",
                "verticalpodautoscalers",
                ListParams::default(),
                objects::vertical_autoscaler,
            ),
        )
        .await;
        if let Ok(all) = &mut horizontal
            && !matches!(&vertical, Err(error) if error.is_unknown_resource)
        {
            all.extend(vertical?);
        }
        horizontal
    }

    async fn list<Wire: DeserializeOwned, Kept>(
        self,
        group: &str,
        resource: &str,
        mut which: ListParams,
        keep: impl Fn(Wire) -> Option<Kept>,
    ) -> Result<Vec<Kept>, Error> {
        let failure = |cause: String, is_unknown_resource| Error {
            resource: resource.to_owned(),
            cause,
            is_unknown_resource,
        };
        let request = Request::new(match self.namespace {
            Some(namespace) => format!("/{group}/namespaces/{namespace}/{resource}"),
            None => format!("/{group}/{resource}"),
        });
        which.limit = Some(PAGE);
        let mut kept = Vec::new();
        loop {
            let page = match tokio::time::timeout(PAGE_TIMEOUT, self.page(&request, &which)).await {
                Ok(Ok(page)) => page,
                Ok(Err(kube::Error::Api(status))) => {
                    return Err(failure(status.message, status.code == 404));
                }
                Ok(Err(error)) => return Err(failure(error.to_string(), false)),
                Err(_) => return Err(failure("the API server does not answer".into(), false)),
            };
            kept.extend(page.items.into_iter().flatten().filter_map(&keep));
            which.continue_token = page.metadata.next.filter(|token| !token.is_empty());
            if which.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    async fn page<Wire: DeserializeOwned>(
        self,
        request: &Request,
        which: &ListParams,
    ) -> kube::Result<Page<Wire>> {
        let request = request.list(which).map_err(kube::Error::BuildRequest)?;
        let text = self.client.request_text(request).await?;
        serde_json::from_str(&text).map_err(kube::Error::SerdeError)
    }
}
