//! The chart on a real kubelet and containerd. Booting is slow, so one story covers it all.

use std::sync::Mutex;

use anyhow::{Result, ensure};
use pipe_tests::cluster::{
    API_ADDRESS, BUSYBOX, CgroupDriver, ControlPlane, Node, Prometheus, PrometheusSetup, chart,
    input, stdout,
};
use pipe_tests::{Report, Terminal, binary};
use serde_json::{Value, json};

use crate::plugin::{add_a_silent_node, kubectl_pipe};

/// Side by side on a small machine, the guests are too slow for the agent to pass its probes.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[test]
fn systemd_driver() -> Result<()> {
    story(CgroupDriver::Systemd, &[])
}

mod full {
    use super::*;

    #[test]
    fn cgroupfs_driver() -> Result<()> {
        story(CgroupDriver::Cgroupfs, &[])
    }

    #[test]
    fn without_privilege() -> Result<()> {
        story(CgroupDriver::Systemd, &["privileged=false"])
    }

    /// The spinner uses far more than it requests.
    #[test]
    fn the_controller_resizes_a_cgroup_and_the_plugin_gets_stacks() -> Result<()> {
        let _turn = ONE_AT_A_TIME.lock();
        let plane = ControlPlane::start()?.with_controllers()?;
        plane.create_namespace("shop")?;
        let mut node = Node::boot(&plane, CgroupDriver::Systemd, &[])?;
        let setup = PrometheusSetup {
            scrape_configs: vec![patient(chart::scrape_config(&plane)?)],
            rule_files: chart::files("rules")?,
            ..PrometheusSetup::default()
        };
        let prometheus = Prometheus::start(plane.network(), setup)?;
        let url = prometheus.url().replace("127.0.0.1", API_ADDRESS);
        let controller = "controller.enabled=true,controller.replicas=1,controller.interval=10s";
        let history = "controller.window=1m,controller.extraArgs={--trial=20s}";
        let url = format!("controller.prometheus={url}");
        chart::install(
            &plane,
            &[
                controller,
                history,
                &url,
                "agent.stacks.enabled=true,privileged=false",
            ],
        )?;
        node.wait_for_rollout("pipe", "daemonset/pipe")?;
        plane.apply(&[deployment("shop", "lean", "20m")])?;
        node.wait_for_rollout("shop", "deployment/lean")?;
        let weight = || -> Result<u32> {
            let read = "exec -n=shop deploy/lean -- /busybox cat /sys/fs/cgroup/cpu.weight";
            Ok(plane
                .kubectl(&Vec::from_iter(read.split(' ')))?
                .trim()
                .parse()?)
        };
        let pod = || anyhow::Ok(plane.get(&["-n=shop", "pods"])?["items"][0].take());
        let (light, old) = (node.eventually(weight)?, pod()?);

        plane.kubectl(&["label", "namespace/shop", "pipe/requests=auto"])?;
        node.eventually(|| {
            let log = plane.kubectl(&["logs", "-n=pipe", "deploy/pipe-controller"])?;
            ensure!(weight()? > light, "{log}");
            Ok(())
        })?;
        let container = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].clone();
        assert_eq!(container(&pod()?), container(&old));
        node.eventually(|| the_webhook_raises_a_sibling_of(&old, &plane))?;
        // The emulated node has little to spare.
        plane.kubectl(&[
            "delete",
            "-n=pipe",
            "deploy/pipe-controller",
            "--cascade=foreground",
        ])?;

