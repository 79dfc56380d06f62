//! A small server that stands in for the API server of a very large cluster, with answers of
//! realistic size. Every pod has a mesh's volume, a node affinity and one of five sets of rules.

use std::process::Command;
use std::sync::Arc;

use pipe_tests::{Stub, StubRequest, binary};
use serde_json::{Value, json};

pub const CORES: f64 = 16.0;
pub const PODS_PER_NODE: usize = 10;
pub const NAMESPACES: usize = 200;
const REPLICAS: usize = 16;
const PAGE: usize = 1000;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// `kubectl pipe`, with no proxy between it and the stand-ins.
pub fn plugin() -> Command {
    let mut command = Command::new(binary("kubectl-pipe"));
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    command
}

pub fn namespace_of(workload: usize) -> String {
    format!("team-{}", workload % NAMESPACES)
}

/// A pod of the first workload, as JSON.
pub fn first_pod() -> String {
    let [rules, ..] = rules();
    filled(&templates(rules)[1].to_string(), 0, 0, 0)
}

fn filled(template: &str, workload: usize, pod: usize, node: usize) -> String {
    (template.replace("SPACE", &namespace_of(workload)))
        .replace("APP", &format!("app{workload}"))
        .replace("POD", &format!("pod-{pod}"))
        .replace("NODE", &format!("node-{node}"))
        .replace("ZONE", &format!("zone-{}", node % 3))
}

/// The pages of one resource. Each has the number of the next as its token.
fn pages(count: usize, object: impl Fn(usize) -> String) -> Vec<String> {
    let page = |number: usize| {
        let end = count.min((number + 1) * PAGE);
        let items = Vec::from_iter((number * PAGE..end).map(&object)).join(",");
        let next = (end < count).then(|| (number + 1).to_string());
        format!(
            r#"{{"metadata":{},"items":[{items}]}}"#,
            json!({"continue": next, "resourceVersion": "1"})
        )
    };
    (0..count.div_ceil(PAGE)).map(page).collect()
}

/// `first` may answer a request itself. Also returns the size of all the objects.
pub fn api_server(
    nodes: usize,
    first: impl Fn(&StubRequest) -> Option<(u16, String)> + Send + Sync + 'static,
) -> (Stub, usize) {
    let (pods, workloads) = (nodes * PODS_PER_NODE, workloads(nodes));
    let kinds = rules().map(|rules| templates(rules).map(|object| object.to_string()));
    let [node, pod, deployment, budget, quota] = [0, 1, 2, 3, 4];
    let none = || vec![r#"{"items":[]}"#.to_owned()];
    let fill = |object: usize, workload: usize, pod: usize, node: usize| {
        filled(&kinds[workload % kinds.len()][object], workload, pod, node)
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
        (
            "/resourcequotas?",
            pages(NAMESPACES, |at| fill(quota, at, 0, 0)),
        ),
    ]);
    let bytes = resources
        .iter()
        .flat_map(|(_, pages)| pages)
        .map(String::len)
        .sum();
    let stub = Stub::start(move |request| {
        if let Some(answer) = first(request) {
            return answer;
        }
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

pub fn workloads(nodes: usize) -> usize {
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
