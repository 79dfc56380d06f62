//! From a dry run to the way back, with what can go wrong in between.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use pipe_tests::cluster::{PATIENCE, Prometheus, PrometheusSetup, deploy, input, retry, stdout};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::world::World;
use super::*;
use crate::dashboards::{each, read};
use crate::fleet::advise::row;
use crate::fleet::made_up_fleet::deployment;
use crate::fleet::{assert_fails, json_of};

fn populate(fleet: &MadeUpFleet) -> Result<()> {
    enrol(fleet, "shop")?;
    fleet.plane.create_namespace("other")?;
    let with = |mut workload: Value, resources: Value| {
        workload["spec"]["template"]["spec"]["containers"][0]["resources"] = resources;
        workload
    };
    let mut fat = deployment("shop", "fat", 3, 4.0, 0.5);
    let containers = &mut fat["spec"]["template"]["spec"]["containers"];
    *containers = json!([{"name": "first", "image": "x"}, containers[0]]);
    let mut off = deployment("shop", "off", 1, 4.0, 0.5);
    off["metadata"]["annotations"] = json!({"pipe/requests": "off"});
    let capped = json!({"requests": {"cpu": "300m"}, "limits": {"cpu": "500m", "memory": "1Gi"}});
    fleet.run(&[
        fat,
        off,
        deployment("shop", "lean", 2, 0.25, 0.8),
        deployment("shop", "touchy", 3, 2.0, 0.5),
        deployment("shop", "scaled", 1, 4.0, 0.5),
        with(deployment("shop", "capped", 1, 0.0, 0.48), capped),
        with(
            deployment("shop", "fixed", 1, 0.0, 0.1),
            json!({"limits": {"cpu": "2", "memory": "1Gi"}}),
        ),
        deployment("other", "fat", 2, 4.0, 0.5),
    ])?;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"});
    fleet.plane.apply(&[json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"namespace": "shop", "name": "by-cpu"},
        "spec": {"scaleTargetRef": target, "maxReplicas": 4},
    })])
}

#[test]
fn requests_become_right_and_stay_so() -> Result<()> {
    MadeUpFleet::with(|fleet| {
        let (mut world, installation) = (World::new(fleet, 4)?, Installation::new(fleet)?);
        populate(fleet)?;
        world.advance(Duration::from_hours(5), steady)?;
        a_dry_run_says_why_and_changes_nothing(&installation, &world)?;

        let mut controller = installation.start(&world, &[SHORT_WINDOW])?;
        println!("{}", controller.pass(world.now)?);
        assert_eq!(requests(fleet, "shop", "fat")?, [2000, 4000, 4000]);
        assert_eq!(requests(fleet, "shop", "touchy")?, [1000, 2000, 2000]);
        assert_eq!(requests(fleet, "shop", "lean")?, [500, 500]);
        expect_next_pod(fleet, "lean", 500)?;
        expect_next_pod(fleet, "fat", 4000)?;
        assert_fails(
            &mut installation.command(&world, &["--once"]),
            1,
            "holds the Lease",
        );

        for pass in 0..9 {
            world.advance(HALF_AN_HOUR, steady)?;
            println!("{}", controller.pass(world.now)?);
            assert_eq!(requests(fleet, "shop", "touchy")?, [2000; 3], "pass {pass}");
            if pass == 0 {
                controller.process.signal(Signal::TERM);
                assert!(controller.process.wait().status.success());
                controller = installation.start(&world, &[SHORT_WINDOW])?;
            }
        }
        all_is_right(fleet, &world)?;
        its_metrics_feed_the_dashboard(fleet, &controller)?;

        resize_by_hand(fleet, "fat", "3")?;
        let (_, logged) = controller.try_pass(world.now + 20 * 60)?;
        assert!(logged.contains("no fresh figure"), "{logged}");
        assert_eq!(requests(fleet, "shop", "fat")?, [575, 575, 3000]);
        controller.pass(world.now)?;
        assert_eq!(requests(fleet, "shop", "fat")?, [575; 3]);
        assert!(
            events(fleet, "fat")?
                .iter()
                .any(|it| it.starts_with("RequestsPutBack"))
        );

        drop(world);
        let (_, logged) = controller.try_pass(0)?;
        assert!(logged.contains("cannot query Prometheus"), "{logged}");
        expect_next_pod(fleet, "fat", 575)?;
        fleet
            .plane
            .kubectl(&["annotate", "-n=shop", "deploy/fat", "pipe/requests=off"])?;
        expect_next_pod(fleet, "fat", 4000)?;
        expect_next_pod(fleet, "lean", 920)?;
        drop(controller);
        expect_next_pod(fleet, "lean", 250)
    })
}

