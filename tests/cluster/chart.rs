//! What the chart renders, and what a real API server makes of it.

use anyhow::{Result, ensure};
use pipe_tests::cluster::{ControlPlane, PATIENCE, chart, deploy, retry};
use serde_json::{Value, json};

use crate::dashboards::each;

fn daemon_set(values: &[&str]) -> Result<Value> {
    Ok(chart::objects("DaemonSet", values)?.remove(0)["spec"].take())
}

#[test]
fn the_manifest_is_the_rendered_chart() -> Result<()> {
    // Helm 3 and 4 differ in their blank lines.
    let lines = |text: String| text.replace("\n\n", "\n");
    assert_eq!(
        lines(std::fs::read_to_string(deploy("pipe.yaml"))?),
        lines(chart::render(&["createNamespace=true"])?),
        "render it again, as docs/kubernetes.md says"
    );
    Ok(())
}

#[test]
fn the_agent_runs_everywhere_unthrottled_and_changes_nothing() -> Result<()> {
    let template = &daemon_set(&[])?["template"];
    let (pod, agent) = (&template["spec"], &template["spec"]["containers"][0]);
    let image = concat!("localhost/pipe-agent:", env!("CARGO_PKG_VERSION"));
    assert_eq!(agent["image"], image);
    assert_eq!(pod["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
    assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
    assert_eq!(pod["priorityClassName"], "system-node-critical");
    assert_eq!(agent["resources"]["limits"]["cpu"], Value::Null);
    assert_eq!(agent["securityContext"]["readOnlyRootFilesystem"], true);
    let mounts = agent["volumeMounts"].as_array().expect("no mounts");
    assert!(mounts.iter().all(|mount| mount["readOnly"] == true));
    assert_eq!(
        template["metadata"]["labels"]["sidecar.istio.io/inject"],
        "false"
    );

    let on_delete = daemon_set(&["updateStrategy.type=OnDelete"])?;
    assert_eq!(on_delete["updateStrategy"], json!({"type": "OnDelete"}));
    Ok(())
}

#[test]
fn it_keeps_off_nodes_that_cannot_run_it_whatever_the_affinity() -> Result<()> {
    let plane = ControlPlane::start()?.with_controllers()?;
    let nodes = [
        ("plain", "type", "vm"),
        ("fargate", "eks.amazonaws.com/compute-type", "fargate"),
        ("virtual", "type", "virtual-kubelet"),
        ("windows", "kubernetes.io/os", "windows"),
        ("other", "pool", "other"),
    ];
    plane.apply(&nodes.map(|(name, key, value)| {
        let mut labels = json!({"kubernetes.io/os": "linux", "pool": "web"});
        labels[key] = json!(value);
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}})
    }))?;
    let term = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution\
                .nodeSelectorTerms[0].matchExpressions[0]";
    let in_pool = format!("{term}.key=pool,{term}.operator=In,{term}.values={{web}}");
    for (values, nodes) in [
        (&[][..], 2),
        (&[&*in_pool], 1),
        (&["excludedNodes.type=null"], 3),
    ] {
        chart::install(&plane, values)?;
        retry(PATIENCE / 6, || {
            let agents = plane.get(&["-n=pipe", "daemonset/pipe"])?;
            let status = &agents["status"];
            ensure!(status["observedGeneration"] == 1, "{status}");
            ensure!(
                status["desiredNumberScheduled"] == nodes,
                "{values:?}: {status}"
            );
            Ok(())
        })?;
        plane.helm(&["uninstall", "pipe", "-n=pipe"])?;
    }
    Ok(())
}

#[test]
fn the_clouds_collectors_get_the_same_targets_and_rules() -> Result<()> {
    let own = ["podMonitor.enabled=true,prometheusRule.enabled=true"];
    let spec = |kind, values: &[&str]| anyhow::Ok(chart::objects(kind, values)?[0]["spec"].take());
    let (monitor, azure) = (spec("PodMonitor", &own)?, ["azureMonitor.enabled=true"]);
    let azure = chart::objects("PodMonitor", &azure)?.remove(0);
    assert_eq!(azure["apiVersion"], "azmonitoring.coreos.com/v1");
    for field in ["selector", "podMetricsEndpoints"] {
        assert_eq!(azure["spec"][field], monitor[field]);
    }

    let google = ["googleMonitoring.enabled=true"];
    let monitoring = spec("ClusterPodMonitoring", &google)?;
    assert_eq!(monitoring["selector"], monitor["selector"]);
    assert_eq!(monitoring["targetLabels"], json!({"metadata": ["node"]}));
    assert!(each(&monitoring["endpoints"]).all(|it| it["port"] == "metrics"));
    assert_eq!(
        spec("ClusterRules", &google)?,
        spec("PrometheusRule", &own)?
    );
    Ok(())
}

