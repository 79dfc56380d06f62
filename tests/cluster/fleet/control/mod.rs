//! `kubectl pipe control` on a made-up fleet, with the chart's rights and webhook, and a clock that
//! the test sets.

mod interruptions;
mod new_pods;
mod story;
mod week;
mod world;

use std::io::{PipeWriter, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use pipe_tests::cluster::{PATIENCE, chart, retry};
use pipe_tests::{Background, free_port};
use serde_json::{Value, json};

use self::world::{Behaviour, Replica, World};
use super::kubectl_pipe;
use super::made_up_fleet::{MadeUpFleet, text};

const NAME: &str = "pipe-controller";
/// It needs four hours of history, and a trial takes half an hour.
const SHORT_WINDOW: &str = "--window=8h";
const HALF_AN_HOUR: Duration = Duration::from_mins(30);

/// What the chart installs, but for the Deployment.
struct Installation<'a> {
    fleet: &'a MadeUpFleet,
    kubeconfig: PathBuf,
    webhook_port: u16,
}

struct Controller {
    process: Background,
    clock: PipeWriter,
    status_url: String,
}

impl<'a> Installation<'a> {
    fn new(fleet: &'a MadeUpFleet) -> Result<Self> {
        let values = ["controller.enabled=true,controller.rebalance.enabled=true"];
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&chart::render(&values)?)?;
        objects.retain(|it| it["metadata"]["name"] == NAME && it["kind"] != "Deployment");
        let webhook_port = free_port();
        for object in objects.iter_mut().filter(|it| it["webhooks"].is_array()) {
            object["webhooks"][0]["clientConfig"] =
                json!({"url": format!("https://127.0.0.1:{webhook_port}/")});
        }
        fleet.plane.create_namespace("pipe")?;
        fleet.plane.apply(&objects)?;
        let kubeconfig = fleet.plane.kubeconfig_of("pipe", NAME)?;
        Ok(Self {
            fleet,
            kubeconfig,
            webhook_port,
        })
    }

    fn command(&self, world: &World, arguments: &[&str]) -> Command {
        let mut command = kubectl_pipe(self.fleet.plane.network(), &["control"]);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
            .args(["--prometheus", world.prometheus.url()])
            .args(arguments);
        command
    }

    fn start(&self, world: &World, arguments: &[&str]) -> Result<Controller> {
        let mut command = self.command(world, arguments);
        command.arg(format!("--webhook={NAME}"));
        Controller::start(command.arg(format!("--webhook-listen=127.0.0.1:{}", self.webhook_port)))
    }
}

impl Controller {
    fn start(command: &mut Command) -> Result<Self> {
        let (address, (times, clock)) = (format!("127.0.0.1:{}", free_port()), std::io::pipe()?);
        command.args(["--clock-from-stdin", "--listen", &address]);
        let mut controller = Self {
            process: Background::spawn_reading(command, times),
            clock,
            status_url: format!("http://{address}"),
        };
        retry(PATIENCE, || {
            controller.process.assert_running();
            controller.get("/readyz")
        })?;
        Ok(controller)
    }

    fn get(&self, path: &str) -> Result<String> {
        let request = ureq::get(format!("{}{path}", self.status_url));
        Ok(request
            .config()
            .proxy(None)
            .build()
            .call()?
            .body_mut()
            .read_to_string()?)
    }

    /// Makes a pass that must succeed, and returns what it printed.
    fn pass(&mut self, now: u64) -> Result<String> {
        let (printed, logged) = self.try_pass(now)?;
        ensure!(!logged.contains("the pass failed"), "{printed}{logged}");
        Ok(printed)
    }

    /// Also returns what it logged.
    fn try_pass(&mut self, now: u64) -> Result<(String, String)> {
        let (printed, logged) = (self.process.stdout().len(), self.process.stderr().len());
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(now);
        writeln!(self.clock, "{}", humantime::format_rfc3339(now))?;
        let printed = retry(PATIENCE, || {
            self.process.assert_running();
            let printed = self.process.stdout().split_off(printed);
            ensure!(
                printed.ends_with("pass: ended\n"),
                "{printed}{}",
                self.process.stderr()
            );
            Ok(printed)
        })?;
        Ok((printed, self.process.stderr().split_off(logged)))
    }
}

