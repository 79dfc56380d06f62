//! A move is judged by the pod that would replace the evicted one, and an empty plan has a remedy.

use anyhow::{Context, Result, ensure};
use pipe_tests::cluster::{PATIENCE, retry, stdout};
use serde_json::{Value, json};

use super::made_up_fleet::{MadeUpFleet, deployment, text};
use crate::dashboards::each;

/// Each has a pool and a namespace of its name, with four pods on a hot node, and a cool node.
const SCENES: [&str; 7] = [
    "soft", "resized", "quota", "range", "scratch", "loose", "whole",
];

fn workload(scene: &str) -> Value {
    let request = if scene == "resized" { 3.0 } else { 0.5 };
    let mut web = deployment(scene, "web", 4, request, 2.0);
    let own = json!({"matchLabels": {"app": "web"}});
    let by_host = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": own});
    let template = &mut web["spec"]["template"];
    template["spec"]["nodeSelector"] = json!({"pool": scene});
    match scene {
        "soft" => {
            let pool =
                json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": [scene]}]});
            let apart = json!([{"weight": 100, "podAffinityTerm": by_host}]);
            let mut spread = by_host;
            (spread["maxSkew"], spread["whenUnsatisfiable"]) = (json!(1), json!("ScheduleAnyway"));
            let spec = &mut template["spec"];
            spec["nodeSelector"] = json!({});
            spec["affinity"] = json!({
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pool]}},
                "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": apart},
            });
            spec["topologySpreadConstraints"] = json!([spread]);
            spec["volumes"] = json!([
                {"name": "istio-envoy", "emptyDir": {"medium": "Memory"}},
                {"name": "cache", "emptyDir": {}},
            ]);
            let key = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
            template["metadata"]["annotations"] = json!({key: "logs, cache"});
        }
        "scratch" => {
            template["spec"]["volumes"] = json!([{"name": "v", "emptyDir": {"medium": "Memory"}}])
        }
        "loose" => template["spec"]["nodeSelector"] = json!({}),
        "whole" => {
            let limits = json!({"limits": {"cpu": "2", "memory": "1Gi"}});
            template["spec"]["containers"][0]["resources"] = limits;
        }
        _ => {}
    }
    web
}

fn populate(fleet: &MadeUpFleet) -> Result<()> {
    let plane = &fleet.plane;
    // These pods could run anywhere, so they start while there is only their own node.
    for scenes in [&["loose"][..], &SCENES] {
        for scene in scenes
            .iter()
            .filter(|it| (**it == "loose") == (scenes.len() == 1))
        {
            plane.create_namespace(scene)?;
            fleet.add_nodes(scene, &[&format!("{scene}-hot")])?;
        }
        fleet.run(&Vec::from_iter(scenes.iter().map(|scene| workload(scene))))?;
    }
    for scene in SCENES {
        fleet.add_nodes(scene, &[&format!("{scene}-cool")])?;
    }

    let mut filler = deployment("resized", "filler", 1, 14.0, 0.0);
    filler["spec"]["template"]["spec"]["nodeName"] = json!("resized-cool");
    fleet.run(&[filler])?;
    let pods = "/api/v1/namespaces/resized/pods";
    for pod in fleet.api.list(&format!("{pods}?labelSelector=app=web"))? {
        let mut app = pod["spec"]["containers"][0].clone();
        app["resources"]["requests"]["cpu"] = json!("1500m");
        let resize = format!("{pods}/{}/resize", text(&pod, "/metadata/name"));
        (fleet.api).change("PATCH", &resize, json!({"spec": {"containers": [app]}}))?;
    }
    let rule = |kind, namespace, spec| {
        json!({"apiVersion": "v1", "kind": kind, "spec": spec,
               "metadata": {"namespace": namespace, "name": "rule"}})
    };
    let of_others = json!({"hard": {"pods": "0"}, "scopes": ["BestEffort"]});
    plane.apply(&[
        rule(
            "ResourceQuota",
            "quota",
            json!({"hard": {"requests.cpu": "1"}}),
        ),
        rule("ResourceQuota", "soft", of_others),
        rule(
            "LimitRange",
            "range",
            json!({"limits": [{"type": "Container", "min": {"cpu": "1"}}]}),
        ),
    ])?;
    retry(PATIENCE, || {
        let quota = (fleet.api).get("/api/v1/namespaces/quota/resourcequotas/rule")?;
        ensure!(quota["status"]["used"]["requests.cpu"] == "2");
        Ok(())
    })
}

#[test]
fn ordinary_pods_move_unless_their_replacement_could_not_run() -> Result<()> {
    MadeUpFleet::with(|fleet| {
        populate(fleet)?;
        let prometheus = fleet.prometheus(|_| 6.0)?;
        let plan = |scene: &str, flag: &[&str]| {
            let pool = format!("--node-selector=pool={scene}");
            fleet.plan(&prometheus, &[&[&*pool], flag].concat())
        };
        for (scene, flags, remedy) in [
            ("resized", &[][..], "fit on no cooler node"),
            (
                "quota",
                &[],
                "For 4 pods: make room in the namespace's ResourceQuota",
            ),
            ("range", &[], "LimitRange"),
            ("scratch", &[], "--allow-empty-dir"),
            ("loose", &[], "--allow-leaving-pool"),
            ("soft", &["--max-moves=0"], "--max-moves"),
            ("soft", &["-n=default"], "not of pods that Pipe can move"),
        ] {
            let plan = plan(scene, flags)?;
            assert_eq!(plan["moves"], json!([]), "{scene}");
            assert!(plan["remedies"].to_string().contains(remedy), "{plan}");
        }
        let url = prometheus.url();
        let flags = ["--prometheus", url, "--node-selector=pool=scratch"];
        let table = stdout(&mut fleet.rebalance(&flags))?;
        println!("{table}");
        assert!(table.contains("For 4 pods: give --allow-empty-dir"));

        assert_eq!(each(&plan("whole", &[])?["moves"]).count(), 2);
        let owning = plan("whole", &["--exclusive-cpus"])?;
        assert_eq!(owning["staying"], json!({"exclusive CPUs": 4}));
        assert_eq!(
            each(&plan("loose", &["--allow-leaving-pool"])?["moves"]).count(),
            2
        );
        for (scene, flags) in [("soft", &[][..]), ("scratch", &["--allow-empty-dir"])] {
            plan(scene, flags)?;
            let printed = stdout(&mut fleet.rebalance(&["--apply=plan.json"])).context(scene)?;
            assert!(printed.contains("Moved 2 of 2"), "{printed}");
            assert_eq!(fleet.placement()?[&format!("{scene}-cool")].len(), 2);
        }
        Ok(())
    })
}
