//! Finds each node's agent, and opens its stream through a port-forward.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Request;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::cluster::error::{has_code, plainly};

const LABEL: &str = "app.kubernetes.io/name=pipe";
const PORT_NAME: &str = "stream";

pub struct Agent(Pod);

/// The agents on `nodes`, by node. Without a namespace it looks in all of them.
pub async fn find(
    client: &Client,
    namespace: Option<&str>,
    nodes: &BTreeSet<String>,
) -> anyhow::Result<BTreeMap<String, Agent>> {
    let pods: Api<Pod> = match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    let mut wanted = ListParams::default().labels(LABEL);
    if let (1, Some(node)) = (nodes.len(), nodes.first()) {
        wanted = wanted.fields(&format!("spec.nodeName={node}"));
    }
    let found = pods.list(&wanted).await.map_err(plainly).context(
        "cannot list Pipe's agents; if you may only list pods in their namespace, \
         name it with --agent-namespace",
    )?;

    // During a rolling update a node can have two. The last for a node is the one kept.
    let mut agents: Vec<_> = found.into_iter().map(Agent).collect();
    agents.sort_by_key(|agent| {
        let staying = agent.0.metadata.deletion_timestamp.is_none();
        (agent.port().is_some(), agent.phase() == "Running", staying)
    });
    let by_node = |agent: Agent| Some((agent.0.spec.as_ref()?.node_name.clone()?, agent));
    Ok(agents.into_iter().filter_map(by_node).collect())
}

/// What to do about a node that has no agent. `flags` send kubectl to its cluster.
pub fn missing(node: &str, flags: &[String]) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let for_helm = |flag: &String| {
        let (name, value) = flag.split_once('=')?;
        let name = match name {
            "--kubeconfig" => name,
            "--context" => "--kube-context",
            "--as" => "--kube-as-user",
            "--as-group" => "--kube-as-group",
            _ => return None,
        };
        Some(format!("{name}={value}"))
    };
    let helm = shell_words::join(once("helm".into()).chain(flags.iter().filter_map(for_helm)));
    let kubectl = shell_words::join(once("kubectl").chain(flags.iter().map(String::as_str)));
    format!(
        "node {node} has no Pipe agent. Install one (docs/kubernetes.md says how to push the image):\n  \
         {helm} install pipe deploy/chart --namespace pipe --create-namespace \
         --set image.repository=REGISTRY/pipe-agent\n\
         or profile the node once, without installing anything:\n  \
         {kubectl} debug node/{node} -it --profile=sysadmin --image=REGISTRY/pipe-agent:{version} -- \
         /pipe-agent profile --cgroup-root=/host/sys/fs/cgroup --log-root=/host/var/log"
    )
}

impl Agent {
    /// The body of `/api/v1/stream?{query}`.
    pub async fn stream(&self, client: Client, query: &str) -> anyhow::Result<Incoming> {
        let (namespace, name) = (self.0.namespace().unwrap_or_default(), self.0.name_any());
        let port = self.port().with_context(|| {
            format!(
                "its agent {namespace}/{name} has no stream port; set agent.stream.enabled=true"
            )
        })?;
        if self.phase() != "Running" {
            bail!("its agent {namespace}/{name} is {}", self.phase());
        }

        let pods = Api::<Pod>::namespaced(client, &namespace);
        let mut forwarder = match pods.portforward(&name, &[port]).await {
            Err(error) if has_code(&error, 403) => {
                bail!("you need `get` and `create` on pods/portforward in namespace {namespace}")
            }
            other => other
                .map_err(plainly)
                .with_context(|| format!("cannot port-forward to {namespace}/{name}"))?,
        };
        let socket = forwarder.take_stream(port).context("no port-forward")?;
        let refusal = forwarder.take_error(port).context("no port-forward")?;

        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let request = Request::get(format!("/api/v1/stream?{query}"))
            .header("host", "localhost")
            .body(Empty::<Bytes>::new())?;
        let response = tokio::select! {
            biased;
            Some(refusal) = refusal => return Err(anyhow!(refusal)),
            response = sender.send_request(request) => response?,
        };

        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let text = Limited::new(response.into_body(), 1024).collect().await;
        let text = text.map(|body| body.to_bytes()).unwrap_or_default();
        bail!("{status}: {}", String::from_utf8_lossy(&text).trim())
    }

    fn port(&self) -> Option<u16> {
        let containers = &self.0.spec.as_ref()?.containers;
        let mut ports = containers.iter().flat_map(|c| c.ports.iter().flatten());
        let port = ports.find(|port| port.name.as_deref() == Some(PORT_NAME))?;
        port.container_port.try_into().ok()
    }

    fn phase(&self) -> &str {
        let phase = self.0.status.as_ref().and_then(|s| s.phase.as_deref());
        phase.unwrap_or("Unknown")
    }
}
