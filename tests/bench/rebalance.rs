//! How long `kubectl pipe rebalance` takes to plan for a very large cluster, and in how much memory.
//! Two small servers stand in for the API server and Prometheus, with answers of realistic size.
//! Every pod has a mesh's volume, a node affinity and one of five sets of rules about other pods.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pipe_tests::{Background, Stub, binary};
use procfs::process::Process;
use serde_json::{Value, json};

use crate::targets::Targets;

const CORES: f64 = 16.0;
const PODS_PER_NODE: usize = 10;
const REPLICAS: usize = 16;
const PAGE: usize = 1000;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(clap::Args)]
pub struct Arguments {
    /// The number of nodes, each with ten pods
    #[arg(long, default_value_t = 8000)]
    nodes: usize,
    /// The caps on moves to plan with
    #[arg(long, value_delimiter = ',', default_value = "50,100000")]
    max_moves: Vec<usize>,
}

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    let nodes = arguments.nodes;
    let (api, bytes) = api_server(nodes);
    let (prometheus, dir) = (prometheus(nodes), tempfile::tempdir()?);
    std::fs::write(dir.path().join("kubeconfig"), api.kubeconfig())?;
    let (pods, megabytes) = (nodes * PODS_PER_NODE, bytes >> 20);
    println!("rebalance: {nodes} nodes and {pods} pods, in {megabytes} MiB of JSON");

    for cap in &arguments.max_moves {
        let mut command = Command::new(binary("kubectl-pipe"));
        for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(proxy).env_remove(proxy.to_uppercase());
        }
        command
            .current_dir(&dir)
            .args(["rebalance", "--kubeconfig=kubeconfig", "--output=json"])
            .args(["--prometheus", &prometheus.url()])
            .arg(format!("--max-moves={cap}"));
        let (started, run) = (Instant::now(), Background::spawn(&mut command));
        let (process, mut peak_kib) = (Process::new(run.pid().cast_signed())?, 0);
        // A process that has ended has no memory to tell of.
        while let Some(kib) = process.status()?.vmhwm {
            peak_kib = kib;
            std::thread::sleep(Duration::from_millis(5));
        }
        let (seconds, finished) = (started.elapsed().as_secs_f64(), run.wait());
        ensure!(finished.status.success(), "{}", finished.stderr);
        let plan: Value = serde_json::from_str(&finished.stdout)?;
        let moves = plan["moves"].as_array().context("no moves")?.len();
        ensure!(moves > 0, "the plan is empty");
        let [before, after] = ["width_points", "predicted_width_points"]
            .map(|field| plan[field].as_f64().unwrap_or(f64::NAN));
        println!(
            "  --max-moves {cap}: {moves} moves, width {before:.1} to {after:.1}, in {seconds:.1} s \
             and {} MiB",
            peak_kib >> 10
        );
        let of = |figure: &str| format!("the {figure} of a plan with --max-moves {cap}");
        targets.at_most(&of("time"), seconds, 10.0, " s");
        targets.at_most(&of("memory"), peak_kib as f64 / 1024.0, 1024.0, " MiB");
    }
    Ok(())
}

/// The pages of one resource. Each has the number of the next as its token.
fn pages(count: usize, object: impl Fn(usize) -> String) -> Vec<String> {
    let page = |number: usize| {
        let end = count.min((number + 1) * PAGE);
        let items = Vec::from_iter((number * PAGE..end).map(&object)).join(",");
        let next = (end < count).then(|| (number + 1).to_string());
        format!(
            r#"{{"metadata":{},"items":[{items}]}}"#,
            json!({"continue": next})
        )
    };
    (0..count.div_ceil(PAGE)).map(page).collect()
}

