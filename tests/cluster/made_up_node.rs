//! This machine as a node without a kubelet: the test makes the cgroups and reports the statuses.
//! The agent is real, and has only the rights that the chart gives it.

use std::process::Command;

use anyhow::{Context, Result};
use pipe_tests::cluster::{ControlPlane, chart};
use pipe_tests::{Cgroup, Container, Kubelet, Pod, Server, binary};
use serde_json::{Value, json};

pub const NAME: &str = "n1";

pub struct MadeUpNode {
    pub plane: ControlPlane,
    pub kubelet: Kubelet,
}

/// A pod on this node with one container, `app`, that requests 250m.
pub fn pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": "shop", "name": name},
        "spec": {"nodeName": NAME, "containers": [
            {"name": "app", "image": "x", "resources": {"requests": {"cpu": "250m"}}},
        ]},
    })
}

/// The same, as a Deployment would make it.
pub fn pod_of(deployment: &str) -> Value {
    let mut pod = pod(&format!("{deployment}-5d8f-x1"));
    pod["metadata"]["labels"] = json!({"pod-template-hash": "5d8f"});
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{deployment}-5d8f"),
        "uid": "1", "controller": true,
    }]);
    pod
}

impl MadeUpNode {
    /// Runs `test` inside the cluster's network.
    pub fn with(test: impl FnOnce(Self) -> Result<()> + Send) -> Result<()> {
        let plane = ControlPlane::start()?;
        // Only a controller manager would make a quota usable.
        chart::install(&plane, &["priorityQuota=false"])?;
        plane.create_namespace("shop")?;
        let network = plane.network().clone();
        let kubelet = Kubelet::under(&Cgroup::scratch());
        network.enter(|| test(Self { plane, kubelet }))
    }

    pub fn agent(&self, subcommand: &str) -> Result<Command> {
        let mut agent = self.plane.command(binary("pipe-agent"));
        agent
            .env("KUBECONFIG", self.plane.kubeconfig_of("pipe", "pipe")?)
            .args([subcommand, "--node-name", NAME, &self.kubelet.log_root()]);
        Ok(agent)
    }

    pub fn serve(&self) -> Result<Server> {
        Ok(Server::spawn(&mut self.agent("serve")?))
    }

    pub fn create(&self, object: Value) -> Result<Pod> {
        let name = object["metadata"]["name"]
            .as_str()
            .context("no name")?
            .to_owned();
        self.plane.apply(&[object])?;
        let stored = self.plane.get(&["-n=shop", "pod", &name])?;
        let uid = stored["metadata"]["uid"].as_str().context("no UID")?;
        Ok(self.kubelet.pod_with_uid(&name, uid))
    }

    /// Reports `container` as the pod's `app`.
    pub fn report(&self, pod: &Pod, container: &Container) -> Result<()> {
        self.patch_status(
            pod,
            json!({"containerStatuses": [running(container, "app")]}),
        )
    }

    pub fn patch_status(&self, pod: &Pod, status: Value) -> Result<()> {
        (self.plane).patch_status("shop", &format!("pod/{}", pod.name), status)
    }

    /// Creates a pod whose `app` is running.
    pub fn run(&self, object: Value) -> Result<(Pod, Container)> {
        let pod = self.create(object)?;
        let app = pod.unnamed_container();
        self.report(&pod, &app)?;
        Ok((pod, app))
    }
}

pub fn running(container: &Container, name: &str) -> Value {
    json!({
    "name": name, "containerID": format!("containerd://{}", container.id), "state": {"running": {}},
    "image": "x", "imageID": "x", "ready": true, "restartCount": 0,
    })
}
