//! Lists a cluster's objects a page at a time, so that memory follows what is kept of them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Once};

use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::error::{has_code, plainly};
use super::metadata::Object;
use super::model::{
    Autoscaler, Cluster, Controller, Labels, LimitRange, Node, Pod, Quota, Revision, WorkloadId,
};
use super::{objects, pod, workload};

const PAGE: u32 = 1000;

#[derive(Debug, thiserror::Error)]
#[error("cannot list the cluster's {resource}: {cause}")]
pub struct Error {
    pub resource: String,
    cause: String,
    is_unknown_resource: bool,
    pub is_forbidden: bool,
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

    /// The whole cluster. The nodes that the label selector does not pick are outside the pool.
    pub async fn pool(self, selector: Option<&str>) -> Result<Cluster, Error> {
        let all = self.nodes(ListParams::default());
        let (mut nodes, workloads) = futures::try_join!(all, self.workloads())?;
        if let Some(selector) = selector {
            let pool = self.nodes(ListParams::default().labels(selector)).await?;
            let pool: HashSet<_> = pool.into_iter().map(|node| node.name).collect();
            for node in &mut nodes {
                node.outside_pool = !pool.contains(&node.name);
            }
        }
        Ok(Cluster {
            nodes,
            namespaces: self.namespaces(&workloads.pods).await?,
            ..workloads
        })
    }

    /// Everything that is in a namespace.
    pub async fn workloads(self) -> Result<Cluster, Error> {
        let (pods, controllers, budgets, (limit_ranges, quotas)) = futures::try_join!(
            self.pods(ListParams::default()),
            self.controllers(&["deployment", "statefulset"]),
            self.every("apis/policy/v1", "poddisruptionbudgets", objects::budget),
            self.admission_if_allowed(),
        )?;
        Ok(Cluster {
            pods,
            controllers,
            budgets,
            limit_ranges,
            quotas,
            ..Cluster::default()
        })
    }

    /// A role that was written for an earlier Pipe has no right to these, and still works.
    async fn admission_if_allowed(self) -> Result<(Vec<LimitRange>, Vec<Quota>), Error> {
        static WARNING: Once = Once::new();
        match self.admission().await {
            Err(error) if error.is_forbidden => {
                WARNING.call_once(|| {
                    tracing::warn!(
                        "you may not list {}, so a replacement that they refuse is not foreseen; \
                         docs/rebalance.md has the role",
                        error.resource
                    );
                });
                Ok(Default::default())
            }
            read => read,
        }
    }

    pub async fn admission(self) -> Result<(Vec<LimitRange>, Vec<Quota>), Error> {
        futures::try_join!(
            self.every("api/v1", "limitranges", objects::limit_range),
            self.every("api/v1", "resourcequotas", objects::quota),
        )
    }

    /// The namespaces' labels, if any of these pods has a rule that selects by them.
    pub async fn namespaces(mut self, pods: &[Pod]) -> Result<HashMap<String, Labels>, Error> {
        let terms = pods.iter().flat_map(|pod| pod.rules.terms());
        if (terms.flat_map(|term| &term.namespace_selector)).all(|it| it.selects_all()) {
            return Ok(HashMap::new());
        }
        self.namespace = None;
        let read =
            |it: Object<IgnoredAny, IgnoredAny>| Some((it.metadata.name, it.metadata.labels));
        let all = self.every("api/v1", "namespaces", read).await?;
        Ok(all.into_iter().collect())
    }

    /// The names of the namespaces that have this label. Only its own, if it has one.
    pub async fn namespaces_labelled(mut self, label: &str) -> Result<Vec<String>, Error> {
        let mut which = ListParams::default().labels(label);
        if let Some(name) = self.namespace.take() {
            which = which.fields(&format!("metadata.name={name}"));
        }
        let name = |it: Object<IgnoredAny, IgnoredAny>| {
            (it.metadata.deletion_timestamp.is_none()).then_some(it.metadata.name)
        };
        self.list("api/v1", "namespaces", which, name).await
    }

