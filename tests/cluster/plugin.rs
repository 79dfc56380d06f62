//! `kubectl pipe profile` where there is nothing to read. `real_node` has the runs that succeed.

use anyhow::Result;
use pipe_tests::cluster::ControlPlane;
use pipe_tests::{Background, Finished, binary};
use serde_json::{Value, json};

pub fn kubectl_pipe(plane: &ControlPlane, arguments: &str) -> Finished {
    let mut command = plane.command(binary("kubectl-pipe"));
    command.current_dir(plane.dir()).args(arguments.split(' '));
    Background::spawn(&mut command).wait()
}

fn pod(namespace: &str, name: &str, node: &str, labels: Value) -> Value {
    let ports = json!([{"name": "stream", "containerPort": 19474}]);
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "spec": {"nodeName": node, "containers": [{"name": "app", "image": "x", "ports": ports}]},
    })
}

/// Puts `shop/ghost`, with these labels, on a node `ghost` whose agent cannot be reached.
pub fn add_a_silent_node(plane: &ControlPlane, labels: Value) -> Result<()> {
    let agent = json!({"app.kubernetes.io/name": "pipe"});
    plane.apply(&[
        pod("shop", "ghost", "ghost", labels),
        pod("default", "agent", "ghost", agent),
    ])?;
    plane.patch_status("default", "pod/agent", json!({"phase": "Running"}))
}

#[test]
fn each_dead_end_says_what_to_do() -> Result<()> {
    let plane = ControlPlane::start()?;
    plane.create_namespace("shop")?;
    let labels = json!({"app": "cart"});
    add_a_silent_node(&plane, labels.clone())?;
    let cart = pod("shop", "cart-0", "bare", labels.clone());
    let workload = |kind| {
        let template = json!({"metadata": {"labels": labels}, "spec": cart["spec"]});
        json!({
            "apiVersion": "apps/v1", "kind": kind,
            "metadata": {"namespace": "shop", "name": "cart"},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        })
    };
    plane.apply(&["Deployment", "StatefulSet", "DaemonSet"].map(workload))?;
    let bare = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "bare"}});
    plane.apply(&[cart, bare])?;
    plane.kubectl(&[
        "create",
        "clusterrole",
        "reader",
        "--verb=get,list",
        "--resource=pods",
    ])?;
    for namespace in ["-n=shop", "-n=default"] {
        let grant = [
            "--clusterrole=reader",
            "--serviceaccount=shop:default",
            namespace,
        ];
        plane.kubectl(&[&["create", "rolebinding", "reader"], &grant[..]].concat())?;
    }
    plane.kubeconfig_of("shop", "default")?;

    let no_agent = [
        "node bare has no Pipe agent",
        "helm install",
        "kubectl debug node/bare ",
    ];
    let in_context = [
        "helm '--kube-context=test' install",
        "kubectl '--context=test' debug",
    ];
    let both = ["node bare has no Pipe agent", "node ghost did not answer"];
    let reader = "--kubeconfig=default.kubeconfig -n shop profile ghost";
    for (arguments, words) in [
        ("profile cart-0 -n shop", &no_agent[..]),
        ("--context=test profile node/bare", &in_context),
        ("profile node/bear", &["has no node bear"]),
        ("-n shop profile deploy/cart", &both),
        ("-n shop profile sts/cart --since 5m", &both),
        ("-n shop profile ds/cart", &both),
        ("-n shop profile -l app=cart", &both),
        ("-n shop profile -l app=none", &["has no pod on any node"]),
        (
            "profile deploy/cart",
            &["deployment default/cart", "not found"],
        ),
        ("--context=other profile cart-0", &["--context"]),
        (reader, &["forbidden", "--agent-namespace"]),
        (
            &format!("{reader} --agent-namespace=default"),
            &["pods/portforward"],
        ),
    ] {
        let run = kubectl_pipe(&plane, arguments);
        assert_eq!((run.status.code(), &*run.stdout), (Some(1), ""), "{run:?}");
        assert!(
            words.iter().all(|word| run.stderr.contains(word)),
            "{arguments}: {run:?}"
        );
    }

    let earlier = plane.dir().join("earlier.pipe");
    std::fs::write(&earlier, "kept")?;
    let run = kubectl_pipe(&plane, "-n shop profile ghost --record earlier.pipe");
    assert!(run.stderr.contains("no node answered"), "{run:?}");
    assert_eq!(std::fs::read_to_string(earlier)?, "kept");
    Ok(())
}