        let run = kubectl_pipe(
            &plane,
            "profile deploy/lean -n shop --duration 60s --stacks -o json --record run.pipe",
        );
        let report = Report::parse(&run.stdout);
        let lean = report
            .rows()
            .find(|row| row["container"] == "app")
            .expect(&run.stderr);
        assert!(
            lean.threads().any(|it| it["process"] == "busybox"),
            "{lean:?}"
        );
        assert!(lean["wakeup_delay"].is_object(), "{lean:?}");
        // It is stripped, so its file's name is all that there is to find.
        let run = kubectl_pipe(&plane, "report run.pipe -o folded");
        assert!(
            run.stdout.contains(";[busybox]") && !run.stderr.contains("have no names"),
            "{run:?}"
        );
        Ok(())
    }

    fn the_webhook_raises_a_sibling_of(pod: &Value, plane: &ControlPlane) -> Result<()> {
        let (labels, owners) = (
            &pod["metadata"]["labels"],
            &pod["metadata"]["ownerReferences"],
        );
        let sibling = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": "next", "labels": labels, "ownerReferences": owners},
            "spec": spinner(1, json!({"requests": {"cpu": "20m"}})),
        });
        let mut create = plane.command("kubectl");
        create.args([
            "create",
            "-n=shop",
            "--dry-run=server",
            "-o=jsonpath={..cpu}",
            "-f-",
        ]);
        let request = stdout(create.stdin(input(&sibling.to_string())?))?;
        ensure!(request != "20m", "the webhook did not change it");
        Ok(())
    }
}

