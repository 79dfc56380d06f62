//! Which pods a plan leaves alone, given objects as the real controllers make them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use pipe_tests::cluster::{PATIENCE, retry, stdout};
use serde_json::{Value, json};

use super::made_up_fleet::{MadeUpFleet, deployment, text};
use crate::dashboards::each;

const USES: f64 = 0.1;

fn with(name: &str, part: &str, fields: Value) -> Value {
    let mut workload = deployment("shop", name, 2, 0.01, USES);
    for (field, value) in fields.as_object().into_iter().flatten() {
        workload["spec"]["template"][part][field] = value.clone();
    }
    workload
}

/// Deployments of two pods, each kept by something in its template.
fn kept_by_their_template() -> Vec<(&'static str, Value)> {
    let opting = |key: &str, value: &str| {
        let annotations = json!({"annotations": {key: value}});
        ("opted out by annotation", "metadata", annotations)
    };
    let disk = json!({"name": "v", "csi": {"driver": "disk.example.com"}});
    let cases = [
        opting("karpenter.sh/do-not-disrupt", "true"),
        opting("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        opting("descheduler.alpha.kubernetes.io/prefer-no-eviction", ""),
        (
            "critical",
            "spec",
            json!({"priorityClassName": "system-cluster-critical"}),
        ),
        (
            "local storage",
            "spec",
            json!({"volumes": [{"name": "v", "emptyDir": {}}]}),
        ),
        (
            "local storage",
            "spec",
            json!({"volumes": [{"name": "v", "hostPath": {"path": "/v"}}]}),
        ),
        ("volume", "spec", json!({"volumes": [disk]})),
        ("host port", "spec", json!({"hostNetwork": true})),
        ("template names a node", "spec", json!({"nodeName": "hot"})),
        (
            "tolerates the steering taint",
            "spec",
            json!({"tolerations": [{"operator": "Exists"}]}),
        ),
    ];
    let cases = cases.into_iter().enumerate();
    (cases.map(|(at, (reason, part, fields))| (reason, with(&format!("w{at}"), part, fields))))
        .collect()
}

/// Single pods, each kept by what owns it.
fn kept_by_their_owner() -> [(&'static str, Value); 5] {
    let template = |name| deployment("shop", name, 1, 0.01, USES)["spec"]["template"].take();
    let object = |version, kind, name, spec| {
        json!({"apiVersion": version, "kind": kind, "spec": spec,
               "metadata": {"namespace": "shop", "name": name, "labels": {"uses": "0.1"}}})
    };
    let mut job = template("job");
    job["spec"]["restartPolicy"] = json!("Never");
    let mut daemon = deployment("shop", "daemon", 1, 0.01, USES)["spec"].take();
    daemon.as_object_mut().unwrap().remove("replicas");
    let alone = json!({"nodeName": "hot", "containers": [{"name": "app", "image": "x"}]});
    let mut mirror = object("v1", "Pod", "mirror", alone.clone());
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "1"});
    [
        (
            "Job",
            object("batch/v1", "Job", "job", json!({"template": job})),
        ),
        (
            "DaemonSet",
            object("apps/v1", "DaemonSet", "daemon", daemon),
        ),
        ("no owner", object("v1", "Pod", "bare", alone)),
        ("static pod", mirror),
        (
            "single replica",
            deployment("shop", "single", 1, 0.01, USES),
        ),
    ]
}

#[test]
fn only_pods_that_may_move_are_planned_and_budgets_count() -> Result<()> {
    MadeUpFleet::with(|fleet| {
        fleet.plane.create_namespace("shop")?;
        fleet.add_nodes("all", &["hot"])?;
        let mut staying = BTreeMap::new();
        let (templates, owners) = (kept_by_their_template(), kept_by_their_owner());
        for (cases, pods) in [(&templates[..], 2), (&owners[..], 1)] {
            for (reason, _) in cases {
                *staying.entry(*reason).or_insert(0) += pods;
            }
        }
        fleet.plane.apply(&owners.map(|(_, object)| object))?;
        fleet.run(&Vec::from_iter(
            templates.into_iter().map(|(_, object)| object),
        ))?;

        let budgets = [
            ("min-3", json!({"minAvailable": 3}), 1),
            ("max-2", json!({"maxUnavailable": 2}), 2),
            ("min-60-percent", json!({"minAvailable": "60%"}), 1),
            ("max-30-percent", json!({"maxUnavailable": "30%"}), 2),
            ("max-0", json!({"maxUnavailable": 0}), 0),
            ("min-100-percent", json!({"minAvailable": "100%"}), 0),
            ("twice", json!({"maxUnavailable": 4}), 4),
        ];
        let names = budgets
            .iter()
            .map(|(name, ..)| *name)
            .chain(["free", "rolling", "newcomer"]);
        fleet.run(&Vec::from_iter(
            names.map(|name| deployment("shop", name, 4, 0.01, USES)),
        ))?;
        for (name, spec, allows) in budgets {
            fleet.add_budget(("shop", name), name, spec, allows)?;
        }
        fleet.add_budget(("shop", "again"), "twice", json!({"minAvailable": 1}), 3)?;
        staying.extend([("disruption budget", 8), ("two disruption budgets", 4)]);

        staying.insert("too little history", 4);

        // With `OnDelete`, a new template leaves every pod ready and the rollout unfinished.
        let mut outdated = deployment("shop", "outdated", 2, 0.01, USES);
        outdated["kind"] = json!("StatefulSet");
        outdated["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
        fleet.run(&[outdated])?;
        fleet
            .plane
            .kubectl(&["-n=shop", "set", "image", "statefulset/outdated", "app=y"])?;
        fleet
            .plane
            .kubectl(&["-n=shop", "rollout", "pause", "deployment/rolling"])?;
        staying.insert("rollout or scaling under way", 6);

        let mut lingering = with(
            "lingering",
            "spec",
            json!({"terminationGracePeriodSeconds": 600}),
        );
        fleet.run(std::slice::from_ref(&lingering))?;
        lingering["spec"]["replicas"] = json!(0);
        fleet.plane.apply(&[lingering])?;
        staying.insert("terminating", 2);

        fleet.add_nodes("all", &["cool"])?;
        let prometheus = fleet.prometheus(|node| if node == "hot" { 8.0 } else { 4.0 })?;
        let plan = retry(PATIENCE / 6, || {
            let plan = fleet.plan(&prometheus, &["--max-moves-per-node=100"])?;
            ensure!(plan["staying"] == json!(staying), "{}", plan["staying"]);
            Ok(plan)
        })?;
        let mut moves = BTreeMap::new();
        for step in each(&plan["moves"]) {
            *moves.entry(text(step, "/workload")).or_insert(0) += 1;
        }
        let expected =
            json!({"free": 4, "min-3": 1, "max-2": 2, "min-60-percent": 1, "max-30-percent": 2});
        assert_eq!(json!(moves), expected);

        for (flag, moves) in [("--max-moves=2", 2), ("--window=30m", 3), ("-n=default", 0)] {
            assert_eq!(
                each(&fleet.plan(&prometheus, &[flag])?["moves"]).count(),
                moves
            );
        }
        let table = stdout(&mut fleet.rebalance(&["--prometheus", prometheus.url()]))?;
        println!("{table}");
        assert!(table.contains("after 3 moves") && table.contains("Nothing was changed"));
        Ok(())
    })
}
