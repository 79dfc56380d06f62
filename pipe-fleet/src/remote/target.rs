//! What `kubectl pipe` is pointed at, and the nodes that it runs on.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::str::FromStr;

use anyhow::{Context, bail};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::core::Selector;
use kube::{Api, Client, Resource, ResourceExt};
use pipe_core::model::focus::{Focus, Subject};
use serde::de::DeserializeOwned;

use crate::cluster::error::plainly;

/// Each node takes a port-forward through the API server.
const MAX_NODES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Pod(String),
    Node(String),
    Deployment(String),
    StatefulSet(String),
    DaemonSet(String),
    Selector(String),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').unwrap_or(("pod", text));
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(allowed) {
            return Err(format!("{name:?} is not the name of a Kubernetes object"));
        }
        let name = name.to_owned();
        Ok(match kind.to_lowercase().trim_end_matches(".apps") {
            "po" | "pod" | "pods" => Self::Pod(name),
            "no" | "node" | "nodes" => Self::Node(name),
            "deploy" | "deployment" | "deployments" => Self::Deployment(name),
            "sts" | "statefulset" | "statefulsets" => Self::StatefulSet(name),
            "ds" | "daemonset" | "daemonsets" => Self::DaemonSet(name),
            _ => return Err("the kind must be pod, node, deploy, sts or ds; or use -l".into()),
        })
    }
}

pub struct Located {
    pub focus: Focus,
    pub nodes: BTreeSet<String>,
}

impl Target {
    /// Looks in the client's default namespace, or in all if that is empty.
    pub async fn locate(&self, client: &Client) -> anyhow::Result<Located> {
        let namespace = client.default_namespace();
        let (kind, name) = match self {
            Self::Node(name) => {
                let title = format!("node {name}");
                // Any other failure is passed over: reading nodes is a right that few need.
                let found = Api::<Node>::all(client.clone())
                    .get_metadata_opt(name)
                    .await;
                if let Ok(None) = found {
                    bail!("the cluster has no {title}");
                }
                let any_of = Vec::new();
                return Ok(Located {
                    focus: Focus { title, any_of },
                    nodes: [name.clone()].into(),
                });
            }
            Self::Pod(name) => ("pod", name),
            Self::Deployment(name) => ("deployment", name),
            Self::StatefulSet(name) => ("statefulset", name),
            Self::DaemonSet(name) => ("daemonset", name),
            Self::Selector(selector) => ("selector", selector),
        };
        let title = match self {
            Self::Selector(_) if namespace.is_empty() => format!("selector {name}"),
            _ if namespace.is_empty() => {
                bail!("a {kind} cannot be found by name with -A; give -n, or use -l")
            }
            Self::Selector(_) => format!("selector {name} in {namespace}"),
            _ => format!("{kind} {namespace}/{name}"),
        };
        let pods = (self.pods(client).await).with_context(|| format!("cannot look up {title}"))?;

        // Evicted pods linger for days, but finished ones are all that there is of a Job.
        let any_unfinished = pods.iter().any(|pod| !is_finished(pod));
        let nodes: BTreeSet<_> = (pods.iter())
            .filter(|pod| !any_unfinished || !is_finished(pod))
            .filter_map(|pod| pod.spec.as_ref()?.node_name.clone())
            .collect();
        if nodes.is_empty() {
            bail!("{title} has no pod on any node; check the name and -n");
        }
        if nodes.len() > MAX_NODES {
            bail!(
                "{title} runs on {} nodes, and at most {MAX_NODES} are read at once; \
                 name a pod or a node, or narrow it with -l",
                nodes.len()
            );
        }

        let pod = |pod: &Pod| Subject::Pod {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
        };
        let mut any_of: Vec<_> = pods.iter().map(pod).collect();
        if !matches!(self, Self::Pod(_) | Self::Selector(_)) {
            any_of.push(Subject::Workload {
                namespace: namespace.into(),
                kind: kind.into(),
                name: name.clone(),
            });
        }
        let focus = Focus { title, any_of };
        Ok(Located { focus, nodes })
    }

    async fn pods(&self, client: &Client) -> anyhow::Result<Vec<Pod>> {
        let pods: Api<Pod> = match client.default_namespace() {
            "" => Api::all(client.clone()),
            _ => Api::default_namespaced(client.clone()),
        };
        let labels = match self {
            Self::Node(_) => return Ok(Vec::new()),
            Self::Pod(name) => return Ok(vec![pods.get(name).await.map_err(plainly)?]),
            Self::Selector(selector) => selector.clone(),
            Self::Deployment(name) => {
                selector_of(client, name, |d: Deployment| Some(d.spec?.selector)).await?
            }
            Self::StatefulSet(name) => {
                selector_of(client, name, |s: StatefulSet| Some(s.spec?.selector)).await?
            }
            Self::DaemonSet(name) => {
                selector_of(client, name, |d: DaemonSet| Some(d.spec?.selector)).await?
            }
        };
        let found = pods.list(&ListParams::default().labels(&labels)).await;
        Ok(found.map_err(plainly)?.items)
    }
}

fn is_finished(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

async fn selector_of<K>(
    client: &Client,
    name: &str,
    selector: impl FnOnce(K) -> Option<LabelSelector>,
) -> anyhow::Result<String>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + DeserializeOwned,
{
    let workload = Api::<K>::default_namespaced(client.clone()).get(name).await;
    let selector = selector(workload.map_err(plainly)?).context("it has no selector")?;
    Ok(Selector::try_from(selector)?.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_spelled_as_kubectl_spells_them() {
        let name = || "cart".to_owned();
        assert_eq!("cart".parse(), Ok(Target::Pod(name())));
        assert_eq!("no/cart".parse(), Ok(Target::Node(name())));
        assert_eq!("sts/cart".parse(), Ok(Target::StatefulSet(name())));
        assert_eq!("DaemonSet/cart".parse(), Ok(Target::DaemonSet(name())));
        assert_eq!(
            "deployment.apps/cart".parse(),
            Ok(Target::Deployment(name()))
        );
        for wrong in [
            "",
            "svc/cart",
            "deploy/",
            "pod/..",
            "pod/a/b",
            "pod/a?watch=1",
        ] {
            assert!(wrong.parse::<Target>().is_err(), "{wrong}");
        }
    }
}
