//! A real Prometheus that finds and scrapes the real agent as the chart's PodMonitor tells it to.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pipe_tests::cluster::{
    Flavor, PATIENCE, Prometheus, PrometheusSetup, chart, deploy, input, retry, stdout,
};
use pipe_tests::{Cgroup, Load, Profile, Server, assert_within};
use serde_json::{Value, json};

use crate::dashboards::{each, read};
use crate::made_up_node::{MadeUpNode, NAME, pod, pod_of};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Histograms {
    Classic,
    Native,
    Both,
}

impl Histograms {
    /// The classic server is as most people have theirs, and its dashboards as they open.
    fn has_cluster_label(self) -> bool {
        self != Self::Classic
    }
}

/// The agent, with the pod that the DaemonSet would have made for it.
fn discoverable_agent(node: &MadeUpNode) -> Result<Server> {
    let agent = node.serve()?;
    let port = format!("agent.port={}", agent.address.port());
    let mut pod = chart::objects("DaemonSet", &[&port])?[0]["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    pod["metadata"]["namespace"] = json!("pipe");
    pod["metadata"]["name"] = json!("pipe-x1");
    pod["spec"]["nodeName"] = json!(NAME);
    node.plane.apply(&[pod])?;
    let status = json!({"phase": "Running", "podIP": agent.address.ip()});
    node.plane.patch_status("pipe", "pod/pipe-x1", status)?;
    Ok(agent)
}

fn prometheus(node: &MadeUpNode, flavor: Flavor, histograms: Histograms) -> Result<Prometheus> {
    let mut job = chart::scrape_config(&node.plane)?;
    let steps = job["relabel_configs"].as_array_mut().context("no steps")?;
    if histograms.has_cluster_label() {
        steps.push(json!({"target_label": "cluster", "replacement": "test"}));
    }
    if histograms == Histograms::Native {
        job["scrape_classic_histograms"] = json!(false);
    }
    let native = "--enable-feature=native-histograms".to_owned();
    let setup = PrometheusSetup {
        flavor,
        scrape_configs: vec![job],
        rule_files: chart::files("rules")?,
        flags: Vec::from_iter((histograms != Histograms::Classic).then_some(native)),
        history: None,
    };
    Prometheus::start(node.plane.network(), setup)
}

#[test]
fn series_keep_their_own_names_and_feed_every_panel() -> Result<()> {
    feed_every_panel(Flavor::Prometheus2)
}

mod full {
    #[test]
    fn so_they_do_in_prometheus_3() -> anyhow::Result<()> {
        super::feed_every_panel(super::Flavor::Prometheus3)
    }
}

fn feed_every_panel(flavor: Flavor) -> Result<()> {
    MadeUpNode::with(|node| {
        let agent = discoverable_agent(&node)?;
        let ((_, cart), (_, noisy)) = (node.run(pod_of("cart"))?, node.run(pod("noisy"))?);
        let service = Cgroup::scratch();
        cart.cgroup.set_limit(0.1);
        noisy.cgroup.set_limit(0.4);
        service.set_limit(0.1);
        let _loads = [&cart.cgroup, &noisy.cgroup, &service]
            .map(|cgroup| Load::spin(1).on_cpus(&[0]).started_in(cgroup));
        let kinds = [Histograms::Classic, Histograms::Native, Histograms::Both];
        let servers = kinds.map(|kind| prometheus(&node, flavor, kind));

        for (kind, prometheus) in kinds.into_iter().zip(servers) {
            let prometheus = prometheus?;
            labels_are_of_the_measured(&prometheus, &service)?;
            prometheus.wait_for(r#"container:pipe_wait_ratio:rate5m{workload="cart"} > 0.5"#)?;
            prometheus
                .wait_for(r#"workload:pipe_cpu_burst_cores:p999_5m{workload="cart"} > 0.05"#)?;
            prometheus
                .wait_for(r#"workload:pipe_cpu_usage_cores:max_rate5m{workload="cart"} > 0"#)?;
            prometheus.wait_for("0 < node:pipe_unthrottled_wait:ratio_rate5m < 1")?;
            for name in ["workload", "node", "fleet"] {
                let dashboard = read(&deploy(&format!("chart/dashboards/{name}.json")))?;
                retry(PATIENCE, || has_data(&dashboard, &prometheus, kind))
                    .with_context(|| format!("the {name} dashboard, with {kind:?} histograms"))?;
            }
        }
        let mut check = Command::new("promtool");
        stdout(
            check
                .args(["check", "metrics"])
                .stdin(input(&agent.scrape().text)?),
        )
        .map(drop)
    })
}

fn labels_are_of_the_measured(prometheus: &Prometheus, service: &Cgroup) -> Result<()> {
    let labels = |selector: &str| -> Result<Value> {
        let found =
            prometheus.wait_for(&format!("pipe_cpu_usage_seconds_total{{{selector}}} * 1"))?;
        let mut labels = found[0].labels.clone();
        labels.remove("cluster");
        for (name, value) in [
            ("node", NAME),
            ("instance", NAME),
            ("job", "pipe"),
            ("endpoint", "metrics"),
        ] {
            assert_eq!(labels.remove(name).as_deref(), Some(value));
        }
        Ok(json!(labels))
    };
    let expected = json!({
        "namespace": "shop", "pod": "cart-5d8f-x1", "container": "app",
        "workload": "cart", "workload_type": "deployment",
    });
    assert_eq!(labels(r#"workload="cart", container!="""#)?, expected);
    let path = service.path();
    assert_eq!(
        labels(&format!("cgroup={path:?}"))?,
        json!({"cgroup": path})
    );
    let of_the_agent =
        prometheus.query(r#"{namespace="pipe"} or {pod="pipe-x1"} or {container="agent"}"#)?;
    assert_eq!(of_the_agent, []);
    Ok(())
}

/// Chooses "All" or the first value of each variable, as a user might, and then runs each panel's queries.
fn has_data(dashboard: &Value, prometheus: &Prometheus, kind: Histograms) -> Result<()> {
    let mut choices = vec![("$__rate_interval".to_owned(), "1m".to_owned())];
    let fill = |query: &Value, choices: &[(String, String)]| {
        let query = query.as_str().unwrap_or_default().to_owned();
        (choices.iter()).fold(query, |query, (name, value)| query.replace(name, value))
    };
    for variable in each(&dashboard["templating"]["list"]).filter(|v| v["type"] == "query") {
        if let (Some(all), false) = (variable["allValue"].as_str(), kind.has_cluster_label()) {
            let name = variable["name"].as_str().context("no name")?;
            choices.push((format!("${name}"), all.to_owned()));
            continue;
        }
        let query = fill(&variable["query"], &choices);
        let arguments = query
            .trim_start_matches("label_values(")
            .trim_end_matches(')');
        let (series, label) = arguments.rsplit_once(", ").context("no label_values")?;
        let values = prometheus.api(&format!("label/{label}/values"), &[("match[]", series)])?;
        let first = values[0]
            .as_str()
            .with_context(|| format!("{query} is empty"))?;
        choices.push((format!("${label}"), first.to_owned()));
    }
    for panel in each(&dashboard["panels"]) {
        // These have a series at zero even if nobody is ever blamed.
        let least = match panel["title"] == "Top culprits" {
            true => f64::MIN_POSITIVE,
            false => f64::MIN,
        };
        let answered = each(&panel["targets"])
            .map(|target| prometheus.query(&fill(&target["expr"], &choices)))
            .map(|series| Ok(series?.iter().any(|series| series.value >= least)))
            .collect::<Result<Vec<_>>>()?;
        // A heatmap has a query for each kind of histogram, and must not draw both.
        let expected = match panel["type"] == "heatmap" {
            true => vec![kind != Histograms::Classic, kind == Histograms::Classic],
            false => vec![true; answered.len()],
        };
        ensure!(answered == expected, "{}: {answered:?}", panel["title"]);
    }
    Ok(())
}

#[test]
fn quantiles_of_native_histograms_agree_with_profile() -> Result<()> {
    MadeUpNode::with(|node| {
        let agent = discoverable_agent(&node)?;
        let prometheus = prometheus(&node, Flavor::default(), Histograms::Native)?;
        let (_, cart) = node.run(pod("cart-0"))?;
        cart.cgroup.set_limit(0.3);
        let load = Load::spin(2).on_cpus(&[0]).parked_in(&cart.cgroup);
        let profile = Profile::spawn(node.agent("profile")?.arg("--output=json"));
        load.run_for(Duration::from_secs(3));
        cart.cgroup.settle();
        let report = profile.finish();
        let (row, scrape) = (report.row(&cart.cgroup), agent.fresh_scrape());
        assert_eq!(row.text("pod"), "cart-0");

        for (field, metric) in [
            ("wait", "pipe_runqueue_latency_seconds"),
            ("throttle", "pipe_throttle_duration_seconds"),
        ] {
            let count = scrape.sum(&format!("{metric}_count"), &[("pod", "cart-0")]);
            let histogram = format!(r#"{metric}{{pod="cart-0", container="app"}}"#);
            prometheus.wait_for(&format!("histogram_count({histogram}) == {count}"))?;
            for percent in [50, 99] {
                let query = format!("histogram_quantile(0.{percent}, {histogram})");
                let name = format!("{field}.p{percent}_seconds");
                // A bucket is 9% wide, and `profile` rounds to 1%.
                assert_within(0.1, &name, prometheus.value(&query)?, row.number(&name));
            }
        }
        Ok(())
    })
}
