//! Rebalancing narrows a wide band, against the real scheduler, with few moves and no budget broken.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use pipe_tests::cluster::stdout;
use pipe_tests::{Background, wait_until};
use serde_json::{Value, json};

use super::made_up_fleet::{CORES, MadeUpFleet, deployment, text};
use super::{number, width};
use crate::dashboards::each;

const GROUPS: usize = 5;
const GROUP_NODES: usize = 10;
const REPLICAS: u32 = 20;
const BUDGET: u32 = 2;
const BASE_CORES: f64 = 1.0;

/// Gives a workload one of five common sets of rules, and a mesh's volume.
fn add_rules(workload: &mut Value, kind: usize) {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    const HOST: &str = "kubernetes.io/hostname";
    let own = text(workload, "/metadata/name").to_owned();
    let term = |app: &str, key| json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    let spread = |key, skew: u32, otherwise: &str| {
        let mut spread = term(&own, key);
        (spread["maxSkew"], spread["whenUnsatisfiable"]) = (json!(skew), json!(otherwise));
        json!([spread])
    };
    let spec = &mut workload["spec"]["template"]["spec"];
    spec["volumes"] = json!([{"name": "istio-envoy", "emptyDir": {"medium": "Memory"}}]);
    let pool = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["all"]}]});
    spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": [pool]});
    match kind % 5 {
        0 => {
            let apart = json!([{"weight": 100, "podAffinityTerm": term(&own, HOST)}]);
            spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
                apart;
            spec["topologySpreadConstraints"] = spread("zone", 1, "ScheduleAnyway");
        }
        1 => spec["topologySpreadConstraints"] = spread("zone", 1, "DoNotSchedule"),
        2 => spec["topologySpreadConstraints"] = spread(HOST, 2, "DoNotSchedule"),
        3 => spec["affinity"]["podAffinity"][REQUIRED] = json!([term(&own, "region")]),
        _ => spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([term("loner", HOST)]),
    }
}

/// The hotter a group's pods, the less they request, so the scheduler favours the hottest nodes.
fn populate(fleet: &MadeUpFleet, has_rules: bool) -> Result<()> {
    fleet.plane.create_namespace("shop")?;
    let mut random = fastrand::Rng::with_seed(7);
    let mut all = Vec::new();
    for group in 0..GROUPS {
        let names = Vec::from_iter((0..GROUP_NODES).map(|at| format!("n{group}{at}")));
        fleet.add_nodes("all", &Vec::from_iter(names.iter().map(String::as_str)))?;
        for (at, name) in names.iter().enumerate() {
            // Each region has hot groups and cool ones.
            let labels = json!({"zone": format!("z{}", at % 2), "region": format!("r{}", (group % 4).min(1))});
            let zone = json!({"metadata": {"labels": labels}});
            (fleet.api).change("PATCH", &format!("/api/v1/nodes/{name}"), zone)?;
        }
        let (request, typical) = (1.4 - 0.2 * group as f64, 1.0 + 0.3 * group as f64);
        let workloads = [("small", 0.6), ("medium", 1.0), ("large", 1.4)].map(|(size, factor)| {
            let uses = typical * factor * (0.95 + 0.1 * random.f64());
            let hundredths = |cores: f64| (cores * 100.0).round() / 100.0;
            let name = format!("{size}-{group}");
            deployment(
                "shop",
                &name,
                REPLICAS,
                hundredths(request),
                hundredths(uses),
            )
        });
        for (at, mut workload) in workloads.into_iter().enumerate() {
            if has_rules {
                add_rules(&mut workload, 3 * group + at);
            }
            fleet.run(std::slice::from_ref(&workload))?;
            let name = text(&workload, "/metadata/name");
            fleet.add_budget(
                ("shop", name),
                name,
                json!({"maxUnavailable": "10%"}),
                BUDGET,
            )?;
        }
        for name in names {
            fleet.api.set_node(&name, json!({"unschedulable": true}))?;
            all.push(name);
        }
    }
    for name in all.iter().step_by(4) {
        let spec = json!({"nodeName": name, "containers": [{"name": "app", "image": "x"}]});
        let metadata = json!({"name": name, "labels": {"app": "loner", "uses": "0"}});
        let pod = json!({"metadata": metadata, "spec": spec});
        (fleet.api).change("POST", "/api/v1/namespaces/shop/pods", pod)?;
    }
    let uncordon = json!({"unschedulable": false, "taints": null});
    all.iter()
        .try_for_each(|name| fleet.api.set_node(name, uncordon.clone()))
}

/// The points of utilization of each node's pods.
fn loads(fleet: &MadeUpFleet) -> Result<Vec<Vec<f64>>> {
    let nodes = fleet.placement()?.into_values();
    let points = |pods: Vec<_>| {
        pods.iter()
            .map(|(_, cores)| 100.0 * cores / CORES)
            .collect()
    };
    Ok(nodes.map(points).collect())
}

