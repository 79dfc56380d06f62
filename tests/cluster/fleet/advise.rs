//! `advise`, from raw samples through the chart's rules to patches that Kubernetes takes.

use std::f64::consts::TAU;
use std::time::Duration;

use anyhow::{Result, ensure};
use pipe_tests::assert_within;
use pipe_tests::cluster::{ControlPlane, Flavor, PATIENCE, input, retry, stdout};
use serde_json::{Value, json};

use super::history::History;
use super::made_up_fleet::{deployment, text};
use super::{assert_fails, json_of, kubectl_pipe, number};
use crate::dashboards::each;

const COST: f64 = 0.004;
const IDLE: f64 = 0.05;

/// Of one of the two replicas, with a daily tide.
fn requests_per_second(time: u64) -> f64 {
    150.0 + 120.0 * (TAU * time as f64 / 86_400.0).sin()
}

pub fn add_history(history: &mut History) {
    let mut random = fastrand::Rng::with_seed(7);
    for name in ["api", "erratic"] {
        let series = format!(r#"http_requests_total{{namespace="shop",workload="{name}"}}"#);
        history.counter(&series, |time| 2.0 * requests_per_second(time));
    }
    history.counter(r#"http_requests_total{namespace="mesh"}"#, |_| 1.0);
    let all_times = history.times.clone();
    for name in WORKLOADS.split(' ') {
        if name == "young" {
            history.times.drain(..history.times.len() - 60);
        }
        for pod in 0..if name == "api" { 2 } else { 1 } {
            let labels = format!(
                r#"namespace="shop",workload_type="deployment",workload="{name}",pod="{name}-{pod}",container="app""#
            );
            let usage = format!("pipe_cpu_usage_seconds_total{{{labels}}}");
            history.counter(&usage, |time| match name {
                "api" => (IDLE + COST * requests_per_second(time)) * (0.75 + 0.5 * random.f64()),
                "erratic" => random.f64(),
                "capped" => 0.4,
                _ => 0.1,
            });
            let throttled = format!("pipe_throttled_wall_seconds_total{{{labels}}}");
            history.counter(&throttled, |_| if name == "capped" { 0.3 } else { 0.0 });
            // One slice in two hundred is a burst.
            let burst = if name == "capped" { 0.5 } else { 2.8 };
            for bound in ["0.125", "0.35", "0.5", "2", "2.8", "+Inf"] {
                let is_above = bound.parse::<f64>().unwrap() >= burst;
                let bucket = format!(r#"pipe_cpu_burst_cores_bucket{{{labels},le="{bound}"}}"#);
                history.counter(&bucket, |_| if is_above { 10.0 } else { 9.95 });
            }
        }
        history.times.clone_from(&all_times);
    }
}

const WORKLOADS: &str =
    "api erratic bursty capped guaranteed unlimited effortless scaled sidecar young";

pub fn create_workloads(plane: &ControlPlane) -> Result<()> {
    plane.create_namespace("shop")?;
    let cpu = |request, limit| json!({"requests": {"cpu": request}, "limits": {"cpu": limit}});
    let mut objects = Vec::from_iter(WORKLOADS.split(' ').map(|name| {
        let mut workload = deployment("shop", name, 2, 1.0, 0.0);
        let spec = &mut workload["spec"]["template"]["spec"];
        spec["containers"][0]["resources"] = match name {
            "capped" => cpu("400m", "500m"),
            "guaranteed" => json!({"limits": {"cpu": "8", "memory": "1Gi"}}),
            "unlimited" => json!({"requests": {"cpu": "1", "memory": "1Gi"}}),
            "effortless" => json!({}),
            _ => cpu("1", "2"),
        };
        if name == "sidecar" {
            spec["initContainers"] = spec["containers"].clone();
            spec["initContainers"][0]["restartPolicy"] = json!("Always");
            spec["containers"][0]["name"] = json!("main");
        }
        workload
    }));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"});
    objects.push(json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"namespace": "shop", "name": "by-cpu"},
        "spec": {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 4},
    }));
    plane.apply(&objects)?;
    retry(PATIENCE, || {
        let ours = format!("-l=app in ({})", WORKLOADS.replace(' ', ","));
        let pods = each(&plane.get(&["pods", "-n=shop", &ours])?["items"]).count();
        ensure!(pods == 2 * WORKLOADS.split(' ').count());
        Ok(())
    })
}

pub fn row<'a>(report: &'a Value, workload: &str) -> &'a Value {
    let found = each(&report["containers"]).find(|row| row["workload"] == workload);
    found.unwrap_or_else(|| panic!("no {workload} in {report:#}"))
}