    pub async fn nodes(mut self, which: ListParams) -> Result<Vec<Node>, Error> {
        self.namespace = None;
        self.list("api/v1", "nodes", which, objects::node).await
    }

    pub async fn pods(self, which: ListParams) -> Result<Vec<Pod>, Error> {
        // Rules are most of a pod's size, and replicas have the same.
        let mut shared = HashMap::new();
        let keep = |object| {
            let mut pod = pod::pod(object)?;
            match shared.get(&pod.workload) {
                Some(rules) if *rules == pod.rules => pod.rules = Arc::clone(rules),
                _ => drop(shared.insert(pod.workload.clone(), pod.rules.clone())),
            }
            Some(pod)
        };
        self.list("api/v1", "pods", which, keep).await
    }

    pub async fn controllers(
        self,
        kinds: &[&str],
    ) -> Result<HashMap<WorkloadId, Controller>, Error> {
        let mut controllers = HashMap::new();
        for kind in kinds {
            let read = |object| Some(workload::controller(kind, object));
            let group = match *kind {
                "cronjob" => "apis/batch/v1",
                _ => "apis/apps/v1",
            };
            controllers.extend(self.every(group, &format!("{kind}s"), read).await?);
        }
        Ok(controllers)
    }

    pub async fn revisions(self) -> Result<HashMap<WorkloadId, Vec<Revision>>, Error> {
        let mut revisions: HashMap<_, Vec<_>> = HashMap::new();
        for (group, resource) in [
            ("apis/apps/v1", "replicasets"),
            ("apis/apps/v1", "controllerrevisions"),
            ("apis/batch/v1", "jobs"),
        ] {
            for (workload, revision) in self.every(group, resource, workload::revision).await? {
                revisions.entry(workload).or_default().push(revision);
            }
        }
        Ok(revisions)
    }

    pub async fn autoscalers(self) -> Result<Vec<Autoscaler>, Error> {
        let (mut horizontal, vertical) = futures::future::join(
            self.every(
                "apis/autoscaling/v2",
                "horizontalpodautoscalers",
                objects::horizontal_autoscaler,
            ),
            self.every(
                "apis/autoscaling.k8s.io/v1",
                "verticalpodautoscalers",
                objects::vertical_autoscaler,
            ),
        )
        .await;
        let are_absent = match &vertical {
            // RBAC answers before the API server looks whether there is such a resource.
            Err(error) if error.is_forbidden => {
                let served = self
                    .client
                    .list_api_group_resources("autoscaling.k8s.io/v1")
                    .await;
                served.is_err_and(|error| has_code(&error, 404))
            }
            read => read.as_ref().is_err_and(|error| error.is_unknown_resource),
        };
        if let (Ok(all), false) = (&mut horizontal, are_absent) {
            all.extend(vertical?);
        }
        horizontal
    }

    async fn every<Wire: DeserializeOwned, Kept>(
        self,
        group: &str,
        resource: &str,
        keep: impl Fn(Wire) -> Option<Kept>,
    ) -> Result<Vec<Kept>, Error> {
        (self.list(group, resource, ListParams::default(), keep)).await
    }

    pub async fn list<Wire: DeserializeOwned, Kept>(
        self,
        group: &str,
        resource: &str,
        mut which: ListParams,
        mut keep: impl FnMut(Wire) -> Option<Kept>,
    ) -> Result<Vec<Kept>, Error> {
        let failure = |error| Error {
            resource: resource.to_owned(),
            is_unknown_resource: has_code(&error, 404),
            is_forbidden: has_code(&error, 403),
            cause: plainly(error).to_string(),
        };
        let request = Request::new(match self.namespace {
            Some(namespace) => format!("/{group}/namespaces/{namespace}/{resource}"),
            None => format!("/{group}/{resource}"),
        });
        which.limit = Some(PAGE);
        let mut kept = Vec::new();
        loop {
            let page = self.page(&request, &which).await.map_err(failure)?;
            kept.extend(page.items.into_iter().flatten().filter_map(&mut keep));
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
