//! This machine as a node without a kubelet: the test makes the cgroups and reports the statuses.
//! The agent is real, and has only the rights that the chart gives it.

use std::cell::Cell;
use std::process::Command;

use anyhow::{Context, Result};
use pipe_tests::cluster::{ControlPlane, chart};
use pipe_tests::{Cgroup, Server, binary};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const NAME: &str = "n1";

pub struct MadeUpNode {
    pub plane: ControlPlane,
    burstable: Cgroup,
    logs: TempDir,
    containers_made: Cell<u32>,
}

/// A pod in the namespace `shop`.
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub cgroup: Cgroup,
}

pub struct Container {
    pub id: String,
    pub cgroup: Cgroup,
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
        let (network, logs) = (plane.network().clone(), TempDir::new()?);
        network.enter(|| {
            test(Self {
                plane,
                burstable: Cgroup::scratch().child("kubepods").child("burstable"),
                logs,
                containers_made: Cell::new(0),
            })
        })
    }

    pub fn agent(&self, subcommand: &str) -> Result<Command> {
        let mut agent = self.plane.command(binary("pipe-agent"));
        agent
            .env("KUBECONFIG", self.plane.kubeconfig_of("pipe", "pipe")?)
            .args([subcommand, "--node-name", NAME, "--log-root"])
            .arg(self.logs.path());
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
        Ok(self.cgroup_for(&name, uid))
    }

    /// A pod that exists only as a cgroup.
    pub fn cgroup_for(&self, name: &str, uid: &str) -> Pod {
        Pod {
            name: name.to_owned(),
            uid: uid.to_owned(),
            cgroup: self.burstable.child(format!("pod{uid}")),
        }
    }

    /// A container that nothing tells of yet.
    pub fn start(&self, pod: &Pod) -> Container {
        let serial = self.containers_made.replace(self.containers_made.get() + 1);
        let id = format!("{serial:08x}").repeat(8);
        let cgroup = pod.cgroup.child(&id);
        Container { id, cgroup }
    }

    /// Reports `container` as the pod's `app`.
    pub fn report(&self, pod: &Pod, container: &Container) -> Result<()> {
        self.patch_status(pod, json!({"containerStatuses": [container.status("app")]}))
    }

    pub fn patch_status(&self, pod: &Pod, status: Value) -> Result<()> {
        (self.plane).patch_status("shop", &format!("pod/{}", pod.name), status)
    }

    /// Creates a pod whose `app` is running.
    pub fn run(&self, object: Value) -> Result<(Pod, Container)> {
        let pod = self.create(object)?;
        let app = self.start(&pod);
        self.report(&pod, &app)?;
        Ok((pod, app))
    }

    /// Leaves what a kubelet leaves in the log folders when it starts `app`.
    pub fn log(&self, pod: &Pod, app: &Container) -> Result<()> {
        let (root, Pod { name, uid, .. }) = (self.logs.path(), pod);
        let folder = root.join(format!("pods/shop_{name}_{uid}/app"));
        std::fs::create_dir_all(&folder)?;
        std::fs::create_dir_all(root.join("containers"))?;
        let link = root.join(format!("containers/{name}_shop_app-{}.log", app.id));
        Ok(std::os::unix::fs::symlink(folder.join("0.log"), link)?)
    }
}

impl Container {
    pub fn status(&self, name: &str) -> Value {
        json!({
            "name": name, "containerID": format!("containerd://{}", self.id), "state": {"running": {}},
            "image": "x", "imageID": "x", "ready": true, "restartCount": 0,
        })
    }
}
