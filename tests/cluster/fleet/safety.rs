//! Situations in which a patch could do harm. The patches are applied to a real control plane.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use pipe_tests::cluster::{Flavor, PATIENCE, input, retry, stdout};
use serde_json::{Value, json};

use super::advise::row;
use super::history::History;
use super::made_up_fleet::{MadeUpFleet, deployment, text};
use super::{json_of, kubectl_pipe, number};
use crate::dashboards::each;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// The cores that a replica used so many seconds ago.
fn used(workload: &str, replica: u32, ago: u64) -> f64 {
    match workload {
        "grows" | "grows-too" | "crowded" | "whole" => 1.8,
        "huge" => 14.5,
        "jvm" if (5 * HOUR..5 * HOUR + 480).contains(&(ago % DAY)) => 1.5,
        "daily" if ago % DAY / HOUR == 5 => 1.9,
        "risen" if ago < 8 * HOUR => 1.9,
        "risen" => 0.3,
        "uneven" if replica == 0 => 1.8,
        "nan" => f64::NAN,
        "nightly" => 0.5,
        _ => 0.05,
    }
}

pub fn add_history(history: &mut History, workloads: &[Value]) {
    let all_times = history.times.clone();
    let now = all_times[all_times.len() - 1];
    for workload in workloads {
        let [namespace, name, kind] =
            ["/metadata/namespace", "/metadata/name", "/kind"].map(|at| text(workload, at));
        let kind = kind.to_lowercase();
        let (containers, replicas) = match name {
            "order" => (&["web", "app", "mesh"][..], 1),
            "uneven" => (&["app"][..], 3),
            _ => (&["app"][..], 1),
        };
        let runs = if name == "nightly" { 2 } else { 1 };
        for pod in 0..replicas * runs {
            let began = u64::from(pod) * DAY + 7 * HOUR;
            history.times.clone_from(&all_times);
            if name == "nightly" {
                (history.times).retain(|time| (began - 2 * HOUR..began).contains(&(now - time)));
            }
            for container in containers {
                let labels = format!(
                    r#"namespace="{namespace}",workload_type="{kind}",workload="{name}",pod="{name}-{pod}",container="{container}""#
                );
                let cores = |time| used(name, pod, now - time);
                history.counter(&format!("pipe_cpu_usage_seconds_total{{{labels}}}"), cores);
                if name != "unthrottled" {
                    let series = format!("pipe_throttled_wall_seconds_total{{{labels}}}");
                    history.counter(&series, |time| if cores(time) == 1.5 { 0.6 } else { 0.0 });
                }
                for bound in [0.125, 2.0, 16.0, f64::INFINITY] {
                    let le = bound.to_string().replace("inf", "+Inf");
                    let series = format!(r#"pipe_cpu_burst_cores_bucket{{{labels},le="{le}"}}"#);
                    history.counter(&series, |time| 10.0 * f64::from(cores(time) <= bound));
                }
            }
        }
    }
    history.times = all_times;
}

fn container(name: &str, request: &str) -> Value {
    json!({"name": name, "image": "x", "resources": {"requests": {"cpu": request}}})
}

/// `spec` has more fields for its pods.
fn workload(namespace: &str, name: &str, replicas: u32, request: f64, spec: Value) -> Value {
    let mut workload = deployment(namespace, name, replicas, request, 0.0);
    let own = &mut workload["spec"]["template"]["spec"];
    let pool = ["huge", "crowded"].into_iter().find(|&it| it == name);
    own["nodeSelector"] = json!({"pool": pool.unwrap_or("shop")});
    for (field, value) in spec.as_object().into_iter().flatten() {
        own[field] = value.clone();
    }
    workload
}

fn workloads() -> Vec<Value> {
    let plain = |name, replicas, request| workload("shop", name, replicas, request, json!({}));
    let with =
        |resources| json!({"containers": [{"name": "app", "image": "x", "resources": resources}]});
    let guaranteed = |cpu| with(json!({"limits": {"cpu": cpu, "memory": "1Gi"}}));
    let limited = with(json!({"requests": {"cpu": "500m"}, "limits": {"cpu": "2"}}));
    let recreated = |mut workload: Value| {
        workload["spec"]["strategy"] = json!({"type": "Recreate"});
        workload
    };
    let mut mesh = container("mesh", "1");
    mesh["restartPolicy"] = json!("Always");
    let order = json!({
        "initContainers": [container("setup", "10m"), mesh],
        "containers": [container("web", "1"), container("proxy", "1"), container("app", "1")],
    });
    let init = json!({"initContainers": [container("setup", "2")]});
    let pod_level = json!({"resources": {"requests": {"cpu": "2"}}});
    // YAML would read this name as a boolean, were it not quoted.
    let mut stateful = plain("no", 1, 2.0);
    stateful["kind"] = json!("StatefulSet");
    vec![
        workload("shop", "order", 1, 0.0, order),
        recreated(workload("ratio", "ratio", 1, 0.0, limited)),
        workload("minimum", "minimum", 2, 0.5, json!({})),
        workload("quota", "grows", 2, 1.0, json!({})),
        workload("quota", "grows-too", 2, 1.0, json!({})),
        recreated(plain("huge", 1, 10.0)),
        recreated(plain("crowded", 10, 1.0)),
        workload("shop", "jvm", 1, 0.0, guaranteed("1500m")),
        workload("shop", "whole", 1, 0.0, guaranteed("4")),
        plain("daily", 1, 2.0),
        plain("risen", 1, 2.0),
        plain("uneven", 3, 2.0),
        workload("shop", "init", 1, 2.0, init),
        workload("shop", "pod-level", 1, 1.0, pod_level),
        plain("resizing", 1, 1.0),
        plain("nan", 1, 1.0),
        plain("unthrottled", 1, 1.0),
        stateful,
    ]
}

fn cron_job() -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [container("app", "2")]});
    json!({
        "apiVersion": "batch/v1", "kind": "CronJob",
        "metadata": {"namespace": "shop", "name": "nightly"},
        "spec": {"schedule": "0 3 * * *", "suspend": true,
                 "jobTemplate": {"spec": {"template": {"spec": pod}}}},
    })
}