fn api_server(nodes: usize) -> (Stub, usize) {
    let (pods, workloads) = (nodes * PODS_PER_NODE, workloads(nodes));
    let kinds = rules().map(|rules| templates(rules).map(|object| object.to_string()));
    let [node, pod, deployment, budget, quota] = [0, 1, 2, 3, 4];
    let none = || vec![r#"{"items":[]}"#.to_owned()];
    let fill = |object: usize, workload: usize, pod: usize, node: usize| {
        let template = &kinds[workload % kinds.len()][object];
        (template.replace("SPACE", &format!("team-{}", workload % 200)))
            .replace("APP", &format!("app{workload}"))
            .replace("POD", &format!("pod-{pod}"))
            .replace("NODE", &format!("node-{node}"))
            .replace("ZONE", &format!("zone-{}", node % 3))
    };
    let resources = Arc::new([
        ("/nodes?", pages(nodes, |at| fill(node, 0, 0, at))),
        (
            "/pods?",
            pages(pods, |at| fill(pod, at % workloads, at, at / PODS_PER_NODE)),
        ),
        (
            "/deployments?",
            pages(workloads, |at| fill(deployment, at, 0, 0)),
        ),
        (
            "/poddisruptionbudgets?",
            pages(workloads, |at| fill(budget, at, 0, 0)),
        ),
        ("/statefulsets?", none()),
        ("/limitranges?", none()),
        ("/resourcequotas?", pages(200, |at| fill(quota, at, 0, 0))),
    ]);
    let bytes = resources
        .iter()
        .flat_map(|(_, pages)| pages)
        .map(String::len)
        .sum();
    let stub = Stub::start(move |request| {
        let token = request.target.split("continue=").nth(1).unwrap_or("0");
        let number: usize = token.split('&').next().unwrap().parse().unwrap();
        match resources
            .iter()
            .find(|(path, _)| request.target.contains(path))
        {
            Some((_, pages)) => (200, pages[number].clone()),
            None => (404, json!({"code": 404, "reason": "NotFound"}).to_string()),
        }
    });
    (stub, bytes)
}

fn workloads(nodes: usize) -> usize {
    (nodes * PODS_PER_NODE).div_ceil(REPLICAS)
}

/// Fields of a pod's spec.
fn rules() -> [Value; 5] {
    let own = |key| json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": "APP"}}});
    let spread = |key, skew: u32, otherwise: &str| {
        let mut spread = own(key);
        (spread["maxSkew"], spread["whenUnsatisfiable"]) = (json!(skew), json!(otherwise));
        spread
    };
    let soft = json!({"preferredDuringSchedulingIgnoredDuringExecution": [
        {"weight": 100, "podAffinityTerm": own("host")},
    ]});
    [
        json!({"affinity": {"podAntiAffinity": soft},
               "topologySpreadConstraints": [spread("zone", 1, "ScheduleAnyway")]}),
        json!({"affinity": {"podAntiAffinity": {REQUIRED: [own("host")]}}}),
        json!({"affinity": {"podAffinity": {REQUIRED: [own("zone")]}}}),
        json!({"topologySpreadConstraints": [spread("zone", 1, "DoNotSchedule")]}),
        json!({"topologySpreadConstraints":
               [spread("zone", 2, "DoNotSchedule"), spread("host", 1, "DoNotSchedule")]}),
    ]
}

/// A node, a pod, a Deployment, a budget and a quota, with what real ones carry and Pipe skips.
fn templates(rules: Value) -> [Value; 5] {
    let fields =
        Value::from_iter((0..80).map(|at| (format!("f:someManagedField{at}"), json!({".": {}}))));
    let managed = json!([{"manager": "kube-controller-manager", "fieldsV1": fields}]);
    let metadata = |name: &str| {
        json!({"namespace": "SPACE", "name": name, "uid": format!("uid-{name}"), "generation": 1,
               "creationTimestamp": "2020-01-01T00:00:00Z", "managedFields": managed,
               "labels": {"app": "APP", "pod-template-hash": "5d8f", "team": "SPACE", "os": "linux"}})
    };
    let conditions = ["Initialized", "ContainersReady", "PodScheduled", "Ready"].map(|kind| {
        json!({"type": kind, "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"})
    });
    let variables = Vec::from_iter(
        (0..10).map(|at| json!({"name": format!("SETTING_{at}"), "value": "some value"})),
    );
    let container = |name| {
        json!({"name": name, "image": "images.example.com/APP:1.2.3", "env": variables,
               "ports": [{"containerPort": 8080}],
               "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}})
    };
    let toleration = |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute"});
    let mut spec = json!({
        "containers": [container("app"), container("proxy")], "nodeSelector": {"os": "linux"},
        "volumes": [{"name": "token", "projected": {"sources": []}},
                    {"name": "istio-envoy", "emptyDir": {"medium": "Memory"}}],
        "tolerations": [toleration("node.kubernetes.io/not-ready"), toleration("node.kubernetes.io/unreachable")],
    });
    for (field, value) in rules.as_object().into_iter().flatten() {
        spec[field] = value.clone();
    }
    let linux = json!({"matchExpressions": [{"key": "os", "operator": "In", "values": ["linux"]}]});
    spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": [linux]});
    let mut node = metadata("NODE");
    (node["labels"]["host"], node["labels"]["zone"]) = (json!("NODE"), json!("ZONE"));
    let room = json!({"cpu": CORES.to_string(), "memory": "64Gi", "pods": "110"});
    let mut pod = json!({"metadata": metadata("POD"), "spec": spec,
                         "status": {"phase": "Running", "conditions": conditions}});
    pod["spec"]["nodeName"] = json!("NODE");
    pod["metadata"]["ownerReferences"] = json!([
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "APP-5d8f", "uid": "1", "controller": true},
    ]);
    [
        json!({"metadata": node,
               "status": {"capacity": room, "allocatable": room, "conditions": conditions}}),
        pod,
        json!({"metadata": metadata("APP"), "spec": {"replicas": REPLICAS, "template": {"spec": spec}},
               "status": {"observedGeneration": 1, "replicas": REPLICAS, "updatedReplicas": REPLICAS,
                          "availableReplicas": REPLICAS}}),
        json!({"metadata": metadata("APP"), "spec": {"selector": {"matchLabels": {"app": "APP"}}},
               "status": {"observedGeneration": 1, "disruptionsAllowed": 4}}),
        json!({"metadata": metadata("SPACE"), "spec": {"hard": {"requests.cpu": "10k"}},
               "status": {"used": {"requests.cpu": "400"}}}),
    ]
}

/// Tells the queries apart by the metrics and functions that they name.
fn prometheus(nodes: usize) -> Stub {
    let mut random = fastrand::Rng::with_seed(7);
    let (mut pods, mut idle, mut total) = (Vec::new(), Vec::new(), Vec::new());
    let sample =
        |labels: Value, value: f64| json!({"metric": labels, "value": [0, value.to_string()]});
    for at in 0..nodes {
        let (node, typical) = (format!("node-{at}"), 0.65 + 0.75 * random.f64());
        let mut busy = 0.0;
        for pod in at * PODS_PER_NODE..(at + 1) * PODS_PER_NODE {
            let cores = typical * (0.6 + 0.8 * random.f64());
            let namespace = format!("team-{}", pod % workloads(nodes) % 200);
            let labels = json!({"node": node, "namespace": namespace, "pod": format!("pod-{pod}")});
            pods.push(sample(labels, cores));
            busy += cores;
        }
        idle.push(sample(json!({"node": node}), (CORES - busy).max(0.0)));
        total.push(sample(json!({"node": node}), CORES));
    }
    let answer =
        |result: &[Value]| json!({"status": "success", "data": {"result": result}}).to_string();
    let answers = [
        ("topk", answer(&[])),
        ("count_over_time", answer(&[])),
        ("unless", answer(&pods)),
        ("pipe_container_info", answer(&[])),
        ("pipe_caused_wait", answer(&pods[..pods.len() / 10])),
        ("idle", answer(&idle)),
        ("", answer(&total)),
    ];
    Stub::start(move |request| {
        let found = answers
            .iter()
            .find(|(word, _)| request.target.contains(word));
        (200, found.expect("the last matches all").1.clone())
    })
}
