//! What `--apply` does when things go right, and when they go wrong.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use anyhow::{Context, Result, ensure};
use pipe_tests::cluster::{PATIENCE, Prometheus, retry, stdout};
use pipe_tests::{Background, Finished, Signal, Stub, wait_until};
use serde_json::{Value, json};

use super::assert_fails;
use super::made_up_fleet::{Api, MadeUpFleet, deployment, text};
use crate::dashboards::each;

const TAINT: &str = "pipe/rebalance";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/pipe-rebalance";

/// A pool and a namespace of its own: four pods on a hot node, two of which should move. The cool
/// node has more requested, so the scheduler would put them back if it were not steered.
struct Scene<'a> {
    fleet: &'a MadeUpFleet,
    name: &'static str,
    hot: String,
    cool: String,
    prometheus: Prometheus,
}

impl<'a> Scene<'a> {
    fn new(fleet: &'a MadeUpFleet, name: &'static str, kind: &str) -> Result<Self> {
        let (hot, cool) = (format!("{name}-hot"), format!("{name}-cool"));
        fleet.plane.create_namespace(name)?;
        let mut web = deployment(name, "web", 4, 0.1, 2.0);
        web["kind"] = json!(kind);
        for (node, mut workload) in [(&hot, web), (&cool, deployment(name, "idle", 1, 14.0, 0.0))] {
            fleet.add_nodes(name, &[node])?;
            workload["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": name});
            fleet.run(&[workload])?;
        }
        let scene = Self {
            prometheus: fleet.prometheus(|_| 6.0)?,
            fleet,
            name,
            hot,
            cool,
        };
        assert_eq!(each(&scene.plan()?["moves"]).count(), 2);
        Ok(scene)
    }

    fn plan(&self) -> Result<Value> {
        let pool = format!("--node-selector=pool={}", self.name);
        self.fleet.plan(&self.prometheus, &[&pool])
    }

    fn apply(&self) -> Command {
        self.fleet.rebalance(&["--apply=plan.json"])
    }

    /// Applies the plan through a proxy that calls `meddle` just before it passes on an eviction.
    /// Also tells how many it saw.
    fn apply_meddling(
        &self,
        meddle: impl Fn(&Api) -> Result<()> + Send + Sync + 'static,
    ) -> Result<(Finished, u32)> {
        let (api, evictions) = (self.fleet.api.clone(), Arc::new(AtomicU32::new(0)));
        let seen = evictions.clone();
        let proxy = Stub::start(move |request| {
            if request.target.contains("/eviction") && seen.fetch_add(1, SeqCst) == 0 {
                meddle(&api).unwrap();
            }
            (api.send(&request.method, &request.target, &request.body)).unwrap()
        });
        std::fs::write(self.fleet.plane.dir().join("proxy"), proxy.kubeconfig())?;
        let finished = Background::spawn(self.apply().arg("--kubeconfig=proxy")).wait();
        Ok((finished, evictions.load(SeqCst)))
    }

    fn events(&self) -> Result<Vec<Value>> {
        let events = format!("/api/v1/namespaces/{}/events", self.name);
        (self.fleet.api).list(&format!("{events}?fieldSelector=reason=Rebalanced"))
    }

    /// Starts a run, and waits until it waits for its first replacement.
    fn stalled_run(&self) -> Result<Background> {
        self.fleet.are_kubelets_stalled.store(true, SeqCst);
        let (evicted, mut run) = (self.events()?.len(), Background::spawn(&mut self.apply()));
        wait_until("an eviction", || {
            run.assert_running();
            self.events().unwrap().len() > evicted
        });
        assert_eq!(self.fleet.tainted(TAINT)?, [self.hot.as_str()]);
        Ok(run)
    }

    fn assert_workload_rests(&self) -> Result<()> {
        let notes = self.fleet.api.get(LEASE)?["metadata"]["annotations"].to_string();
        ensure!(notes.contains(&format!("{}/", self.name)), "{notes}");
        Ok(())
    }

    fn assert_resting(&self) -> Result<()> {
        retry(PATIENCE / 6, || {
            let plan = self.plan()?;
            ensure!(plan["staying"]["an earlier move went wrong"] == 4, "{plan}");
            ensure!(plan["moves"] == json!([]));
            Ok(())
        })
    }
}