#[test]
fn a_cgroup_depth_is_passed_on_even_if_it_is_0() -> Result<()> {
    let flag = |values| -> Result<_> {
        let args = daemon_set(values)?["template"]["spec"]["containers"][0]["args"].take();
        let mut args = serde_json::from_value::<Vec<String>>(args)?.into_iter();
        Ok(args.find(|arg| arg.starts_with("--cgroup-depth")))
    };
    assert_eq!(flag(&[])?, None);
    assert_eq!(
        flag(&["agent.cgroupDepth=0"])?.as_deref(),
        Some("--cgroup-depth=0")
    );
    Ok(())
}

#[test]
fn stacks_and_the_controller_are_off_until_they_are_asked_for() -> Result<()> {
    let shipped = chart::render(&[])?;
    assert!(!shipped.contains("--allow-stacks") && !shipped.contains("pipe-controller"));
    assert!(chart::render(&["agent.stacks.enabled=true"])?.contains("--allow-stacks"));

    let dry = ["controller.enabled=true,controller.dryRun=true,controller.rebalance.enabled=true"];
    let roles = [
        chart::objects("ClusterRole", &dry)?,
        chart::objects("Role", &dry)?,
    ]
    .concat();
    let mut verbs = roles
        .iter()
        .flat_map(|it| each(&it["rules"]))
        .flat_map(|it| each(&it["verbs"]));
    assert!(roles.len() == 3 && verbs.all(|it| it == "get" || it == "list" || it == "watch"));
    assert!(!chart::render(&dry)?.contains("Webhook"));
    Ok(())
}

#[test]
fn wrong_values_are_refused_by_name() {
    for (value, named) in [
        ("podMonitor.enable=true", "enable"),
        ("privileged=no", "privileged"),
        ("agent.port=70000", "port"),
        ("agent.stream.history=15", "history"),
        ("agent.cgroupDepth=-1", "cgroupDepth"),
        ("updateStrategy.maxUnavailable=0", "maxUnavailable"),
        ("hostPaths.logs=var/log", "logs"),
    ] {
        let error = chart::render(&[value]).expect_err(value).to_string();
        let (_, complaint) = error.split_once("schema").expect(&error);
        assert!(complaint.contains(named), "{error}");
    }
}

#[test]
fn every_rule_and_dashboard_ships_unchanged() -> Result<()> {
    let values = [
        "prometheusRule.enabled=true",
        "prometheusRule.labels.release=kps",
    ];
    let shipped = chart::objects("PrometheusRule", &values)?.remove(0);
    assert_eq!(shipped["metadata"]["labels"]["release"], "kps");
    let shipped = shipped["spec"]["groups"].as_array().expect("no groups");
    for file in chart::files("rules")? {
        let rules: Value = serde_saphyr::from_str(&std::fs::read_to_string(&file)?)?;
        let groups = rules["groups"].as_array().expect("no groups");
        assert!(
            groups.iter().all(|group| shipped.contains(group)),
            "{file:?}"
        );
    }

    let maps = chart::objects("ConfigMap", &["dashboards.enabled=true"])?;
    for file in chart::files("dashboards")? {
        let key = format!("pipe-{}", file.file_name().expect("no name").display());
        let map = maps
            .iter()
            .find(|map| map["data"][&key].is_string())
            .expect(&key);
        assert_eq!(map["data"][&key], std::fs::read_to_string(&file)?);
        assert_eq!(map["metadata"]["labels"]["grafana_dashboard"], "1");
    }
    Ok(())
}

#[test]
fn an_api_server_takes_the_manifest_and_every_option() -> Result<()> {
    let plane = ControlPlane::start()?;
    let rights = || {
        let agent = "--as=system:serviceaccount:pipe:pipe";
        plane.kubectl(&["auth", "can-i", "--list", "-n=pipe", agent])
    };
    let of_anyone = rights()?;
    let manifest = format!("--filename={}", deploy("pipe.yaml").display());
    plane.kubectl(&["apply", "--warnings-as-errors", &manifest])?;
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut granted: Vec<_> = rights()?.lines().map(words).collect();
    granted.retain(|right| !of_anyone.lines().any(|line| words(line) == *right));
    assert_eq!(granted, ["pods [] [] [list watch]"]);

    let options = chart::render(&[
        "privileged=false,openshift=true,networkPolicy.enabled=true,dashboards.enabled=true",
        "agent.listenAddress=[::],agent.extraArgs={--hooks=kprobe},imagePullSecrets[0].name=mine",
        "controller.enabled=true,controller.rebalance.enabled=true,controller.peaksConfigMap=peaks",
        "controller.business.query=sum(orders),controller.business.peak=12000,agent.stacks.enabled=true",
        "agent.extraEnv[0].name=A,agent.extraEnv[0].value=b,updateStrategy.maxUnavailable=2",
    ])?;
    let file = plane.dir().join("options.yaml");
    std::fs::write(&file, options)?;
    let file = format!("--filename={}", file.display());
    plane
        .kubectl(&["apply", "--warnings-as-errors", &file])
        .map(drop)
}
