use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Network, PATIENCE, certificates, input, retry, start_server, stdout};
use crate::Background;

/// The `kubernetes` Service's own address, so that pods reach the API server without kube-proxy.
pub const API_ADDRESS: &str = "10.96.0.1";

/// etcd and an API server with RBAC. Nothing runs pods unless a node joins: a test makes up Nodes,
/// and patches the status of pods itself.
pub struct ControlPlane {
    controllers: Vec<Background>,
    api_server: Option<Background>,
    _etcd: Background,
    flags: &'static [&'static str],
    network: Network,
    dir: TempDir,
}

impl ControlPlane {
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// `flags` are for the API server.
    pub fn start_with(flags: &'static [&'static str]) -> Result<Self> {
        let (network, dir) = (Network::new()?, TempDir::new()?);
        network.ip(&format!("address add {API_ADDRESS}/32 dev lo"))?;
        certificates::create_authority(dir.path())?;
        certificates::issue(dir.path(), "server", "/CN=kube-apiserver", API_ADDRESS)?;
        certificates::issue(
            dir.path(),
            "admin",
            "/O=system:masters/CN=admin",
            API_ADDRESS,
        )?;
        let etcd = start_server(
            network
                .command("etcd")
                .current_dir(&dir)
                .arg("--unsafe-no-fsync"),
            || network.get("http://127.0.0.1:2379/health", &[]),
        )?;

        let mut plane = Self {
            controllers: Vec::new(),
            api_server: None,
            _etcd: etcd,
            flags,
            network,
            dir,
        };
        plane.write_kubeconfig("admin", certificate_user("admin"))?;
        plane.start_api_server()?;
        plane.create_namespace("default")?;
        Ok(plane)
    }

    /// Adds the controller manager and the scheduler. Made-up nodes stay `Ready` for an hour.
    pub fn with_controllers(mut self) -> Result<Self> {
        let manager = [
            "--service-account-private-key-file=server.key",
            "--root-ca-file=ca.crt",
            "--flex-volume-plugin-dir=flex",
            "--node-monitor-grace-period=1h",
            "--kube-api-burst=1000",
        ];
        for (program, arguments) in [
            ("kube-controller-manager", &manager[..]),
            ("kube-scheduler", &[]),
        ] {
            self.controllers.push(Background::spawn(
                self.command(program)
                    .current_dir(&self.dir)
                    .args(["--kubeconfig=admin.kubeconfig", "--kube-api-qps=500"])
                    .args(["--leader-elect=false", "--secure-port=0"])
                    .args(arguments),
            ));
        }
        // The controller manager publishes this in every namespace once it runs.
        retry(PATIENCE, || {
            self.kubectl(&["get", "configmap/kube-root-ca.crt"])
        })?;
        Ok(self)
    }

    /// Kills the API server; etcd keeps its objects.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    pub fn start_api_server(&mut self) -> Result<()> {
        self.start_api_server_on(443)
    }

    /// On any port but 443, only a client that is given `--server` finds it. It ends with the
    /// thread that started it.
    pub fn start_api_server_on(&mut self, port: u16) -> Result<()> {
        self.stop_api_server();
        // After Ctrl-C it would otherwise wait for etcd, which has gone first, for many minutes.
        let mut command = self.command("setpriv");
        command.current_dir(&self.dir).args([
            "--pdeathsig=KILL",
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            &format!("--secure-port={port}"),
            &format!("--advertise-address={API_ADDRESS}"),
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--service-account-key-file=server.crt",
            "--service-account-signing-key-file=server.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged=true",
            "--kubelet-client-certificate=admin.crt",
            "--kubelet-client-key=admin.key",
            "--kubelet-preferred-address-types=InternalIP",
            // With no kube-proxy, it must reach a webhook at its pod's address.
            "--enable-aggregator-routing",
        ]);
        command.args(self.flags);
        let server = format!("--server=https://{API_ADDRESS}:{port}");
        let is_ready = || self.kubectl(&[&server, "get", "--raw=/readyz"]);
        self.api_server = Some(start_server(&mut command, is_ready)?);
        Ok(())
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Holds the certificates and kubeconfigs, and is `HOME` to every command.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("admin.kubeconfig")
    }

    /// A kubeconfig with no more rights than this ServiceAccount.
    pub fn kubeconfig_of(&self, namespace: &str, service_account: &str) -> Result<PathBuf> {
        let token = self.kubectl(&["-n", namespace, "create", "token", service_account])?;
        self.write_kubeconfig(service_account, json!({"token": token.trim()}))
    }

    /// A command that runs in the cluster's network, as its administrator.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.network.command(program);
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("HOME", self.dir())
            .env_remove("KUBERNETES_SERVICE_HOST");
        command
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        stdout(self.command("kubectl").args(arguments))
    }

    pub fn helm(&self, arguments: &[&str]) -> Result<String> {
        stdout(self.command("helm").args(arguments))
    }

    /// `kubectl get ARGUMENTS -o json`.
    pub fn get(&self, arguments: &[&str]) -> Result<Value> {
        let printed = self.kubectl(&[&["get", "-o=json"], arguments].concat())?;
        Ok(serde_json::from_str(&printed)?)
    }

    /// Creates or updates these objects, in order.
    pub fn apply(&self, objects: &[Value]) -> Result<()> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        stdout(
            self.command("kubectl")
                .args(["apply", "--server-side", "--force-conflicts"])
                .args(["--validate=false", "-f-"])
                .stdin(input(&list.to_string())?),
        )
        .map(drop)
    }

    /// Merges `status` into that of `object`, such as `pod/cart-0`, as a kubelet would.
    pub fn patch_status(&self, namespace: &str, object: &str, status: Value) -> Result<()> {
        let patch = format!("--patch={}", json!({"status": status}));
        let how = ["--subresource=status", "--type=merge", &patch];
        self.kubectl(&[&["patch", "-n", namespace, object], &how[..]].concat())
            .map(drop)
    }

    /// With the ServiceAccount that pods need, so that they can be created at once.
    pub fn create_namespace(&self, name: &str) -> Result<()> {
        self.apply(&[
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount",
                   "metadata": {"name": "default", "namespace": name}}),
        ])
    }

    pub(super) fn write_kubeconfig(&self, name: &str, user: Value) -> Result<PathBuf> {
        let cluster =
            json!({"server": format!("https://{API_ADDRESS}"), "certificate-authority": "ca.crt"});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
        });
        let path = self.dir().join(format!("{name}.kubeconfig"));
        std::fs::write(&path, config.to_string())?;
        Ok(path)
    }
}

pub(super) fn certificate_user(name: &str) -> Value {
    json!({"client-certificate": format!("{name}.crt"), "client-key": format!("{name}.key")})
}