#[test]
fn each_way_that_a_run_can_go() -> Result<()> {
    type Case = fn(&MadeUpFleet) -> Result<()>;
    let cases: [(&str, Case); 9] = [
        ("one at a time", a_statefulset_moves_one_pod_at_a_time),
        ("stale", a_stale_plan_is_refused_whole),
        ("429", a_refused_eviction_is_not_tried_again),
        ("came back", a_replacement_that_comes_back_causes_no_loop),
        ("pending", a_pending_replacement_stops_its_workload),
        ("late", a_replacement_that_is_late_stops_its_workload),
        ("cordon", a_node_that_is_cordoned_meanwhile_keeps_its_pods),
        ("hang-up", a_hang_up_removes_only_its_own_taints),
        ("crash", undo_and_the_next_run_tidy_up_after_a_crash),
    ];
    MadeUpFleet::with(|fleet| {
        cases.into_iter().try_for_each(|(name, case)| {
            println!("case: {name}");
            case(fleet).context(name)?;
            fleet.are_kubelets_stalled.store(false, SeqCst);
            assert_eq!(fleet.tainted(TAINT)?, [""; 0]);
            Ok(())
        })
    })
}

fn a_statefulset_moves_one_pod_at_a_time(fleet: &MadeUpFleet) -> Result<()> {
    let scene = Scene::new(fleet, "ordered", "StatefulSet")?;
    let run = scene.stalled_run()?;
    // Being refused takes a renewal of the Lease, so the first run has had time to go on.
    assert_fails(&mut fleet.rebalance(&["--undo"]), 1, "holds the Lease");
    assert_fails(&mut scene.apply(), 1, "holds the Lease");
    assert_eq!((scene.events()?.len(), fleet.tainted(TAINT)?.len()), (1, 1));

    fleet.are_kubelets_stalled.store(false, SeqCst);
    let finished = run.wait();
    assert!(finished.status.success(), "{finished:?}");
    assert!(finished.stdout.contains("Moved 2 of 2"), "{finished:?}");
    assert_eq!(fleet.placement()?[&scene.hot].len(), 2);
    let reason =
        "Evicted to relieve node ordered-hot, whose CPU was 88% busy. The pod used 2 cores";
    assert!(
        scene
            .events()?
            .iter()
            .any(|event| text(event, "/message").starts_with(reason))
    );
    assert_fails(&mut scene.apply(), 1, "stale");
    Ok(())
}

fn a_stale_plan_is_refused_whole(fleet: &MadeUpFleet) -> Result<()> {
    let scene = Scene::new(fleet, "stale", "Deployment")?;
    let (plan, file) = (scene.plan()?, fleet.plane.dir().join("plan.json"));
    for (field, value, message) in [
        (
            "/created_at",
            json!("2020-01-01T00:00:00Z"),
            "not within the last 15m",
        ),
        ("/nodes/0/uid", json!("other"), "another cluster"),
        ("/moves/1/pod_uid", json!("other"), "no longer on its node"),
        ("/schema", json!(2), "another version"),
        ("/moves", json!("all"), "cannot use plan.json as a plan"),
    ] {
        let mut changed = plan.clone();
        *changed.pointer_mut(field).context(field)? = value;
        std::fs::write(&file, changed.to_string())?;
        assert_fails(&mut scene.apply(), 1, message);
    }
    std::fs::write(&file, plan.to_string())?;
    let second = text(&plan, "/moves/1/pod");
    (fleet.plane).kubectl(&[
        "annotate",
        "-n=stale",
        "pod",
        second,
        "karpenter.sh/do-not-disrupt=true",
    ])?;
    assert_fails(&mut scene.apply(), 1, "must now stay: opted out");
    assert_eq!(
        (scene.events()?.len(), fleet.placement()?[&scene.hot].len()),
        (0, 4)
    );
    Ok(())
}

fn a_refused_eviction_is_not_tried_again(fleet: &MadeUpFleet) -> Result<()> {
    let scene = Scene::new(fleet, "refused", "Deployment")?;
    let (finished, evictions) = scene.apply_meddling(|api| {
        let budgets = "/apis/policy/v1/namespaces/refused/poddisruptionbudgets";
        let spec = json!({"maxUnavailable": 0, "selector": {}});
        api.change(
            "POST",
            budgets,
            json!({"metadata": {"name": "all"}, "spec": spec}),
        )
    })?;
    assert!(
        finished.stdout.contains("disruption budget"),
        "{finished:?}"
    );
    assert!(finished.stdout.contains("Moved 0 of 2"), "{finished:?}");
    assert_eq!((evictions, scene.events()?.len()), (1, 0));
    Ok(())
}