fn width_of(loads: &[Vec<f64>]) -> f64 {
    width(loads.iter().map(|pods| pods.iter().sum()))
}

/// Moves the pod that best evens out the hottest and the coldest node, free of any constraint.
fn greedy_moves(mut loads: Vec<Vec<f64>>) -> usize {
    let sum = |pods: &Vec<f64>| pods.iter().sum::<f64>();
    let mut moves = 0;
    while width_of(&loads) > 15.0 {
        loads.sort_by(|a, b| sum(a).total_cmp(&sum(b)));
        let [coldest, .., hottest] = &mut loads[..] else {
            unreachable!("there are 50 nodes");
        };
        let half = (sum(hottest) - sum(coldest)) / 2.0;
        hottest.sort_by(|a, b| (b - half).abs().total_cmp(&(a - half).abs()));
        coldest.extend(hottest.pop());
        moves += 1;
        assert!(moves < 1000, "the reference does not converge");
    }
    moves
}

/// Replays a watch of the pods, and gives the fewest that any workload had ready.
fn fewest_ready(watched: &str) -> u32 {
    let mut ready: HashMap<&str, BTreeMap<&str, bool>> = HashMap::new();
    let mut fewest = REPLICAS;
    for line in watched.lines() {
        let [event, app, uid, phase] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let pods = ready.entry(app).or_default();
        if pods.insert(uid, event != "DELETED" && phase == "Running") == Some(true)
            && app != "loner"
        {
            fewest = fewest.min(pods.values().map(|&is| u32::from(is)).sum());
        }
    }
    fewest
}

#[test]
fn fifty_nodes_go_from_over_forty_points_to_under_fifteen() -> Result<()> {
    converge(false).map(drop)
}

mod full {
    #[test]
    fn pods_with_rules_get_within_three_points_of_bare_ones() -> anyhow::Result<()> {
        let (bare, ruled) = (super::converge(false)?, super::converge(true)?);
        anyhow::ensure!(ruled <= bare + 3.0, "{ruled} against {bare}");
        Ok(())
    }
}

/// Returns the width that is left.
fn converge(has_rules: bool) -> Result<f64> {
    MadeUpFleet::with(|fleet| {
        populate(fleet, has_rules)?;
        let before = loads(fleet)?;
        let (wide, reference) = (width_of(&before), greedy_moves(before.clone()));
        assert!(wide >= 40.0, "{wide}");
        let line = r#"{.type} {.object.metadata.labels.app} {.object.metadata.uid} {.object.status.phase}{"\n"}"#;
        let watch = Background::spawn(
            (fleet.plane.command("kubectl"))
                .args(["get", "pods", "-n=shop", "--watch", "--output-watch-events"])
                .arg(format!("--output=jsonpath={line}")),
        );
        let pods = before.iter().map(Vec::len).sum();
        wait_until("the watch", || watch.stdout().lines().count() >= pods);

        // Budgets cap each run. The history is not renewed, just as a window lags behind moves.
        let lagging = fleet.prometheus(|_| BASE_CORES)?;
        let mut planned = Vec::new();
        for run in 0.. {
            let plan = fleet.plan(&lagging, &[])?;
            let now = width_of(&loads(fleet)?);
            assert!(
                (number(&plan["width_points"]) - now).abs() < 0.5,
                "{now}: {}",
                plan["width_points"]
            );
            if plan["moves"] == json!([]) {
                break;
            }
            ensure!(run < 8, "it does not end");
            planned.extend(each(&plan["moves"]).map(|step| step["pod_uid"].to_string()));
            let printed = stdout(&mut fleet.rebalance(&["--apply=plan.json"]))?;
            println!("predicted {}\n{printed}", plan["predicted_width_points"]);
        }

        let (narrow, watched) = (width_of(&loads(fleet)?), watch.stdout());
        let deleted = watched.lines().filter(|line| line.starts_with("DELETED"));
        let evicted = Vec::from_iter(deleted.filter_map(|line| line.split(' ').nth(2)));
        let moves = evicted.len();
        println!("measured: width {wide:.1} to {narrow:.1} in {moves} moves; greedy {reference}");
        assert!(has_rules || narrow <= 15.0 && moves as f64 <= 1.5 * reference as f64);
        let pending = fleet
            .api
            .list("/api/v1/pods?fieldSelector=spec.nodeName=")?;
        assert_eq!(pending.len(), 0);
        assert!(
            evicted
                .iter()
                .all(|uid| planned.contains(&format!("{uid:?}")))
        );
        assert!((REPLICAS - BUDGET..REPLICAS).contains(&fewest_ready(&watched)));
        let events = fleet
            .api
            .list("/api/v1/events?fieldSelector=reason=Rebalanced")?;
        assert_eq!(events.len(), moves);
        assert_eq!(fleet.tainted("pipe/rebalance")?, [""; 0]);

        let renewed = fleet.prometheus(|_| BASE_CORES)?;
        assert_eq!(fleet.plan(&renewed, &[])?["moves"], json!([]));
        Ok(narrow)
    })
}