fn enrol(fleet: &MadeUpFleet, namespace: &str) -> Result<()> {
    fleet.plane.create_namespace(namespace)?;
    let label = json!({"metadata": {"labels": {"pipe/requests": "auto"}}});
    (fleet.api).change("PATCH", &format!("/api/v1/namespaces/{namespace}"), label)
}

/// Each uses what its label says, and hardly waits. But `touchy` does with under two cores.
fn steady(replicas: &[Replica], _: u64) -> Vec<Behaviour> {
    let behaviour = |it: &Replica| Behaviour {
        cores: it.uses,
        waiting: it.uses
            * if it.workload == "touchy" && it.millicores < 2000 {
                0.4
            } else {
                0.01
            },
    };
    replicas.iter().map(behaviour).collect()
}

/// The millicores that a workload's pods request, the least first.
fn requests(fleet: &MadeUpFleet, namespace: &str, workload: &str) -> Result<Vec<i64>> {
    let pods = (fleet.api).list(&format!(
        "/api/v1/namespaces/{namespace}/pods?labelSelector=app={workload}"
    ))?;
    let mut requests = Vec::from_iter(pods.iter().map(world::millicores));
    requests.sort();
    Ok(requests)
}

/// What the API server would make of one more pod of a workload in `shop`.
fn next_pod(fleet: &MadeUpFleet, workload: &str) -> Result<Value> {
    let set = (fleet.api).list(&format!(
        "/apis/apps/v1/namespaces/shop/replicasets?labelSelector=app={workload}"
    ))?;
    let mut pod = set[0]["spec"]["template"].clone();
    pod["metadata"]["generateName"] = json!("next-");
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": true,
        "name": set[0]["metadata"]["name"], "uid": set[0]["metadata"]["uid"],
    }]);
    let (status, answer) = (fleet.api).send(
        "POST",
        "/api/v1/namespaces/shop/pods?dryRun=All",
        &pod.to_string(),
    )?;
    ensure!(status == 201, "{answer}");
    Ok(serde_json::from_str(&answer)?)
}

/// The webhook learns of a change a moment after it is written.
fn expect_next_pod(fleet: &MadeUpFleet, workload: &str, millicores: i64) -> Result<()> {
    retry(PATIENCE / 6, || {
        let given = world::millicores(&next_pod(fleet, workload)?);
        ensure!(
            given == millicores,
            "a new pod of {workload} gets {given}m, not {millicores}m"
        );
        Ok(())
    })
}

fn resize_by_hand(fleet: &MadeUpFleet, workload: &str, cpu: &str) -> Result<()> {
    let pods = (fleet.api).list(&format!(
        "/api/v1/namespaces/shop/pods?labelSelector=app={workload}"
    ))?;
    let patch =
        json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]}});
    let (name, patch) = (text(&pods[0], "/metadata/name"), format!("--patch={patch}"));
    (fleet.plane)
        .kubectl(&[
            "patch",
            "-n=shop",
            "pod",
            name,
            "--subresource=resize",
            &patch,
        ])
        .map(drop)
}

/// Those on a workload in `shop`, as `Reason: message`, sorted.
fn events(fleet: &MadeUpFleet, workload: &str) -> Result<Vec<String>> {
    let which = format!("involvedObject.name={workload},source={NAME}");
    let events = (fleet.api).list(&format!(
        "/api/v1/namespaces/shop/events?fieldSelector={which}"
    ))?;
    let mut events = Vec::from_iter(
        events
            .iter()
            .map(|it| format!("{}: {}", text(it, "/reason"), text(it, "/message"))),
    );
    events.sort();
    Ok(events)
}
