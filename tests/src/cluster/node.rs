use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::control_plane::certificate_user;
use super::{ControlPlane, certificates, retry, stdout};
use crate::Background;

/// An image on the node. Its arguments are busybox's: `["sh", "-c", …]`.
pub const BUSYBOX: &str = "localhost/busybox:test";

const ADDRESS: &str = "192.168.77.2";
const GATEWAY: &str = "192.168.77.1";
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
    machine: Background,
    plane: &'a ControlPlane,
    _dir: TempDir,
}

impl<'a> Node<'a> {
    pub const NAME: &'static str = "real";

    /// Returns while the machine boots: objects can be created meanwhile.
    pub fn boot(
        plane: &'a ControlPlane,
        driver: CgroupDriver,
        static_pods: &[Value],
    ) -> Result<Self> {
        for step in [
            "tuntap add tap0 mode tap",
            &format!("address add {GATEWAY}/24 dev tap0"),
            "link set tap0 up",
            &format!("route add {POD_RANGE} via {ADDRESS}"),
        ] {
            plane.network().ip(step)?;
        }
        let dir = TempDir::new()?;
        let files = dir.path().join("files");
        configure(&files, driver, static_pods)?;
        add_credentials(plane, &files.join("etc/kubernetes"))?;
        stdout(
            Command::new("tar")
                .current_dir(&files)
                .args(["--create", "--file=../files.tar", "etc", "--directory"])
                .arg(from_xtask("PIPE_TEST_IMAGES")?)
                .args(["pipe-agent.tar", "busybox.tar"]),
        )?;

        let files = dir.path().join("files.tar");
        let kernel_arguments = format!(
            "console=ttyS0 quiet panic=-1 mitigations=off ADDRESS={ADDRESS} GATEWAY={GATEWAY}"
        );
        let machine = Background::spawn(
            plane
                .command("qemu-system-x86_64")
                .current_dir(from_xtask("PIPE_TEST_MACHINE")?)
                // A newer CPU has vector instructions, which Go prefers and QEMU is slow at.
                .args(["-accel", "tcg,thread=single", "-cpu", "Nehalem"])
                .args(["-smp", "2", "-m", "2048", "-no-reboot", "-nodefaults"])
                .args(["-display", "none", "-serial", "stdio"])
                .args(["-kernel", "vmlinuz", "-initrd", "initramfs"])
                .args(["-append", &kernel_arguments])
                .args(["-drive", "file=root.img,format=raw,if=virtio,snapshot=on"])
                .arg("-drive")
                .arg(format!("file={},format=raw,if=virtio", files.display()))
                .args([
                    "-nic",
                    "tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci",
                ]),
        );
        Ok(Self {
            machine,
            plane,
            _dir: dir,
        })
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
            self.machine.assert_running();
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
            format!("{}\n{}", self.machine.stdout(), state.join("\n"))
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

fn from_xtask(variable: &str) -> Result<PathBuf> {
    let dir = env::var_os(variable).map(PathBuf::from);
    dir.with_context(|| format!("{variable} is not set; run `cargo xtask cluster`"))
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
    write("machine-id", "1".repeat(32))?;
    write("passwd", "root:x:0:0::/root:/bin/false\n".to_owned())?;
    write("hosts", "127.0.0.1 localhost\n".to_owned())?;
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
