//! Totals stay right when the node or the agent is under strain. The long cases are in `slow`.

use std::time::Duration;

use pipe_tests::{
    Cgroup, Kubelet, Load, Profile, Server, Signal, assert_within, fork_storm, wait_until,
};

const MILLISECOND: Duration = Duration::from_millis(1);
const RUN: Duration = Duration::from_secs(2);

#[test]
fn past_max_cgroups_pods_keep_their_place_and_the_rest_sum_into_other() {
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let server = Server::start(&["--max-cgroups=8", &kubelet.log_root()]);
    let plan = Load::duty_cycle(MILLISECOND, MILLISECOND * 20);
    let service = |n| plan.parked_in(&scratch.child(format!("service-{n}")));
    let services: Vec<_> = (0..12).map(service).collect();
    Load::run_all_for(&services, RUN / 4);
    server.scrape_when("the table to overflow", |scrape| {
        scrape.sum(
            "pipe_lost_events_total",
            &[("reason", "detail_cgroup_limit")],
        ) > 0.0
    });

    let pods: Vec<_> = (0..4).map(|n| kubelet.pod(&format!("late-{n}"))).collect();
    let containers: Vec<_> = pods.iter().map(|pod| pod.container()).collect();
    let in_pods: Vec<_> = containers
        .iter()
        .map(|c| Load::spin(2).parked_in(&c.cgroup))
        .collect();
    let all = services.iter().chain(&in_pods);
    all.clone().for_each(Load::start);
    server.scrape_when("every pod to get a place", |scrape| {
        pods.iter()
            .all(|pod| scrape.schedstat(&pod.labels()).count > 0)
    });
    Load::park_all(all.clone());

    let before = server.fresh_scrape();
    let kernel_before: Vec<_> = all.clone().map(Load::schedstat).collect();
    Load::run_all_for(all.clone(), RUN);
    let after = server.fresh_scrape();
    let kernel: Vec<_> = all
        .zip(kernel_before)
        .map(|(load, from)| load.schedstat() - from)
        .collect();
    let counted = |labels: &[(&str, &str)]| after.schedstat(labels) - before.schedstat(labels);

    for (pod, &kernel) in pods.iter().zip(&kernel[services.len()..]) {
        counted(&pod.labels()).assert_agrees(&pod.name, kernel);
    }
    let mut in_other = Duration::ZERO;
    let mut told_apart = pods.len();
    for (n, &kernel) in kernel[..services.len()].iter().enumerate() {
        let path = format!("{}/service-{n}", scratch.path());
        let labels = [("cgroup", path.as_str())];
        if after.schedstat(&labels).count > before.schedstat(&labels).count {
            told_apart += 1;
            in_other += kernel.wait.saturating_sub(counted(&labels).wait);
        } else {
            in_other += kernel.wait;
        }
    }
    assert!(told_apart <= 8, "{told_apart} cgroups have a series");
    // The machine's own cgroups are in there too, so only the node's total bounds it from above.
    let other = counted(&[("cgroup", "other")]).wait;
    assert!(other >= in_other.mul_f64(0.99), "{other:?} of {in_other:?}");
    let node = |scrape: &pipe_tests::Scrape| scrape.sum("pipe_node_wait_seconds_total", &[]);
    let on_node = Duration::from_secs_f64(node(&after) - node(&before));
    let in_pods: Duration = pods.iter().map(|pod| counted(&pod.labels()).wait).sum();
    assert!(other + in_pods <= on_node.mul_f64(1.001));
}

#[test]
fn a_fork_storm_is_counted_and_leaves_a_bystander_exact() {
    const FORKS: usize = 10_000;
    let scratch = Cgroup::scratch();
    let (storm, bystander) = (scratch.child("storm"), scratch.child("bystander"));
    let load = Load::spin(2).parked_in(&bystander);
    let server = Server::start(&[]);

    load.start();
    fork_storm(&storm, FORKS);
    load.park();

    let scrape = server.fresh_scrape();
    let counted = |cgroup: &Cgroup| scrape.schedstat(&[("cgroup", &cgroup.path())]);
    counted(&bystander).assert_agrees("bystander", load.schedstat());
    let waits = counted(&storm).count as usize;
    assert!(
        waits >= FORKS,
        "each process waits to start, but {waits} waits are counted"
    );
    scrape.assert_totals_kept();
}

#[test]
fn an_agent_under_a_tight_limit_still_has_the_right_totals() {
    let scratch = Cgroup::scratch();
    let (cage, web) = (scratch.child("agent"), scratch.child("web").with_limit(0.2));
    let load = Load::duty_cycle(MILLISECOND / 10, MILLISECOND)
        .threads(4)
        .parked_in(&web);
    let server = Server::start(&["--event-threshold=0"]);
    cage.set_quota(MILLISECOND, Duration::from_secs(1));
    cage.adopt(server.process.pid());

    load.start();
    wait_until("the agent to be held up", || {
        cage.stat().throttled_periods >= 4
    });
    load.park();
    web.settle();
    cage.remove_limit();

    let scrape = server.fresh_scrape();
    scrape
        .schedstat(&[("cgroup", &web.path())])
        .assert_agrees("web", load.schedstat());
    let throttled = scrape.of(&web, "pipe_throttle_duration_seconds_sum");
    assert_within(
        0.01,
        "throttled",
        throttled,
        web.stat().throttled.as_secs_f64(),
    );
}

#[test]
fn two_agents_at_once_are_both_right_and_outlive_a_third() {
    let web = Cgroup::scratch().child("web").with_limit(0.2);
    let load = Load::spin(2).parked_in(&web);
    let (server, profile, doomed) = (Server::start(&[]), Profile::start(&[]), Server::start(&[]));

    load.run_for(RUN / 2);
    doomed.stop(Signal::KILL);
    load.run_for(RUN / 2);
    web.settle();

    let (report, scrape) = (profile.finish(), server.fresh_scrape());
    let kernel = load.schedstat();
    scrape
        .schedstat(&[("cgroup", &web.path())])
        .assert_agrees("serve", kernel);
    let waited = report.row(&web).number("wait.seconds");
    assert_within(0.01, "profile, wait", waited, kernel.wait.as_secs_f64());
    let throttled = web.stat().throttled.as_secs_f64();
    let served = scrape.of(&web, "pipe_throttle_duration_seconds_sum");
    assert_within(0.01, "serve, throttled", served, throttled);
    let profiled = report.row(&web).number("throttle.seconds");
    assert_within(0.01, "profile, throttled", profiled, throttled);
}

#[test]
fn few_descriptors_are_enough_for_many_limits() {
    let scratch = Cgroup::scratch();
    let cgroups: Vec<_> = (0..80)
        .map(|index| scratch.child(index.to_string()).with_limit(0.5))
        .collect();
    let nap = Load::sleeper(std::time::Duration::from_millis(200));
    let _loads: Vec<_> = cgroups
        .iter()
        .map(|cgroup| nap.started_in(cgroup))
        .collect();
    let mut command = std::process::Command::new("prlimit");
    let server = Server::spawn(
        command
            .arg("--nofile=70")
            .arg(pipe_tests::binary("pipe-agent"))
            .arg("serve"),
    );

    cgroups[79].set_limit(0.25);
    let scrape = server.fresh_scrape();
    let limits: f64 = cgroups
        .iter()
        .map(|it| scrape.of(it, "pipe_cpu_limit_cores"))
        .sum();
    assert_eq!(limits, 39.75);
}
