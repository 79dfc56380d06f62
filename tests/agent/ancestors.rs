//! Cgroups that count under an ancestor: the short-lived, the unnameable and the deep.

use std::time::Duration;
use std::{fs, thread};

use pipe_tests::{
    Cgroup, Kubelet, Ledger, Load, Profile, Scrape, Server, assert_within, job_stream, wait_until,
};

const CPU: &str = "pipe_cpu_usage_seconds_total";

/// The paths at or below a cgroup that have series.
fn paths_under<'a>(scrape: &'a Scrape, top: &Cgroup) -> Vec<&'a str> {
    let paths = scrape
        .select(CPU, &[])
        .into_iter()
        .map(|it| it.label("cgroup"));
    let mut paths: Vec<_> = paths.filter(|it| it.starts_with(&top.path())).collect();
    paths.sort_unstable();
    paths
}

#[test]
fn sixteen_short_jobs_are_blamed_on_their_parent() {
    let scratch = Cgroup::scratch();
    let (service, jobs) = (scratch.child("service"), scratch.child("jobs"));
    let victim = Load::spin(1).on_cpus(&[0]).parked_in(&service);
    let (server, profile) = (Server::start(&[]), Profile::start(&[]));

    victim.start();
    let mut used = Duration::ZERO;
    for serial in 0..16 {
        let job = jobs.child(format!("job-{serial}"));
        // Every other one runs a level further down, and takes that level with it.
        let cgroup = if serial % 2 == 0 {
            job
        } else {
            job.child("step")
        };
        let load = Load::spin(1).on_cpus(&[0]).parked_in(&cgroup);
        load.run_for(Duration::from_millis(250));
        used += load.end().cpu;
    }
    victim.park();

    let (report, scrape) = (profile.finish(), server.fresh_scrape());
    // A job that is alive at a sample has a row of its own.
    let is_ours = |row: &pipe_tests::Row| row.text("cgroup").starts_with(&jobs.path());
    let counted = report
        .rows()
        .filter(is_ours)
        .map(|row| row.number("cpu_seconds"));
    assert_within(0.01, "the jobs' CPU", counted.sum(), used.as_secs_f64());
    let worst = report.row(&service).culprits().find(is_ours).unwrap();
    assert_eq!(worst.text("cgroup"), jobs.path());
    assert!(
        report
            .row(&service)
            .culprits()
            .all(|it| it["cgroup"] != "other")
    );

    let paths = paths_under(&scrape, &jobs);
    let counted = paths
        .iter()
        .map(|path| scrape.sum(CPU, &[("cgroup", path)]));
    assert_within(0.01, "their CPU, served", counted.sum(), used.as_secs_f64());
    assert!(scrape.of(&jobs, "pipe_caused_wait_seconds_total") > 0.0);
    assert!(scrape.sum("pipe_agent_errors_total", &[("kind", "cgroup_gone")]) > 0.0);
}

#[test]
fn hundreds_of_new_cgroups_a_second_get_no_series_and_leave_no_file_open() {
    let scratch = Cgroup::scratch();
    let (kubelet, jobs) = (Kubelet::under(&scratch), scratch.child("jobs"));
    let service = scratch.child("service");
    let server = Server::start(&[&kubelet.log_root()]);
    let _service = Load::sleeper(Duration::from_millis(50)).started_in(&service);
    server.scrape_when("the service", |scrape| scrape.of(&service, CPU) > 0.0);

    let pod = kubelet.pod("during-0");
    let (mut ledger, mut shown) = (Ledger::with_churn(), std::collections::BTreeSet::new());
    let mut look = |scrape: &Scrape| {
        ledger.enter(scrape);
        shown.extend(paths_under(scrape, &jobs).into_iter().map(str::to_owned));
    };
    let kernel = thread::scope(|scope| {
        let stream = scope.spawn(|| job_stream(&jobs, 200, Duration::from_secs(1), 1200));
        server.scrape_when("the parent's series", |scrape| {
            look(scrape);
            scrape.of(&jobs, CPU) > 0.0
        });
        let container = pod.container();
        let _load = Load::sleeper(Duration::from_millis(50)).started_in(&container.cgroup);
        assert!(server.fresh_scrape().sum(CPU, &pod.labels()) > 0.0);
        stream.join().expect("the jobs failed")
    });

    wait_until("the jobs' files to be closed", || {
        let open = fs::read_dir(format!("/proc/{}/fd", server.process.pid())).unwrap();
        let mut files = open.filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        files.all(|file| !file.starts_with(jobs.dir()))
    });
    look(&server.fresh_scrape());
    look(&server.fresh_scrape());
    // Churn shows once 100 have begun, and there is the parent.
    assert!(shown.len() <= 101, "{} of them got series", shown.len());
    let is_ours = |labels: &std::collections::BTreeMap<String, String>| {
        labels
            .get("cgroup")
            .is_some_and(|path| shown.contains(path))
    };
    let waited = ledger.total("pipe_runqueue_latency_seconds_sum", is_ours);
    assert_within(0.01, "their waits", waited, kernel.wait.as_secs_f64());
}