pub fn populate(fleet: &MadeUpFleet) -> Result<Vec<Value>> {
    let plane = &fleet.plane;
    for namespace in ["shop", "ratio", "minimum", "quota"] {
        plane.create_namespace(namespace)?;
    }
    fleet.add_nodes("shop", &["n1", "n2", "n3", "n4"])?;
    fleet.add_nodes("huge", &["huge"])?;
    fleet.add_nodes("crowded", &["crowded"])?;
    let rule = |kind, namespace, spec| {
        json!({"apiVersion": "v1", "kind": kind, "spec": spec,
               "metadata": {"namespace": namespace, "name": "rule"}})
    };
    let range = |namespace, bound: &str, cpu| {
        let limits = json!({"limits": [{"type": "Container", bound: {"cpu": cpu}}]});
        rule("LimitRange", namespace, limits)
    };
    let mut daemon = deployment("shop", "daemon", 1, 0.3, 0.0);
    daemon["kind"] = json!("DaemonSet");
    daemon["spec"].as_object_mut().unwrap().remove("replicas");
    daemon["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": "huge"});
    plane.apply(&[
        range("ratio", "maxLimitRequestRatio", "4"),
        range("minimum", "min", "400m"),
        rule(
            "ResourceQuota",
            "quota",
            json!({"hard": {"requests.cpu": "6"}}),
        ),
        daemon,
        cron_job(),
    ])?;
    let mut all = workloads();
    fleet.run(&all)?;
    let pods = plane.get(&["-n=shop", "pods", "-l=app=resizing"])?;
    let conditions = ["Ready", "PodResizePending"].map(|it| json!({"type": it, "status": "True"}));
    let pod = format!("pod/{}", text(&pods, "/items/0/metadata/name"));
    plane.patch_status("shop", &pod, json!({"conditions": conditions}))?;
    all.push(cron_job());
    Ok(all)
}

/// The pod spec of every workload, by name.
fn templates(objects: &Value) -> Value {
    let spec = |object: &Value| {
        let job = object.pointer("/spec/jobTemplate").unwrap_or(object);
        let name = text(object, "/metadata/name").to_owned();
        (name, job["spec"]["template"]["spec"].clone())
    };
    each(objects).map(spec).collect()
}

fn without_cpu(value: &Value) -> Value {
    match value {
        Value::Array(list) => list.iter().map(without_cpu).collect(),
        Value::Object(fields) => (fields.iter().filter(|(name, _)| *name != "cpu"))
            .map(|(name, value)| (name.clone(), without_cpu(value)))
            .filter(|(_, value)| *value != json!({}))
            .collect(),
        other => other.clone(),
    }
}