/// A static pod spins against its limit on one CPU, while on the other, `batch/noisy` crowds out
/// `shop/victim`.
fn story(driver: CgroupDriver, values: &[&str]) -> Result<()> {
    let _turn = ONE_AT_A_TIME.lock();
    // It takes half a minute under emulation, so only `full` has it.
    let tries_debug_line = matches!(driver, CgroupDriver::Cgroupfs);
    let plane = ControlPlane::start()?.with_controllers()?;
    plane.create_namespace("shop")?;
    plane.create_namespace("batch")?;
    let limited = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "limited"},
        "spec": spinner(0, json!({"requests": {"cpu": "200m"}, "limits": {"cpu": "300m"}})),
    });
    let mut node = Node::boot(&plane, driver, &[limited])?;
    chart::install(&plane, values)?;
    let setup = PrometheusSetup {
        scrape_configs: vec![patient(chart::scrape_config(&plane)?)],
        ..PrometheusSetup::default()
    };
    let prometheus = Prometheus::start(plane.network(), setup)?;
    node.wait_for_rollout("pipe", "daemonset/pipe")?;

    plane.apply(&[
        deployment("shop", "victim", "100m"),
        deployment("batch", "noisy", "500m"),
    ])?;
    let limited = r#"namespace="shop", pod="limited-real", container="app", node="real""#;
    let victim = r#"namespace="shop", workload="victim", container="app", node="real""#;
    let noisy = r#"culprit_namespace="batch", culprit_workload="noisy""#;
    let mostly = |metric: &str, whose: &str, part: &str| {
        let (all, part) = (
            format!("{metric}{{{whose}}}"),
            format!("{metric}{{{whose}, {part}}}"),
        );
        format!("(sum({part}) > 3) / sum({all}) > 0.5")
    };
    for query in [
        // Its only neighbors are the node's own services, which emulation can make very busy.
        mostly(
            "pipe_wait_seconds_total",
            &format!(r#"{limited}, cause!="neighbor""#),
            r#"cause="throttled""#,
        ),
        mostly("pipe_wait_seconds_total", victim, r#"cause="neighbor""#),
        mostly("pipe_neighbor_wait_seconds_total", victim, noisy),
        r#"pipe_agent_info{hooks="fentry", cgroup_version="2"}"#.to_owned(),
        format!("pipe_cpu_limit_cores{{{limited}}} == 0.3"),
        format!("pipe_cpu_request_cores{{{limited}}} == 0.2"),
        format!(r#"pipe_container_info{{{victim}, qos="burstable", workload_type="deployment"}}"#),
        // The sandbox, which waited as it started.
        r#"pipe_wait_seconds_total{workload="victim", container=""} > 0"#.to_owned(),
        r#"pipe_wait_seconds_total{cgroup="/system.slice/kubelet.service", pod=""} > 0"#.to_owned(),
    ] {
        node.eventually(|| {
            ensure!(
                !prometheus.query(&query)?.is_empty(),
                "`{query}` gives nothing"
            );
            Ok(())
        })?;
    }

    plane.kubectl(&["delete", "-n=batch", "deploy/noisy", "--cascade=foreground"])?;
    a_look_back_names_the_culprit_of_a_spike_that_is_over(&plane)?;
    if tries_debug_line {
        the_debug_line_works_without_an_agent(&plane)?;
    }

    plane.kubectl(&["delete", "-n=shop", "deploy/victim"])?;
    a_rolling_update_ends_ready(&plane, &mut node)
}

/// The Deployment also has a replica on a node that does not answer.
fn a_look_back_names_the_culprit_of_a_spike_that_is_over(plane: &ControlPlane) -> Result<()> {
    add_a_silent_node(plane, json!({"app": "victim"}))?;
    let look_back = "profile deploy/victim -n shop --since 5m -o json --record spike.pipe";
    let run = kubectl_pipe(plane, look_back);
    assert!(run.status.success(), "{run:?}");
    assert!(run.stderr.contains("node ghost did not answer"), "{run:?}");

    let report = Report::parse(&run.stdout);
    assert!(report.rows().all(|row| row["workload"] == "victim"));
    let victim = report.rows().next().expect("the victim has a row");
    assert_eq!(victim["verdict"], "neighbor", "{victim:?}");
    // Under emulation, the runtime and the agent can hold the CPU for longer than the spike lasted.
    let is_workload = |it: &pipe_tests::Row| it["pod"].is_string() && it["namespace"] != "pipe";
    let culprit = victim.culprits().find(is_workload);
    let culprit = culprit.unwrap_or_else(|| panic!("no pod is blamed: {victim:?}"));
    assert!(culprit.text("pod").starts_with("noisy-"), "{victim:?}");
    assert!(culprit.number("seconds") > 1.0, "{victim:?}");

    let refused = kubectl_pipe(plane, "profile deploy/victim -n shop --stacks");
    assert!(
        refused.stderr.contains("agent.stacks.enabled"),
        "{refused:?}"
    );

    let replayed = kubectl_pipe(plane, "report spike.pipe -o json");
    assert_eq!((replayed.stdout, replayed.stderr), (run.stdout, run.stderr));

    let (plugin, kubeconfig) = (binary("kubectl-pipe"), plane.kubeconfig());
    let top = format!("{plugin:?} --kubeconfig {kubeconfig:?} top deploy/victim -n shop");
    let terminal = plane.network().enter(|| Ok(Terminal::run(&top)))?;
    terminal.screen_when("the victim", |screen| {
        screen.contains("/app") && screen.contains("ghost")
    });
    Ok(())
}

fn the_debug_line_works_without_an_agent(plane: &ControlPlane) -> Result<()> {
    let advice = kubectl_pipe(plane, "profile node/real --agent-namespace shop").stderr;
    let line = advice.lines().find(|line| line.contains("kubectl debug"));
    let line = line.expect(&advice).replace("REGISTRY", "localhost");
    let script = format!("KUBECONFIG={:?} {line}", plane.kubeconfig());
    let terminal = plane.network().enter(|| Ok(Terminal::run(&script)))?;
    terminal.resize(120, 200);
    terminal.screen_with("shop/limited-real/app");
    Ok(())
}

fn a_rolling_update_ends_ready(plane: &ControlPlane, node: &mut Node) -> Result<()> {
    let agent = || {
        plane
            .get(&["-n=pipe", "pods"])
            .map(|mut list| list["items"][0].take())
    };
    let before = agent()?;
    assert_eq!(before["status"]["containerStatuses"][0]["restartCount"], 0);
    plane.kubectl(&["rollout", "restart", "-n=pipe", "daemonset/pipe"])?;
    node.wait_for_rollout("pipe", "daemonset/pipe")?;
    let after = agent()?;
    assert_ne!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(after["status"]["containerStatuses"][0]["ready"], true);
    Ok(())
}

/// An emulated agent may take longer than a second to answer.
fn patient(mut job: Value) -> Value {
    (job["scrape_interval"], job["scrape_timeout"]) = (json!("5s"), json!("5s"));
    job
}

fn deployment(namespace: &str, name: &str, request: &str) -> Value {
    let (labels, spec) = (
        json!({"app": name}),
        spinner(1, json!({"requests": {"cpu": request}})),
    );
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    })
}

fn spinner(cpu: u8, resources: Value) -> Value {
    let spin = [
        "taskset",
        "-c",
        &cpu.to_string(),
        "/busybox",
        "sh",
        "-c",
        "while :; do :; done",
    ];
    json!({
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "app", "image": BUSYBOX, "args": spin, "resources": resources}],
    })
}
