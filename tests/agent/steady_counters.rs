//! No counter falls or jumps while its series exists. [`Ledger`] checks that at every scrape.

use std::time::Duration;

use pipe_tests::{Cgroup, Kubelet, Ledger, Load, Scrape, Server, assert_within};

const TURN: Duration = Duration::from_millis(500);

#[test]
fn through_culprits_changing_rank() {
    const CULPRITS: &str = "pipe_neighbor_wait_seconds_total";
    let scratch = Cgroup::scratch();
    let victim = scratch.child("victim");
    let (path, hog) = (victim.path(), Load::spin(1).on_cpus(&[0]));
    let labels = [("cgroup", path.as_str())];
    let neighbors: Vec<_> = (0..10)
        .map(|n| scratch.child(format!("neighbor-{n}")))
        .collect();
    let hogs: Vec<_> = neighbors
        .iter()
        .map(|cgroup| hog.parked_in(cgroup))
        .collect();
    let server = Server::start(&[]);
    let mut ledger = Ledger::default();
    let load = hog.started_in(&victim);

    // Many small culprits take the places, and then the last one outgrows them all.
    for few in hogs[..9].chunks(3) {
        Load::run_all_for(few, TURN * 2);
        ledger.enter(&server.scrape());
    }
    hogs[9].start();
    let latecomer = [labels[0], ("culprit_cgroup", &neighbors[9].path())];
    server.scrape_when("the latecomer to be named", |scrape| {
        ledger.enter(scrape);
        scrape.sum(CULPRITS, &latecomer) > 0.0
    });
    Load::park_all([&load, &hogs[9]]);

    let scrape = server.fresh_scrape();
    ledger.enter(&scrape);
    assert!(scrape.select(CULPRITS, &labels).len() < neighbors.len());
    let blamed = ledger.total(CULPRITS, |labels| labels.get("cgroup") == Some(&path));
    let waited = scrape.sum(
        "pipe_wait_seconds_total",
        &[labels[0], ("cause", "neighbor")],
    );
    assert_within(0.01, "blame", blamed, waited);
}

#[test]
fn through_container_restarts() {
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let pod = kubelet.pod("cart-0");
    let server = Server::start(&[&kubelet.log_root()]);
    let mut ledger = Ledger::default();

    let run = |_| {
        let container = pod.container();
        let load = Load::spin(3).on_cpus(&[0]).parked_in(&container.cgroup);
        load.run_for(TURN);
        ledger.enter(&server.fresh_scrape());
        load.end()
    };
    let kernel = (0..3).map(run).sum();

    let scrape = server.fresh_scrape();
    ledger.enter(&scrape);
    scrape
        .schedstat(&pod.labels())
        .assert_agrees("three runs", kernel);
}

#[test]
fn through_names_that_arrive_late() {
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let pods = ["in-time", "too-late"].map(|name| kubelet.pod(name));
    let containers = pods.each_ref().map(|pod| pod.unnamed_container());
    let plan = Load::spin(2).on_cpus(&[0]);
    let loads = containers.each_ref().map(|c| plan.parked_in(&c.cgroup));
    let paths = containers
        .each_ref()
        .map(|container| container.cgroup.path());
    let server = Server::start(&[&kubelet.log_root()]);
    let mut ledger = Ledger::default();
    let mut watch_for = |what, labels: &[(&str, &str)]| {
        server.scrape_when(what, |scrape: &Scrape| {
            ledger.enter(scrape);
            scrape.schedstat(labels).count > 0
        });
    };

    Load::run_all_for(&loads, TURN * 4);
    containers[0].publish_name();
    watch_for("the first name", &pods[0].labels());
    watch_for(
        "the second to be shown by its path",
        &[("cgroup", &paths[1])],
    );
    containers[1].publish_name();
    loads.iter().for_each(Load::start);
    watch_for("the second name", &pods[1].labels());
    Load::park_all(&loads);

    let scrape = server.fresh_scrape();
    ledger.enter(&scrape);
    let by_path = |n: usize| scrape.schedstat(&[("cgroup", &paths[n])]);
    let by_name = |n: usize| scrape.schedstat(&pods[n].labels());
    by_name(0).assert_agrees("in time", loads[0].schedstat());
    (by_path(1) + by_name(1)).assert_agrees("too late", loads[1].schedstat());
}

#[test]
fn a_sandbox_that_ends_young_counts_under_its_pod_in_a_few_series() {
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let server = Server::start(&[&kubelet.log_root()]);
    let pod = kubelet.pod("job-0");
    let sandbox = pod.unnamed_container();
    let _app = pod.container();
    let pause = Load::sleeper(Duration::from_secs(3600)).started_in(&sandbox.cgroup);
    server.fresh_scrape();
    drop((pause, sandbox));

    let cpu = "pipe_cpu_usage_seconds_total";
    let of_pod = [("pod", "job-0")];
    let scrape = server.scrape_when("its series", |it| it.value(cpu, &of_pod).is_some());
    let series = scrape.series.iter().filter(|it| it.label("pod") == "job-0");
    assert!(series.count() < 20);
}