#[test]
fn patches_starve_nothing_and_their_pods_run() -> Result<()> {
    MadeUpFleet::with(|fleet| {
        let (plane, network) = (&fleet.plane, fleet.plane.network());
        let workloads = populate(fleet)?;
        let mut history = History::of(Duration::from_hours(48), 120);
        add_history(&mut history, &workloads);
        let prometheus =
            (history.with_workload_rules(network, Flavor::default())?).serve(network)?;
        let advise = |flags: &[&str]| {
            let mut command = kubectl_pipe(network, &["advise", "--prometheus", prometheus.url()]);
            command.env("KUBECONFIG", plane.kubeconfig());
            command.arg("--window=2d").args(flags);
            command
        };
        println!("{}", stdout(&mut advise(&[]))?);
        each_has_its_right_answer(&json_of(&mut advise(&[]))?);

        // Someone who sees only one namespace cannot know of room for more.
        plane.kubectl(&[
            "-n=quota",
            "create",
            "rolebinding",
            "v",
            "--clusterrole=view",
            "--user=dev",
        ])?;
        let narrow = json_of(&mut advise(&["-n=quota", "--as=dev"]))?;
        assert!(text(row(&narrow, "grows"), "/notes").contains("you may not list nodes"));
        assert!(each(&narrow["containers"]).all(|it| it["patch_request_cores"].is_null()));

        let live = || plane.get(&["-A", "deployments,statefulsets,cronjobs"]);
        let before = live()?;
        let (script, yaml) = (advise(&["-o=patch"]), advise(&["-o=yaml"]));
        let [script, yaml] = [script, yaml].map(|mut command| stdout(&mut command));
        let from_git = kustomize(fleet, &before, &yaml?)?;
        stdout(plane.command("sh").arg("-e").stdin(input(&script?)?))?;
        let [before, after] = [before, live()?].map(|list| templates(&list["items"]));
        assert_ne!(before, after);
        assert_eq!(without_cpu(&before), without_cpu(&after));
        assert_eq!(templates(&from_git), after);

        retry(PATIENCE / 3, || {
            for it in each(&live()?["items"]).filter(|it| it["kind"] != "CronJob") {
                let (status, replicas) = (&it["status"], &it["spec"]["replicas"]);
                let counts = ["replicas", "updatedReplicas", "availableReplicas"];
                ensure!(status["observedGeneration"] == it["metadata"]["generation"]);
                ensure!(
                    counts.iter().all(|count| status[count] == *replicas),
                    "{it}"
                );
            }
            Ok(())
        })?;
        let again = stdout(&mut advise(&["-o=patch"]))?;
        assert!(again.lines().all(|line| line.starts_with('#')), "{again}");
        Ok(())
    })
}

fn each_has_its_right_answer(report: &Value) {
    for (workload, request, note) in [
        ("order", Some(0.5), ""),
        ("ratio", None, "the LimitRange rule"),
        ("minimum", Some(0.4), "the LimitRange rule"),
        // At the end of its rollout, both new pods and an old one count.
        ("grows", Some(1.5), "the ResourceQuota rule"),
        ("grows-too", None, "the ResourceQuota rule"),
        ("huge", Some(15.7), "none of its nodes can hold"),
        ("crowded", Some(1.6), "no node could take"),
        ("jvm", None, "its limit stays"),
        ("whole", Some(3.0), ""),
        ("daily", None, ""),
        ("risen", None, ""),
        ("uneven", None, ""),
        ("init", Some(1.0), "init container"),
        ("pod-level", None, "spec.resources"),
        ("resizing", None, "being resized"),
        ("nan", None, "no advice"),
        ("unthrottled", None, "no usable figure of its throttling"),
        ("nightly", Some(0.575), ""),
        ("no", Some(1.0), ""),
    ] {
        let mut rows = each(&report["containers"]).filter(|it| it["container"] == "app");
        let row = rows.find(|it| it["workload"] == workload).expect(workload);
        assert_eq!(row["patch_request_cores"].as_f64(), request, "{row}");
        assert!(text(row, "/notes").contains(note), "{row}");
    }
    let figure = |workload, field: &str| number(&row(report, workload)[field]);
    for workload in ["daily", "risen", "uneven"] {
        assert!(
            figure(workload, "advised_request_cores") >= 2.0,
            "{workload}"
        );
    }
    assert_eq!(figure("jvm", "advised_limit_cores"), 1.5);
    assert_eq!(figure("huge", "advised_request_cores"), 15.7);
    assert_eq!(figure("init", "cores_freed"), 0.0);
    assert_eq!(figure("pod-level", "cores_freed"), 0.0);
    assert!(row(report, "unthrottled")["throttled_ratio"].is_null());
}

/// The objects with the patches, as the API server would store them.
fn kustomize(fleet: &MadeUpFleet, objects: &Value, patches: &str) -> Result<Value> {
    let (plane, dir) = (&fleet.plane, tempfile::tempdir()?);
    let kustomization = json!({"resources": ["all.yaml"], "patches": [{"path": "cpu.yaml"}]});
    fs::write(dir.path().join("all.yaml"), objects.to_string())?;
    fs::write(dir.path().join("cpu.yaml"), patches)?;
    fs::write(
        dir.path().join("kustomization.yaml"),
        kustomization.to_string(),
    )?;
    let built = stdout(plane.command("kubectl").arg("kustomize").arg(dir.path()))?;
    let mut replace = plane.command("kubectl");
    replace.args(["replace", "--dry-run=server", "-o=json", "-f-"]);
    let stored = stdout(replace.stdin(input(&built)?))?;
    let stored = serde_json::Deserializer::from_str(&stored).into_iter::<Value>();
    Ok(stored.collect::<Result<_, _>>()?)
}