#[test]
fn a_path_of_over_4096_bytes_counts_under_its_nearest_nameable_ancestor() {
    let scratch = Cgroup::scratch();
    let name = "n".repeat(250);
    let mut nameable = scratch.child("deep").with_limit(0.5);
    while nameable.dir().as_os_str().len() + name.len() < 4064 {
        nameable = nameable.child(&name);
    }
    let load = Load::spin(2)
        .on_cpus(&[0])
        .parked_in(&scratch.child("home"));
    let deepest = nameable.descendant(&name, 12);
    deepest.adopt(load.pid());
    let (server, profile) = (Server::start(&[]), Profile::start(&[]));

    load.run_for(Duration::from_secs(1));
    let (report, scrape) = (profile.finish(), server.fresh_scrape());
    let kernel = load.end();

    let waited = report.row(&nameable).number("wait.seconds");
    assert_within(0.01, "profile, wait", waited, kernel.wait.as_secs_f64());
    (scrape.schedstat(&[("cgroup", &nameable.path())])).assert_agrees("serve", kernel);
    assert_eq!(scrape.of(&nameable, "pipe_cpu_limit_cores"), 0.5);
    let counted = scrape.sum("pipe_agent_errors_total", &[("kind", "cgroup_path")]);
    assert_eq!(counted, 1.0);
    assert!(server.process.stderr().contains("path is too long"));
}

#[test]
fn cgroup_depth_rolls_up_host_cgroups_and_leaves_containers_alone() {
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let (slice, shallow) = (
        scratch.child("slice").with_limit(0.5),
        scratch.child("shallow"),
    );
    let (near, far) = (slice.child("near"), slice.child("a").child("far"));
    let pod = kubelet.pod("web-0");
    let container = pod.container();
    let docker = scratch.child("docker").child("d".repeat(64));
    let loads = [&near, &far, &shallow, &container.cgroup, &docker]
        .map(|cgroup| Load::spin(1).on_cpus(&[0]).parked_in(cgroup));
    let flags = ["--cgroup-depth=2", &kubelet.log_root()];
    let (server, profile) = (Server::start(&flags), Profile::start(&flags));
    crate::contend(&loads);

    let (report, scrape) = (profile.finish(), server.fresh_scrape());
    let expected = [&docker, &shallow, &slice].map(Cgroup::path);
    assert_eq!(paths_under(&scrape, &scratch), expected);
    let kernel = loads[0].schedstat() + loads[1].schedstat();
    (scrape.schedstat(&[("cgroup", &slice.path())])).assert_agrees("slice", kernel);
    assert_eq!(scrape.of(&slice, "pipe_cpu_limit_cores"), 0.5);
    (scrape.schedstat(&pod.labels())).assert_agrees("pod", loads[3].schedstat());
    let waited = report.row(&slice).number("wait.seconds");
    assert_within(0.01, "profile, wait", waited, kernel.wait.as_secs_f64());
    assert!(report.find(&near.path()).is_none());
}
