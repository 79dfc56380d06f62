//! A real control plane whose nodes are made up. A thread plays their kubelets, and `kubectl pipe`
//! has only the rights that docs/rebalance.md lists.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pipe_tests::cluster::{ControlPlane, PATIENCE, Prometheus, deploy, retry, start_server};
use pipe_tests::{Background, free_port};
use serde_json::{Value, json};

use super::history::History;
use super::kubectl_pipe;
use crate::dashboards::each;

pub const CORES: f64 = 16.0;
/// The label of a pod that says how many cores it really uses.
const USES: &str = "uses";

/// `kubectl proxy`, which spares a process for each request.
#[derive(Clone)]
pub struct Api(String);

impl Api {
    pub fn send(&self, method: &str, path: &str, body: &str) -> Result<(u16, String)> {
        let kind = match method {
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        self.send_as(kind, method, path, body)
    }

    pub fn send_as(
        &self,
        kind: &str,
        method: &str,
        path: &str,
        body: &str,
    ) -> Result<(u16, String)> {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.0))
            .header("Content-Type", kind);
        let config = ureq::config::Config::builder().proxy(None);
        let agent = config.http_status_as_error(false).build().new_agent();
        let mut answer = agent.run(request.body(body)?)?;
        Ok((
            answer.status().as_u16(),
            answer.body_mut().read_to_string()?,
        ))
    }

    pub fn change(&self, method: &str, path: &str, body: Value) -> Result<()> {
        let (status, answer) = self.send(method, path, &body.to_string())?;
        ensure!(status < 300, "{method} {path}: {answer}");
        Ok(())
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.send("GET", path, "")?.1)?)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path)?["items"].take())?)
    }

    pub fn set_node(&self, name: &str, spec: Value) -> Result<()> {
        self.change(
            "PATCH",
            &format!("/api/v1/nodes/{name}"),
            json!({"spec": spec}),
        )
    }
}

pub struct MadeUpFleet {
    pub api: Api,
    /// While it is set, no pod becomes ready.
    pub are_kubelets_stalled: AtomicBool,
    _proxy: Background,
    kubeconfig: PathBuf,
    pub plane: ControlPlane,
}

impl MadeUpFleet {
    /// Runs `test` inside the cluster's network.
    pub fn with<T: Send>(test: impl FnOnce(&Self) -> Result<T> + Send) -> Result<T> {
        Self::on(ControlPlane::start()?, test)
    }

