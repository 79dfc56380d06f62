//! On random rules, a plan moves a pod just when the real scheduler would put it on the cool node.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use pipe_tests::cluster::{PATIENCE, retry};
use serde_json::{Value, json};

use super::history::History;
use super::made_up_fleet::{CORES, MadeUpFleet, deployment, text};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// A pool of four nodes, one of which joins late, and a node outside it. It has a namespace, a
/// second one for bystanders, and topology keys that no other case has.
struct Case {
    name: String,
    random: Rng,
}

impl Case {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn key(&mut self) -> String {
        format!("{}-{}", self.pick(&["host", "zone"]), self.name)
    }

    fn add_node(&mut self, fleet: &MadeUpFleet, which: &str) -> Result<()> {
        let (case, name) = (self.name.clone(), format!("{}-{which}", self.name));
        let mut labels = json!({
            "pool": if which == "outside" { "none" } else { &case },
            format!("host-{case}"): name, "size": self.pick(&["1", "2", "3"]),
        });
        if self.random.usize(..8) > 0 {
            labels[format!("zone-{case}")] = json!(self.pick(&["a", "b", "c"]));
        }
        let taints = match which == "outside" && self.random.bool() {
            true => json!([{"key": "theirs", "effect": "NoSchedule"}]),
            false => json!([]),
        };
        let room = json!({"cpu": CORES.to_string(), "pods": "110"});
        let status = json!({"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"name": name, "labels": labels},
                          "spec": {"taints": taints}, "status": status});
        fleet.api.change("POST", "/api/v1/nodes", node)
    }

    fn term(&mut self, apps: &[&str]) -> Value {
        let app = self.pick(apps);
        let selector = self.pick(&[
            json!({"matchLabels": {"app": app}}),
            json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [app, "x"]}]}),
            json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]}),
        ]);
        let mut term = json!({"topologyKey": self.key(), "labelSelector": selector});
        let other = format!("{}-other", self.name);
        match self.random.usize(..5) {
            0 => term["namespaces"] = json!([self.name, other]),
            1 => term["namespaceSelector"] = json!({}),
            2 => {
                let named = json!({"kubernetes.io/metadata.name": other});
                term["namespaceSelector"] = json!({"matchLabels": named});
            }
            _ => {}
        }
        term
    }

    fn add_bystander(&mut self, fleet: &MadeUpFleet, which: &str) -> Result<()> {
        let suffix = self.pick(&["", "-other"]);
        let namespace = format!("{}{suffix}", self.name);
        let mut spec = json!({"nodeName": format!("{}-{which}", self.name),
                              "containers": [{"name": "app", "image": "x"}]});
        if self.random.usize(..6) == 0 {
            spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([self.term(&["web"])]);
        }
        let labels = json!({"app": self.pick(&["cache", "batch"])});
        let pod = json!({"metadata": {"name": which, "labels": labels}, "spec": spec});
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        fleet.api.change("POST", &pods, pod)
    }

    /// A StatefulSet's pod has gone when its replacement is scheduled, so there is one right answer.
    fn workload(&mut self) -> Value {
        let replicas = self.pick(&[2, 3, 4]);
        let mut web = deployment(&self.name, "web", replicas, 0.1, 0.0);
        web["kind"] = json!("StatefulSet");
        web["spec"]["podManagementPolicy"] = json!("Parallel");
        let spec = &mut web["spec"]["template"]["spec"];
        spec["nodeSelector"] = json!({"pool": self.name});
        for _ in 0..self.pick(&[1, 1, 2]) {
            match self.random.usize(..5) {
                0 => {
                    let mut term = || {
                        let operator = self.pick(&["In", "NotIn", "Gt", "Lt"]);
                        json!({"matchExpressions": [{"key": "size", "operator": operator, "values": ["2"]}]})
                    };
                    let terms = json!({"nodeSelectorTerms": [term(), term()]});
                    spec["affinity"]["nodeAffinity"][REQUIRED] = terms;
                }
                1 => {
                    spec["affinity"]["podAffinity"][REQUIRED] =
                        json!([self.term(&["web", "cache"])])
                }
                2 => {
                    spec["affinity"]["podAntiAffinity"][REQUIRED] =
                        json!([self.term(&["web", "batch"])])
                }
                _ => {
                    spec["topologySpreadConstraints"] = json!([{
                        "topologyKey": self.key(), "whenUnsatisfiable": "DoNotSchedule",
                        "labelSelector": self.term(&["web"])["labelSelector"],
                        "maxSkew": self.pick(&[1, 1, 2]), "minDomains": self.pick(&[1, 1, 3]),
                        "nodeAffinityPolicy": self.pick(&["Honor", "Ignore"]),
                        "nodeTaintsPolicy": self.pick(&["Honor", "Ignore"]),
                    }]);
                }
            }
        }
        web
    }

    fn replicas(&self, fleet: &MadeUpFleet) -> Result<Vec<Value>> {
        let pods = format!("/api/v1/namespaces/{}/pods", self.name);
        fleet.api.list(&format!("{pods}?labelSelector=app=web"))
    }
}