fn a_replacement_that_comes_back_causes_no_loop(fleet: &MadeUpFleet) -> Result<()> {
    let scene = Scene::new(fleet, "back", "Deployment")?;
    let (finished, evictions) = scene.apply_meddling(|api| {
        api.set_node("back-cool", json!({"unschedulable": true}))?;
        cordoned(api, "back-cool")
    })?;
    assert!(finished.stdout.contains("came back"), "{finished:?}");
    assert_eq!(evictions, 1);
    (fleet.api).set_node(&scene.cool, json!({"unschedulable": false, "taints": null}))?;
    scene.assert_resting()
}

fn a_pending_replacement_stops_its_workload(fleet: &MadeUpFleet) -> Result<()> {
    let scene = Scene::new(fleet, "pending", "Deployment")?;
    let (finished, evictions) = scene.apply_meddling(|api| {
        ["pending-cool", "pending-hot"].iter().try_for_each(|node| {
            api.set_node(node, json!({"unschedulable": true}))?;
            cordoned(api, node)
        })
    })?;
    assert!(finished.stdout.contains("is pending"), "{finished:?}");
    assert_eq!((evictions, finished.status.code()), (1, Some(1)));
    for node in [&scene.cool, &scene.hot] {
        (fleet.api).set_node(node, json!({"unschedulable": false, "taints": null}))?;
    }
    scene.assert_workload_rests()
}

fn a_replacement_that_is_late_stops_its_workload(fleet: &MadeUpFleet) -> Result<()> {
    let scene = Scene::new(fleet, "late", "Deployment")?;
    fleet.are_kubelets_stalled.store(true, SeqCst);
    assert_fails(scene.apply().arg("--timeout=2s"), 1, "did not become ready");
    assert_eq!(scene.events()?.len(), 1);
    scene.assert_workload_rests()
}

fn a_node_that_is_cordoned_meanwhile_keeps_its_pods(fleet: &MadeUpFleet) -> Result<()> {
    let scene = Scene::new(fleet, "cordon", "Deployment")?;
    let cordon = |api: &Api| api.set_node("cordon-hot", json!({"unschedulable": true}));
    let (finished, evictions) = scene.apply_meddling(cordon)?;
    assert!(finished.stdout.contains("out of service"), "{finished:?}");
    assert_eq!(evictions, 1);
    Ok(())
}

/// Once the controller manager has seen the cordon, the scheduler has been told too.
fn cordoned(api: &Api, node: &str) -> Result<()> {
    retry(PATIENCE, || {
        let taints = api.get(&format!("/api/v1/nodes/{node}"))?["spec"]["taints"].to_string();
        ensure!(taints.contains("unschedulable"));
        Ok(())
    })
}

fn a_hang_up_removes_only_its_own_taints(fleet: &MadeUpFleet) -> Result<()> {
    let scene = Scene::new(fleet, "interrupt", "Deployment")?;
    let run = scene.stalled_run()?;
    (fleet.plane).kubectl(&["taint", "node", &scene.hot, "theirs:PreferNoSchedule"])?;
    run.signal(Signal::HUP);
    let finished = run.wait();
    assert!(finished.stderr.contains("interrupted"), "{finished:?}");
    assert_eq!(fleet.tainted("theirs")?, [scene.hot.as_str()]);
    assert_eq!(fleet.api.get(LEASE)?["spec"], json!({}));
    Ok(())
}

fn undo_and_the_next_run_tidy_up_after_a_crash(fleet: &MadeUpFleet) -> Result<()> {
    let scene = Scene::new(fleet, "crash", "Deployment")?;
    drop(scene.stalled_run()?);
    // The next run waits for the rest of the term, which need not be half a minute here.
    (fleet.api).change("PATCH", LEASE, json!({"spec": {"leaseDurationSeconds": 2}}))?;
    assert_eq!(fleet.tainted(TAINT)?.len(), 1);
    assert_fails(&mut scene.apply(), 1, "stale");
    assert_eq!(fleet.tainted(TAINT)?.len(), 0);

    let taint = format!("{TAINT}:PreferNoSchedule");
    (fleet.plane).kubectl(&["taint", "node", &scene.hot, &scene.cool, &taint])?;
    let printed = stdout(&mut fleet.rebalance(&["--undo"]))?;
    assert_eq!(printed, "Removed the taint from 2 nodes.\n");
    Ok(())
}
