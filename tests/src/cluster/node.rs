use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::control_plane::certificate_user;
use super::{ControlPlane, Machine, certificates, from_xtask, retry};

/// An image on the node. Its arguments are busybox's: `["sh", "-c", …]`.
pub const BUSYBOX: &str = "localhost/busybox:test";

const ADDRESS: &str = Machine::ADDRESS;
const POD_RANGE: &str = "10.244.0.0/24";

/// Emulation on a busy machine.
const PATIENCE: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CgroupDriver {
    Systemd,
    Cgroupfs,
}

/// A kubelet and containerd in QEMU, on two CPUs and cgroup v2. It holds [`BUSYBOX`] and the
/// agent's image. Its time is slow and uneven: assert names and causes, never latencies.
pub struct Node<'a> {
    machine: Machine,
    plane: &'a ControlPlane,
}

impl<'a> Node<'a> {
    pub const NAME: &'static str = "real";

    /// Returns while the machine boots: objects can be created meanwhile.
    pub fn boot(
        plane: &'a ControlPlane,
        driver: CgroupDriver,
        static_pods: &[Value],
    ) -> Result<Self> {
        let dir = TempDir::new()?;
        let files = dir.path();
        configure(files, driver, static_pods)?;
        add_credentials(plane, &files.join("etc/kubernetes"))?;
        for image in ["pipe-agent.tar", "busybox.tar"] {
            fs::copy(
                from_xtask("PIPE_TEST_IMAGES")?.join(image),
                files.join(image),
            )?;
        }
        let machine = Machine::boot(plane.network(), files, "kubelet.service")?;
        (plane.network()).ip(&format!("route add {POD_RANGE} via {ADDRESS}"))?;
        Ok(Self { machine, plane })
    }

    /// Tries until `attempt` succeeds, with the patience that emulation needs. A container that
    /// had to be restarted ends the wait.
    pub fn eventually<T>(&mut self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let ask = |question: &str| {
            let answer = self.plane.kubectl(&Vec::from_iter(question.split(' ')));
            answer.unwrap_or_default()
        };
        let has_crash = || {
            let restarts = ask("get pods -A -o=jsonpath={..restartCount}");
            restarts.split_whitespace().any(|count| count != "0")
        };
        let outcome = retry(PATIENCE, || {
            self.machine.qemu.assert_running();
            match attempt() {
                Err(error) if has_crash() => Ok(Err(error.context("a container crashed"))),
                outcome => outcome.map(Ok),
            }
        });
        outcome.flatten().with_context(|| {
            let state = [
                "get events -A",
                "get pods -A",
                "logs -n=pipe daemonset/pipe",
            ]
            .map(ask);
            format!("{}\n{}", self.machine.qemu.stdout(), state.join("\n"))
        })
    }

    /// Waits until `workload`, such as `daemonset/pipe`, is up to date and ready on this node.
    pub fn wait_for_rollout(&mut self, namespace: &str, workload: &str) -> Result<()> {
        let plane = self.plane;
        self.eventually(|| {
            // A DaemonSet is rolled out at once while no node can take its pod.
            let status = &plane.get(&["-n", namespace, workload])?["status"];
            ensure!(status["desiredNumberScheduled"] != 0, "no node is ready");
            plane.kubectl(&[
                "-n",
                namespace,
                "rollout",
                "status",
                "--timeout=10s",
                workload,
            ])
        })
        .map(drop)
    }
}

fn add_credentials(plane: &ControlPlane, dir: &Path) -> Result<()> {
    let subject = format!("/O=system:nodes/CN=system:node:{}", Node::NAME);
    certificates::issue(plane.dir(), "kubelet", &subject, ADDRESS)?;
    plane.write_kubeconfig("kubelet", certificate_user("kubelet"))?;
    for file in ["ca.crt", "kubelet.crt", "kubelet.key", "kubelet.kubeconfig"] {
        fs::copy(plane.dir().join(file), dir.join(file))?;
    }
    Ok(())
}

fn configure(root: &Path, driver: CgroupDriver, static_pods: &[Value]) -> Result<()> {
    let write = |path: &str, text: String| {
        let path = root.join("etc").join(path);
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        fs::write(path, text)
    };
    let is_systemd = driver == CgroupDriver::Systemd;
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "cgroupDriver": if is_systemd { "systemd" } else { "cgroupfs" },
        "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}},
        "tlsCertFile": "kubelet.crt", "tlsPrivateKeyFile": "kubelet.key",
        "staticPodPath": "/etc/kubernetes/manifests",
        "makeIPTablesUtilChains": false, "resolvConf": "", "imageGCHighThresholdPercent": 100,
        "runtimeRequestTimeout": "10m",
    });
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{
        "type": "ptp",
        "ipam": {"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]},
    }]});
    let containerd = format!(
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = {is_systemd}
"#
    );
    write("kubernetes/kubelet.json", kubelet.to_string())?;
    write("cni/net.d/10-pods.conflist", network.to_string())?;
    write("containerd/config.toml", containerd)?;
    for (number, pod) in static_pods.iter().enumerate() {
        write(
            &format!("kubernetes/manifests/{number}.json"),
            pod.to_string(),
        )?;
    }

    // Only these two units start, and they print to the console.
    let unit = |needs: &str, service: String| {
        format!(
            "[Unit]\nDefaultDependencies=no\nRequires={needs}\nAfter={needs}\n\
             [Service]\nTimeoutStartSec=infinity\nStandardOutput=file:/dev/console\n{service}\n"
        )
    };
    let containerd = "Type=notify\nDelegate=yes\nExecStart=containerd --log-level=warn\n\
                      ExecStartPost=ctr -n k8s.io images import /busybox.tar\n\
                      ExecStartPost=ctr -n k8s.io images import /pipe-agent.tar";
    let kubelet = format!(
        "ExecStart=kubelet --config=/etc/kubernetes/kubelet.json --node-ip={ADDRESS} \
         --kubeconfig=/etc/kubernetes/kubelet.kubeconfig --hostname-override={}",
        Node::NAME
    );
    write(
        "systemd/system/containerd.service",
        unit("", containerd.to_owned()),
    )?;
    write(
        "systemd/system/kubelet.service",
        unit("containerd.service", kubelet),
    )?;
    Ok(())
}