fn a_dry_run_says_why_and_changes_nothing(
    installation: &Installation,
    world: &World,
) -> Result<()> {
    let versions = || {
        let each = "-o=jsonpath={..metadata.resourceVersion}";
        (installation.fleet.plane).kubectl(&["get", "-n=shop", "pods,configmaps", each])
    };
    let before = versions()?;
    let mut dry =
        Controller::start(&mut installation.command(world, &[SHORT_WINDOW, "--dry-run"]))?;
    let printed = dry.pass(world.now)?;
    for line in [
        "shop/deployment/lean: Raise the CPU request of app from 250m to 500m. It needs 920m",
        "shop/deployment/scaled: left alone: hpa/by-cpu steers it by CPU",
        "shop/deployment/off: left alone: its annotation",
        "shop/deployment/fixed: left alone: it is Guaranteed",
    ] {
        assert!(printed.contains(line), "{line}\n{printed}");
    }
    assert!(!printed.contains("other/"), "{printed}");
    assert_eq!(
        (versions()?, events(installation.fleet, "lean")?),
        (before, Vec::new())
    );
    Ok(())
}

fn all_is_right(fleet: &MadeUpFleet, world: &World) -> Result<()> {
    for (namespace, workload, expected) in [
        ("shop", "fat", &[575; 3][..]),
        ("shop", "lean", &[920; 2]),
        ("shop", "capped", &[499]),
        ("shop", "scaled", &[4000]),
        ("shop", "off", &[4000]),
        ("shop", "fixed", &[2000]),
        ("other", "fat", &[4000; 2]),
    ] {
        assert_eq!(
            requests(fleet, namespace, workload)?,
            expected,
            "{workload}"
        );
    }
    let touchy = events(fleet, "touchy")?;
    assert_eq!(touchy.len(), 2, "{touchy:?}");
    assert!(
        touchy[1].contains("no lower than 2000m for app. The wait ratio"),
        "{touchy:?}"
    );
    assert!(touchy[1].contains("from 1.0% to 28.6%"), "{touchy:?}");
    let templates = fleet.api.list("/apis/apps/v1/deployments")?;
    assert!(templates.iter().all(|it| it["metadata"]["generation"] == 1));

    let mut advise = kubectl_pipe(
        fleet.plane.network(),
        &["advise", "-n=shop", "--window=30d"],
    );
    advise.env("KUBECONFIG", fleet.plane.kubeconfig());
    let advice = json_of(advise.args(["--prometheus", world.prometheus.url()]))?;
    assert_eq!(
        [
            &row(&advice, "lean")["managed"],
            &row(&advice, "off")["managed"]
        ],
        [true, false]
    );
    Ok(())
}

fn its_metrics_feed_the_dashboard(fleet: &MadeUpFleet, controller: &Controller) -> Result<()> {
    let metrics = input(&controller.get("/metrics")?)?;
    stdout(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(metrics),
    )?;
    let target = controller.status_url.trim_start_matches("http://");
    let setup = PrometheusSetup {
        scrape_configs: vec![json!({"job_name": NAME, "static_configs": [{"targets": [target]}]})],
        ..PrometheusSetup::default()
    };
    let prometheus = Prometheus::start(fleet.plane.network(), setup)?;
    let dashboard = read(&deploy("chart/dashboards/fleet.json"))?;
    let panels = each(&dashboard["panels"]).flat_map(|row| each(&row["panels"]));
    let queries = Vec::from_iter(panels.flat_map(|panel| each(&panel["targets"])));
    ensure!(!queries.is_empty());
    for query in queries {
        prometheus.wait_for(&text(query, "/expr").replace("$cluster", ".*"))?;
    }
    retry(PATIENCE, || {
        prometheus.value(r#"pipe_controller_workloads{state="managed"} == 4"#)
    })
    .map(drop)
}
