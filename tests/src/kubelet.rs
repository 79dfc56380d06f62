//! Pods' cgroups and log folders, laid out as a kubelet does, under a scratch cgroup.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::Cgroup;

const NAMESPACE: &str = "shop";
const CONTAINER: &str = "app";

pub struct Kubelet {
    burstable: Cgroup,
    logs: TempDir,
}

/// A pod in the namespace `shop`, whose one container is `app`.
pub struct Pod {
    pub name: String,
    pub cgroup: Cgroup,
    pub uid: String,
    logs: PathBuf,
}

/// One run of a pod's container. Its log link goes when it is dropped.
pub struct Container {
    pub id: String,
    pub cgroup: Cgroup,
    folder: PathBuf,
    link: PathBuf,
}

impl Kubelet {
    pub fn under(scratch: &Cgroup) -> Self {
        let logs = tempfile::tempdir().expect("cannot create a temporary directory");
        fs::create_dir(logs.path().join("containers")).expect("cannot create a log folder");
        Self {
            burstable: scratch.child("kubepods").child("burstable"),
            logs,
        }
    }

    /// The argument that points the agent at the log folders.
    pub fn log_root(&self) -> String {
        format!("--log-root={}", self.logs.path().display())
    }

    pub fn pod(&self, name: &str) -> Pod {
        self.pod_with_uid(name, &[8, 4, 4, 4, 12].map(random_hex).join("-"))
    }

    pub fn pod_with_uid(&self, name: &str, uid: &str) -> Pod {
        Pod {
            name: name.to_owned(),
            cgroup: self.burstable.child(format!("pod{uid}")),
            uid: uid.to_owned(),
            logs: self.logs.path().to_owned(),
        }
    }
}

impl Pod {
    pub fn container(&self) -> Container {
        let container = self.unnamed_container();
        container.publish_name();
        container
    }

    pub fn unnamed_container(&self) -> Container {
        let Self {
            name, uid, logs, ..
        } = self;
        let id = random_hex(64);
        Container {
            cgroup: self.cgroup.child(&id),
            folder: logs.join(format!("pods/{NAMESPACE}_{name}_{uid}/{CONTAINER}")),
            link: logs.join(format!(
                "containers/{name}_{NAMESPACE}_{CONTAINER}-{id}.log"
            )),
            id,
        }
    }

    /// What selects its container's series.
    pub fn labels(&self) -> [(&str, &str); 2] {
        [("pod", &self.name), ("container", CONTAINER)]
    }
}

impl Container {
    pub fn publish_name(&self) {
        fs::create_dir_all(&self.folder)
            .and_then(|()| std::os::unix::fs::symlink(self.folder.join("0.log"), &self.link))
            .expect("cannot create the log link");
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // There is none if the name was never published.
        let _ = fs::remove_file(&self.link);
    }
}

fn random_hex(digits: usize) -> String {
    (0..digits).map(|_| fastrand::digit(16)).collect()
}
