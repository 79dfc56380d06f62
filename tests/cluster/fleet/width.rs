//! `fleet` and the recording rule, against a width worked out here.

use std::time::Duration;

use anyhow::Result;
use pipe_tests::assert_within;
use pipe_tests::cluster::{ControlPlane, Network, Prometheus, deploy, stdout};
use serde_json::json;

use super::history::History;
use super::{assert_fails, json_of, kubectl_pipe, number, width};
use crate::dashboards::each;

/// With their utilizations, and the cores that they use. Two more nodes have gone silent.
pub fn fifty_nodes() -> (History, Vec<f64>, f64) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut history = History::of(Duration::from_mins(35), 30);
    let (mut utilizations, mut used) = (Vec::new(), 0.0);
    for at in 0..50 {
        let (cores, utilization) = ([8.0, 32.0][at % 2], 15.0 + 70.0 * random.f64());
        let labels = format!(r#"job="pipe",node="n{at}""#);
        history.node(&labels, cores, cores * utilization / 100.0);
        let request = format!(r#"pipe_cpu_request_cores{{{labels},pod="p{at}",container="app"}}"#);
        history.gauge(&request, |_| 0.9 * cores);
        utilizations.push(utilization);
        used += cores * utilization / 100.0;
    }
    history.gauge(r#"up{job="pipe",node="down"}"#, |_| 0.0);
    history.times.truncate(40);
    history.node(r#"job="pipe",node="gone""#, 8.0, 0.0);
    (history, utilizations, used)
}

/// Each has 8 CPUs. On `static` and `dynamic`, a Guaranteed pod requests 4 and uses 0.5.
pub fn unusual_nodes() -> History {
    let mut history = History::of(Duration::from_mins(35), 30);
    history.gauge(
        r#"kubelet_cpu_manager_exclusive_cpu_allocation_count{node="static"}"#,
        |_| 4.0,
    );
    for node in ["static", "dynamic"] {
        history.node(&format!("node={node:?}"), 8.0, 4.1);
        for (pod, qos, request, uses) in [
            ("whole", "guaranteed", 4.0, 0.5),
            ("part", "guaranteed", 1.5, 1.0),
            ("other", "burstable", 1.0, 2.6),
        ] {
            let labels = format!(r#"node={node:?},namespace="shop",pod={pod:?},container="app""#);
            history.gauge(
                &format!("pipe_container_info{{{labels},qos={qos:?}}}"),
                |_| 1.0,
            );
            history.gauge(&format!("pipe_cpu_request_cores{{{labels}}}"), |_| request);
            history.counter(&format!("pipe_cpu_usage_seconds_total{{{labels}}}"), |_| {
                uses
            });
        }
        for (cause, waits) in [("throttled", 9.0), ("neighbor", 3.0), ("self", 1.1)] {
            let series = format!("pipe_node_wait_seconds_total{{node={node:?},cause={cause:?}}}");
            history.counter(&series, |_| waits);
        }
    }
    history.times.drain(..history.times.len() - 5);
    history.node(r#"node="new""#, 8.0, 2.0);
    history
}

#[test]
fn a_new_node_has_all_its_cores_and_owned_cpus_are_not_shared() -> Result<()> {
    let network = Network::new()?;
    let mut setup = unusual_nodes().setup();
    setup.rule_files.push(deploy("chart/rules/fleet.yaml"));
    let prometheus = Prometheus::start(&network, setup)?;
    for (flag, name, expected) in [
        ("--window=30m", "new", json!([8.0, 25.0, null])),
        ("--window=30m", "static", json!([4.0, 90.0, 2.5])),
        ("--window=30m", "dynamic", json!([8.0, 51.0, 6.5])),
        ("--exclusive-cpus", "dynamic", json!([4.0, 90.0, 2.5])),
    ] {
        let arguments = ["fleet", "--prometheus", prometheus.url(), flag];
        let report = json_of(&mut kubectl_pipe(&network, &arguments))?;
        let node = each(&report["nodes"])
            .find(|it| it["name"] == name)
            .expect(name);
        let busy = number(&node["utilization"]).round();
        assert_eq!(
            json!([node["cores"], busy, node["requested_cores"]]),
            expected
        );
    }
    let waiting =
        prometheus.wait_for(r#"node:pipe_unthrottled_wait:ratio_rate5m{instance="static"}"#)?;
    assert_within(1e-3, "waiting without throttling", waiting[0].value, 0.5);
    Ok(())
}

#[test]
fn the_command_and_the_rule_agree_and_silent_nodes_are_not_idle() -> Result<()> {
    let plane = ControlPlane::start()?;
    let (history, utilizations, used) = fifty_nodes();
    let mut setup = history.setup();
    setup.rule_files.push(deploy("chart/rules/fleet.yaml"));
    let prometheus = Prometheus::start(plane.network(), setup)?;
    let fleet = || {
        kubectl_pipe(
            plane.network(),
            &["fleet", "--prometheus", prometheus.url()],
        )
    };

    let (report, expected) = (json_of(&mut fleet())?, width(utilizations.clone()));
    let recorded = prometheus.wait_for("cluster:pipe_width_points:rate30m")?[0].value;
    assert_within(
        1e-3,
        "fleet's width",
        number(&report["width_points"]),
        expected,
    );
    assert_within(1e-3, "the rule's width", recorded, expected);
    assert_within(1e-3, "used cores", number(&report["used_cores"]), used);
    assert_within(
        1e-3,
        "requested cores",
        number(&report["requested_cores"]),
        900.0,
    );
    assert_eq!(
        (&report["schema"], number(&report["cores"])),
        (&json!(1), 1000.0)
    );
    assert_eq!(
        number(&report["nodes_freed"]),
        ((1000.0 - used / 0.7) / 32.0).floor()
    );
    assert_eq!(report["nodes_freed_at_present_requests"], 3);
    assert_eq!(report["nodes_without_data"], json!(["down", "gone"]));
    assert_eq!(each(&report["nodes"]).count(), 50);

    let table = stdout(&mut fleet())?;
    println!("{table}");
    assert!(table.starts_with(&format!("Width {expected:.1} points over 50 nodes")));
    assert!(table.contains("2 nodes: down, gone"));

    plane.apply(&["n0", "n1", "n2", "new"].map(|name| {
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"pool": "a"}}})
    }))?;
    let pool = |selector: &str| {
        let mut command = fleet();
        command.args([
            "--node-selector",
            selector,
            "--context=test",
            "--kubeconfig",
        ]);
        command.arg(plane.kubeconfig());
        command
    };
    let (report, expected) = (
        json_of(&mut pool("pool=a"))?,
        width(utilizations[..3].to_vec()),
    );
    assert_within(
        1e-3,
        "the pool's width",
        number(&report["width_points"]),
        expected,
    );
    assert_eq!(report["nodes_without_data"], json!(["new"]));
    assert_fails(&mut pool("pool=b"), 1, "no node matches");
    Ok(())
}

#[test]
fn data_of_several_clusters_is_refused_until_one_is_chosen() -> Result<()> {
    let network = Network::new()?;
    let mut history = History::of(Duration::from_mins(35), 60);
    for (labels, busy) in [
        (r#"cluster="a",node="n1""#, 1.0),
        (r#"cluster="a",node="n2""#, 3.0),
        (r#"cluster="b",site="east",node="n3""#, 2.0),
        (r#"cluster="b",site="west",node="n3""#, 4.0),
    ] {
        history.node(labels, 4.0, busy);
    }
    let prometheus = history.serve(&network)?;
    let run = |arguments: &[&str]| {
        let mut command = kubectl_pipe(&network, arguments);
        command.arg(format!("--prometheus={}/", prometheus.url()));
        command
    };
    for command in ["fleet", "advise"] {
        assert_fails(
            &mut run(&[command]),
            1,
            r#"--prometheus-selector 'cluster="a"'"#,
        );
    }
    let chosen = |selector| run(&["fleet", "--prometheus-selector", selector]);
    for selector in [
        r#"cluster="a""#,
        r#"{cluster="a"}"#,
        "cluster=a",
        "cluster!=b, node=~n.*",
    ] {
        assert_eq!(
            number(&json_of(&mut chosen(selector))?["width_points"]).round(),
            45.0
        );
    }
    assert_fails(&mut chosen("cluster=b"), 1, "the label site has the values");
    assert_fails(&mut chosen("cluster=c"), 1, "has no recent");
    assert_fails(&mut chosen(r#"cluster=="a""#), 1, "parse error");
    Ok(())
}