/// Whether the scheduler has had its say.
fn is_decided(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" || pod["status"].to_string().contains("Unschedulable")
}

fn compare(seeds: std::ops::Range<u64>) -> Result<()> {
    MadeUpFleet::with(|fleet| {
        let nodes_are_ready = || {
            retry(PATIENCE, || {
                ensure!(fleet.tainted("node.kubernetes.io/not-ready")?.is_empty());
                Ok(())
            })
        };
        let mut cases = Vec::from_iter(seeds.map(|seed| Case {
            name: format!("c{seed}"),
            random: Rng::with_seed(seed),
        }));
        for case in &mut cases {
            for name in [case.name.clone(), format!("{}-other", case.name)] {
                let accounts = format!("/api/v1/namespaces/{name}/serviceaccounts");
                let named = |name| json!({"metadata": {"name": name}});
                (fleet.api).change("POST", "/api/v1/namespaces", named(&*name))?;
                (fleet.api).send("POST", &accounts, &named("default").to_string())?;
            }
            for which in ["a", "b", "c", "outside"] {
                case.add_node(fleet, which)?;
                if case.random.bool() {
                    case.add_bystander(fleet, which)?;
                }
            }
        }
        nodes_are_ready()?;
        let workloads = Vec::from_iter(cases.iter_mut().map(Case::workload));
        fleet.plane.apply(&workloads)?;

        // The node of each case's first replica is hot. The one that joins now is cool.
        let mut history = History::of(Duration::from_mins(52), 60);
        history.times.iter_mut().for_each(|time| *time += 20 * 60);
        let mut running = Vec::new();
        for (mut case, workload) in cases.into_iter().zip(workloads) {
            let pods = retry(PATIENCE, || {
                let pods = case.replicas(fleet)?;
                ensure!(workload["spec"]["replicas"] == pods.len() && pods.iter().all(is_decided));
                Ok(pods)
            })?;
            if pods.iter().any(|pod| pod["spec"]["nodeName"].is_null()) {
                continue;
            }
            fleet.wait_for(&workload)?;
            case.add_node(fleet, "cool")?;
            if case.random.bool() {
                case.add_bystander(fleet, "cool")?;
            }
            let (name, hot) = (&case.name, text(&pods[0], "/spec/nodeName"));
            history.node(&format!("node={hot:?}"), CORES, 14.0);
            history.node(&format!(r#"node="{name}-cool""#), CORES, 6.0);
            let labels = format!(r#"node={hot:?},namespace={name:?},pod="web-0",container="app""#);
            history.counter(&format!("pipe_cpu_usage_seconds_total{{{labels}}}"), |_| {
                2.0
            });
            running.push((case, workload, pods[0]["metadata"]["uid"].clone()));
        }
        nodes_are_ready()?;
        let prometheus = history.serve(fleet.plane.network())?;

        let mut verdicts = Vec::new();
        for (Case { name, .. }, ..) in &running {
            let plan = fleet.plan(&prometheus, &[&format!("--node-selector=pool={name}")])?;
            verdicts.push(plan["moves"] != json!([]));
            for which in ["a", "b", "c"] {
                let taints = json!([{"key": "hot", "effect": "PreferNoSchedule"}]);
                (fleet.api).set_node(&format!("{name}-{which}"), json!({"taints": taints}))?;
            }
        }
        std::thread::sleep(Duration::from_millis(500));
        for ((case, workload, old), &moves) in running.iter().zip(&verdicts) {
            let path = format!("/api/v1/namespaces/{}/pods/web-0", case.name);
            fleet.api.change("DELETE", &path, json!({}))?;
            let node = retry(PATIENCE, || {
                let pod = fleet.api.get(&path)?;
                ensure!(pod["metadata"]["uid"] != *old && is_decided(&pod));
                Ok(text(&pod, "/spec/nodeName").to_owned())
            })?;
            assert_eq!(
                moves,
                node.ends_with("cool"),
                "it went to {node:?}: {workload}"
            );
        }
        let moved = verdicts.iter().filter(|&&moves| moves).count();
        let stayed = verdicts.len() - moved;
        println!("measured: the scheduler agreed with {moved} moves and {stayed} refusals");
        ensure!(moved.min(stayed) >= verdicts.len() / 5);
        Ok(())
    })
}

#[test]
fn a_plan_agrees_with_the_scheduler() -> Result<()> {
    compare(0..30)
}

mod full {
    #[test]
    fn in_many_more_cases() -> anyhow::Result<()> {
        (1..5).try_for_each(|batch| super::compare(100 * batch..100 * batch + 60))
    }
}
