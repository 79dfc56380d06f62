//! Names from a real API server, under the chart's own RBAC.

use std::time::Duration;

use anyhow::Result;
use pipe_tests::{Cgroup, Load, Scrape, Server, assert_within};
use serde_json::json;

use crate::made_up_node::{MadeUpNode, pod, pod_of, running};

pub const CPU: &str = "pipe_cpu_usage_seconds_total";

/// Keeps a cgroup's series coming at little cost.
pub fn trickle(cgroup: &Cgroup) -> Load {
    Load::duty_cycle(Duration::from_millis(1), Duration::from_millis(50)).started_in(cgroup)
}

pub fn named(agent: &Server, pod: &str, container: &str) -> Scrape {
    let labels = [
        ("namespace", "shop"),
        ("pod", pod),
        ("container", container),
    ];
    agent.scrape_when(&format!("the name {pod}/{container}"), |scrape| {
        scrape.sum(CPU, &labels) > 0.0
    })
}

#[test]
fn every_kind_of_container_gets_its_name() -> Result<()> {
    MadeUpNode::with(|node| {
        let mut object = pod_of("cart");
        object["spec"]["initContainers"] = json!([
            {"name": "init", "image": "x", "resources": {"requests": {"cpu": "2"}}},
            {"name": "sidecar", "image": "x", "restartPolicy": "Always"},
        ]);
        let cart = node.create(object)?;
        let debugger = r#"-p={"spec": {"ephemeralContainers": [{"name": "debug", "image": "x"}]}}"#;
        let subresource = "--subresource=ephemeralcontainers";
        (node.plane).kubectl(&["patch", "pod", "-n=shop", &cart.name, subresource, debugger])?;
        let [sandbox, init, sidecar, app, debug] = [(); 5].map(|()| cart.unnamed_container());
        node.patch_status(
            &cart,
            json!({
                "initContainerStatuses": [running(&init, "init"), running(&sidecar, "sidecar")],
                "containerStatuses": [running(&app, "app")],
                "ephemeralContainerStatuses": [running(&debug, "debug")],
            }),
        )?;

        let hash = "629ddc030ace7d233d93ec8067fc9702";
        let mut mirror = pod("etcd-n1");
        mirror["metadata"]["annotations"] =
            json!({"kubernetes.io/config.hash": hash, "kubernetes.io/config.mirror": hash});
        node.create(mirror)?;
        let static_pod = node.kubelet.pod_with_uid("etcd-n1", hash);
        let etcd = static_pod.unnamed_container();
        node.report(&static_pod, &etcd)?;

        let mut elsewhere = pod("elsewhere");
        elsewhere["spec"]["nodeName"] = json!("n2");
        let (_, foreign) = node.run(elsewhere)?;

        let agent = node.serve()?;
        let nested = app.cgroup.child("system.slice").child("cron.service");
        let _loads = [&sandbox, &init, &sidecar, &debug, &etcd, &foreign]
            .map(|container| trickle(&container.cgroup));
        let _nested_load = trickle(&nested);

        for (container, request) in [
            ("init", Some(2.0)),
            ("sidecar", Some(0.0)),
            ("app", Some(0.25)),
            ("debug", Some(0.0)),
            ("", None),
        ] {
            let scrape = named(&agent, &cart.name, container);
            let labels = [
                ("container", container),
                ("workload", "cart"),
                ("workload_type", "deployment"),
            ];
            assert_eq!(scrape.value("pipe_cpu_request_cores", &labels), request);
            let info = [&labels[..], &[("uid", &cart.uid), ("qos", "burstable")]].concat();
            assert_eq!(scrape.value("pipe_container_info", &info), Some(1.0));
        }
        let scrape = named(&agent, "etcd-n1", "app");
        assert!(!scrape.text.contains("elsewhere"), "it watches other nodes");
        assert!(
            !scrape.text.contains(&cart.cgroup.path()),
            "{}",
            scrape.text
        );
        Ok(())
    })
}

#[test]
fn what_a_container_waited_before_its_status_goes_under_its_name() -> Result<()> {
    MadeUpNode::with(|node| {
        let agent = node.serve()?;
        let cart = node.create(pod("cart-0"))?;
        let app = cart.unnamed_container();
        app.cgroup.set_limit(0.3);
        let load = Load::spin(1).parked_in(&app.cgroup);
        load.run_for(Duration::from_secs(1));
        assert!(!agent.fresh_scrape().text.contains("cart-0"));

        node.report(&cart, &app)?;
        // That is two samples, of one second each, after the status.
        let scrape = agent.fresh_scrape();
        let labels = [("pod", "cart-0"), ("container", "app")];
        let waited = scrape.sum("pipe_wait_seconds_total", &labels);
        assert_within(0.02, "wait", waited, load.schedstat().wait.as_secs_f64());
        Ok(())
    })
}

#[test]
fn a_pod_replaced_by_one_of_the_same_name_keeps_counting() -> Result<()> {
    MadeUpNode::with(|node| {
        let agent = node.serve()?;
        let mut used = 0.0;
        for _ in 0..2 {
            let (cart, app) = node.run(pod("cart-0"))?;
            let load = Load::spin(1).parked_in(&app.cgroup);
            load.run_for(Duration::from_millis(500));
            used += load.schedstat().cpu.as_secs_f64();

            let scrape = agent.fresh_scrape();
            let labels = [("pod", "cart-0"), ("container", "app")];
            assert_within(0.02, "CPU used", scrape.sum(CPU, &labels), used);
            let infos = scrape.select("pipe_container_info", &labels);
            let uids: Vec<_> = infos.iter().map(|info| info.label("uid")).collect();
            assert_eq!(uids, [&cart.uid]);
            (node.plane).kubectl(&["delete", "-n=shop", "pod/cart-0", "--force"])?;
        }
        Ok(())
    })
}

#[test]
fn a_pending_resize_shows_what_is_in_force() -> Result<()> {
    MadeUpNode::with(|node| {
        let mut resized = pod("cart-0");
        resized["spec"]["containers"][0]["resources"] =
            json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2"}});
        let cart = node.create(resized)?;
        let app = cart.unnamed_container();
        app.cgroup.set_limit(0.5);
        let mut status = running(&app, "app");
        status["resources"] = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "700m"}});
        node.patch_status(&cart, json!({"containerStatuses": [status]}))?;

        let (agent, _load) = (node.serve()?, trickle(&app.cgroup));
        let scrape = named(&agent, "cart-0", "app");
        let gauge = |name| scrape.value(name, &[("pod", "cart-0"), ("container", "app")]);
        assert_eq!(gauge("pipe_cpu_limit_cores"), Some(0.5));
        assert_eq!(gauge("pipe_cpu_request_cores"), Some(0.1));
        Ok(())
    })
}