    pub fn on<T: Send>(
        plane: ControlPlane,
        test: impl FnOnce(&Self) -> Result<T> + Send,
    ) -> Result<T> {
        let plane = plane.with_controllers()?;
        plane.network().clone().enter(|| {
            let port = free_port();
            let api = Api(format!("http://127.0.0.1:{port}"));
            let mut proxy = plane.command("kubectl");
            proxy.args(["proxy", &format!("--port={port}")]);
            let fleet = Self {
                _proxy: start_server(&mut proxy, || api.get("/version"))?,
                kubeconfig: documented_account(&plane)?,
                are_kubelets_stalled: AtomicBool::new(false),
                api,
                plane,
            };
            std::thread::scope(|scope| {
                let test = scope.spawn(|| test(&fleet));
                while !test.is_finished() {
                    fleet.start_pods()?;
                    std::thread::sleep(Duration::from_millis(50));
                }
                test.join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    fn start_pods(&self) -> Result<()> {
        // From the API server's cache, which spares it decoding every pod each time.
        let bound =
            "/api/v1/pods?resourceVersion=0&fieldSelector=status.phase=Pending,spec.nodeName!=";
        for pod in self.api.list(bound)? {
            let (namespace, name) = (
                text(&pod, "/metadata/namespace"),
                text(&pod, "/metadata/name"),
            );
            let ready = json!({"type": "Ready", "status": "True"});
            let status = json!({"status": {"phase": "Running", "conditions": [ready]}});
            let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/status");
            if !self.are_kubelets_stalled.load(SeqCst) {
                self.api.send("PATCH", &path, &status.to_string())?;
            }
        }
        Ok(())
    }

    /// They get the label `pool`.
    pub fn add_nodes(&self, pool: &str, names: &[&str]) -> Result<()> {
        let room = json!({"cpu": CORES.to_string(), "memory": "64Gi", "pods": "110"});
        for name in names {
            let node = json!({
                "metadata": {"name": name, "labels": {"pool": pool, "kubernetes.io/hostname": name}},
                "status": {"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]},
            });
            self.api.change("POST", "/api/v1/nodes", node)?;
        }
        retry(PATIENCE, || {
            ensure!(self.tainted("node.kubernetes.io/not-ready")?.is_empty());
            Ok(())
        })
    }

    /// Waits until the pods of these Deployments and StatefulSets are available.
    pub fn run(&self, workloads: &[Value]) -> Result<()> {
        self.plane.apply(workloads)?;
        (workloads.iter()).try_for_each(|workload| self.wait_for(workload))
    }

    pub fn wait_for(&self, workload: &Value) -> Result<()> {
        let [namespace, kind, name] =
            ["/metadata/namespace", "/kind", "/metadata/name"].map(|at| text(workload, at));
        let kind = kind.to_lowercase();
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{kind}s/{name}");
        retry(PATIENCE, || {
            let available = &self.api.get(&path)?["status"]["availableReplicas"];
            ensure!(
                *available == workload["spec"]["replicas"],
                "{name} has {available}"
            );
            Ok(())
        })
    }

    /// Waits until Kubernetes has worked out that it allows this many evictions.
    pub fn add_budget(
        &self,
        id: (&str, &str),
        app: &str,
        mut spec: Value,
        allows: u32,
    ) -> Result<()> {
        let path = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", id.0);
        spec["selector"] = json!({"matchLabels": {"app": app}});
        (self.api).change(
            "POST",
            &path,
            json!({"metadata": {"name": id.1}, "spec": spec}),
        )?;
        retry(PATIENCE, || {
            let status = &self.api.get(&format!("{path}/{}", id.1))?["status"];
            ensure!(status["observedGeneration"] == 1 && status["disruptionsAllowed"] == allows);
            Ok(())
        })
    }

    pub fn tainted(&self, key: &str) -> Result<Vec<String>> {
        let nodes = self.api.list("/api/v1/nodes")?;
        let has_it = |node: &&Value| each(&node["spec"]["taints"]).any(|taint| taint["key"] == key);
        let tainted = nodes.iter().filter(has_it);
        Ok(tainted
            .map(|node| text(node, "/metadata/name").to_owned())
            .collect())
    }

    /// Each node's pods, with the cores that they use.
    pub fn placement(&self) -> Result<BTreeMap<String, Vec<(Value, f64)>>> {
        let nodes = self.api.list("/api/v1/nodes")?.into_iter();
        let mut placement: BTreeMap<_, _> =
            (nodes.map(|node| (text(&node, "/metadata/name").to_owned(), Vec::new()))).collect();
        for pod in self.api.list("/api/v1/pods")? {
            let cores = text(&pod, &format!("/metadata/labels/{USES}")).parse()?;
            if let Some(pods) = placement.get_mut(text(&pod, "/spec/nodeName")) {
                pods.push((pod, cores));
            }
        }
        Ok(placement)
    }

    /// A Prometheus in which the pods have been where they are now for the whole window,
    /// but for those of the app `newcomer`, which came five minutes ago.
    /// `base` gives the cores that a node uses apart from its pods.
    pub fn prometheus(&self, base: impl Fn(&str) -> f64) -> Result<Prometheus> {
        self.history(base)?.serve(self.plane.network())
    }

    pub fn history(&self, base: impl Fn(&str) -> f64) -> Result<History> {
        let mut history = History::of(Duration::from_mins(52), 60);
        // It reaches into the future, so that it lasts through a slow test.
        history.times.iter_mut().for_each(|time| *time += 20 * 60);
        for (node, pods) in self.placement()? {
            let busy = base(&node) + pods.iter().map(|(_, cores)| cores).sum::<f64>();
            ensure!(busy <= CORES, "{node} cannot use {busy} cores");
            history.node(&format!("node={node:?}"), CORES, busy);
            for (pod, cores) in pods {
                let times = history.times.clone();
                if pod["metadata"]["labels"]["app"] == "newcomer" {
                    history.times.drain(..27);
                }
                let owner = text(&pod, "/metadata/ownerReferences/0/kind").to_lowercase();
                let kind = owner.replace("replicaset", "deployment");
                let (namespace, pod) = (&pod["metadata"]["namespace"], &pod["metadata"]["name"]);
                let labels = format!(
                    r#"node={node:?},namespace={namespace},pod={pod},container="app",workload_type={kind:?}"#
                );
                history.counter(&format!("pipe_cpu_usage_seconds_total{{{labels}}}"), |_| {
                    cores
                });
                history.times = times;
            }
        }
        Ok(history)
    }

    pub fn rebalance(&self, arguments: &[&str]) -> Command {
        let mut command = kubectl_pipe(self.plane.network(), &["rebalance"]);
        command.env("KUBECONFIG", &self.kubeconfig);
        command.current_dir(self.plane.dir()).args(arguments);
        command
    }

    /// Saves it as `plan.json`.
    pub fn plan(&self, prometheus: &Prometheus, arguments: &[&str]) -> Result<Value> {
        let mut command = self.rebalance(&["--prometheus", prometheus.url(), "--save=plan.json"]);
        super::json_of(command.args(arguments))
    }
}

fn documented_account(plane: &ControlPlane) -> Result<PathBuf> {
    let page = std::fs::read_to_string(deploy("../docs/rebalance.md"))?;
    let (_, rest) = page.split_once("```yaml\n").context("no YAML")?;
    let (roles, _) = rest.split_once("```").context("no end")?;
    plane.apply(&serde_saphyr::from_multiple(roles)?)?;
    for binding in [
        "clusterrolebinding pipe --clusterrole=pipe-rebalance",
        "rolebinding pipe --role=pipe-rebalance -n=kube-system",
    ] {
        let command = format!("create {binding} --serviceaccount=default:default");
        plane.kubectl(&command.split(' ').collect::<Vec<_>>())?;
    }
    plane.kubeconfig_of("default", "default")
}

/// Empty if it is absent.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    let found = object.pointer(pointer).and_then(Value::as_str);
    found.unwrap_or_default()
}

/// Its pods have one container, `app`, and end at once when evicted.
pub fn deployment(namespace: &str, name: &str, replicas: u32, request: f64, uses: f64) -> Value {
    let requests = json!({"cpu": request.to_string()});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name, USES: uses.to_string()}},
                "spec": {
                    "terminationGracePeriodSeconds": 0,
                    "containers": [{"name": "app", "image": "x", "resources": {"requests": requests}}],
                },
            },
        },
    })
}