#[test]
fn from_history_to_patches() -> Result<()> {
    let plane = ControlPlane::start()?.with_controllers()?;
    create_workloads(&plane)?;
    let network = plane.network();
    let mut history = History::of(Duration::from_hours(48), 120);
    add_history(&mut history);
    let prometheus = (history.with_workload_rules(network, Flavor::default())?).serve(network)?;
    let peaks = "\u{feff}Namespace;Workload;Peak RPS\r\nshop;api;1 000\r\nshop;erratic;80,5\r\n";
    std::fs::write(plane.dir().join("peaks.csv"), peaks)?;
    let advise = || {
        let flags = ["--window=2d", "--headroom=10", "--peak-rps-file=peaks.csv"];
        let mut command = kubectl_pipe(network, &["advise", "--prometheus", prometheus.url()]);
        command.current_dir(plane.dir()).args(flags);
        command.arg("--kubeconfig=admin.kubeconfig");
        command
    };

    let report = json_of(&mut advise())?;
    let figure = |workload, field: &str| number(&row(&report, workload)[field]);
    assert_within(
        0.05,
        "CPU per request",
        figure("api", "cpu_seconds_per_request"),
        COST,
    );
    let at_peak = 1.1 * (IDLE + COST * 500.0);
    assert_within(
        0.05,
        "the request for the peak",
        figure("api", "advised_request_cores"),
        at_peak,
    );

    assert_eq!(figure("bursty", "advised_request_cores"), 0.11);
    assert!((2.8..3.1).contains(&figure("bursty", "advised_limit_cores")));
    assert_eq!(figure("bursty", "cores_freed"), 1.78);
    assert_within(
        0.02,
        "the history",
        figure("bursty", "history_seconds"),
        172_800.0,
    );
    assert_eq!(row(&report, "capped")["demand_hidden"], true);
    for (workload, note) in [("erratic", "poor fit"), ("young", "too little history")] {
        let row = row(&report, workload);
        assert!(row["advised_request_cores"].is_null() && row["advised_limit_cores"].is_null());
        assert!(text(row, "/notes").contains(note), "{row}");
    }

    let table = stdout(&mut advise())?;
    println!("{table}");
    assert!(table.contains("bound from quantiles") && table.contains("hpa/by-cpu"));
    let csv = stdout(advise().arg("-o=csv"))?;
    assert!(
        csv.contains("\nshop,deployment,bursty,app,2,1.0,2.0,0.11,"),
        "{csv}"
    );
    assert_fails(
        advise().arg("--rps-query=vector(1)"),
        1,
        "one series for each",
    );
    assert_fails(advise().arg("-n=empty"), 1, "recording rules");

    let for_business = |query: &str| {
        let mut command = kubectl_pipe(
            network,
            &["advise", "--prometheus", prometheus.url(), "--window=2d"],
        );
        command.env("KUBECONFIG", plane.kubeconfig());
        command.args(["--business-query", query, "--business-peak=6000"]);
        command
    };
    let report = json_of(&mut for_business(
        r#"6 * sum(rate(http_requests_total{workload="api"}[5m]))"#,
    ))?;
    let advised = |workload| number(&row(&report, workload)["advised_request_cores"]);
    assert_within(
        0.05,
        "the request for the business's peak",
        advised("api"),
        1.15 * (IDLE + COST * 500.0),
    );
    assert_eq!(advised("bursty"), 0.115);
    assert!(text(row(&report, "erratic"), "/notes").contains("sized for its history"));
    assert!(advised("erratic") > 0.5);
    assert_fails(
        &mut for_business("rate(http_requests_total[5m])"),
        1,
        "one series of amounts",
    );

    let script = stdout(advise().arg("-o=patch"))?;
    println!("{script}");
    let advised_limit = format!("{:.0}m", 1000.0 * figure("api", "advised_limit_cores"));
    patches_keep_their_promises(&plane, &script, &advised_limit)
}

fn patches_keep_their_promises(
    plane: &ControlPlane,
    script: &str,
    advised_limit: &str,
) -> Result<()> {
    let get = |name: &str| plane.get(&["-n=shop", "deployment", name]);
    let all = plane.get(&["-n=shop", "deployments"])?;
    assert!(each(&all["items"]).all(|each| each["metadata"]["generation"] == 1));
    let mut shell = plane.command("sh");
    shell
        .current_dir(plane.dir())
        .env("KUBECONFIG", "/dev/null");
    stdout(shell.arg("-e").stdin(input(script)?))?;

    for name in ["erratic", "effortless", "scaled", "young"] {
        assert_eq!(get(name)?["metadata"]["generation"], 1, "{name}");
    }
    for (name, list, request, limit) in [
        ("api", "containers", "2", advised_limit),
        ("bursty", "containers", "500m", "2904m"),
        ("capped", "containers", "440m", "550m"),
        ("guaranteed", "containers", "4", "4"),
        ("unlimited", "containers", "500m", ""),
        ("sidecar", "initContainers", "500m", "2904m"),
    ] {
        let resources = &get(name)?["spec"]["template"]["spec"][list][0]["resources"];
        let cpu = ["/requests/cpu", "/limits/cpu"].map(|at| text(resources, at));
        assert_eq!(cpu, [request, limit], "{name}");
    }
    retry(PATIENCE, || {
        let pods = plane.get(&["-n=shop", "pods", "-l=app=guaranteed"])?;
        let classes = Vec::from_iter(each(&pods["items"]).map(|pod| text(pod, "/status/qosClass")));
        ensure!(classes == ["Guaranteed"; 3], "{classes:?}");
        Ok(())
    })
}
