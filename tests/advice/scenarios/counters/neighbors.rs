//! Who competes with whom, and which setting decides between them.

use std::thread::sleep;

use pipe_tests::{Hierarchy, Kubelet, Load, agent};

use crate::scenarios::*;
use crate::stage::ms;

const WEIGHT: &[&str] = &["cpu.shares", "cpu.weight"];

/// Two cgroups that each keep CPU 1 busy, whatever their cpusets allow.
fn contend(stage: &mut Stage, rivals: [&Cgroup; 2]) {
    for cgroup in rivals {
        stage.add(cgroup, Load::spin(1).on_cpus(&[1]));
    }
}

/// runc#4772. No request of the container can help it.
#[test]
fn against_a_host_service_the_weights_that_count_are_where_the_paths_part() {
    let mut stage = Stage::new("pod-and-service", RUN);
    let kubelet = Kubelet::under(&stage.root);
    let app = kubelet.pod("cart-0").container();
    let system = stage.root.child("system.slice").with_weight(200);
    contend(&mut stage, [&app.cgroup, &system.child("backup.service")]);
    let before = stage.profile_during(&[&kubelet.log_root()], |_| sleep(RUN));

    let row = before.report.row(&app.cgroup);
    assert_verdict(row, "neighbor");
    let fork = [format!("{}/kubepods", stage.root.path()), system.path()];
    let action = action_of_kind(row, "weight");
    assert!(
        action
            .writes
            .iter()
            .all(|write| fork.contains(&write.cgroup)),
        "{action:#?}"
    );
    assert_works(&first_action(row), &stage, &before, &app.cgroup);
}

#[test]
fn without_an_api_server_no_request_is_advised_below_the_one_in_force() {
    let mut stage = Stage::new("large-request", RUN);
    let kubelet = Kubelet::under(&stage.root);
    let [app, rival] = [("cart-0", 1000), ("batch-0", 1500)].map(|(name, weight)| {
        let pod = kubelet.pod(name);
        let container = pod.container();
        for cgroup in [&pod.cgroup, &container.cgroup] {
            cgroup.clone().with_weight(weight);
        }
        container
    });
    contend(&mut stage, [&app.cgroup, &rival.cgroup]);
    let before = stage.profile_during(&[&kubelet.log_root()], |_| sleep(RUN));

    let row = before.report.row(&app.cgroup);
    for action in row.actions() {
        for cgroup in app.cgroup.lineage() {
            if let Some(write) = action.write_to(cgroup, WEIGHT) {
                let weights = [&cgroup.read(&write.file), &write.value];
                let [now, advised] = weights.map(|it| it.trim().parse::<u32>().unwrap());
                assert!(advised >= now, "{action:#?}");
            }
        }
        // On cgroup v1, those weights are a request of 10 cores.
        let command = action.command.as_deref().filter(|it| it.contains("cart"));
        let request = command.and_then(requested_cores);
        let is_lower = Hierarchy::get().version == 1 && request.is_some_and(|cores| cores < 10.0);
        assert!(!is_lower, "{action:#?}");
    }
    assert_works(&first_action(row), &stage, &before, &app.cgroup);
}

fn requested_cores(command: &str) -> Option<f64> {
    let quantity = command.split_once("--requests=cpu=")?.1.split(' ').next()?;
    Some(match quantity.strip_suffix('m') {
        Some(millicores) => millicores.parse::<f64>().unwrap() / 1000.0,
        None => quantity.parse().unwrap(),
    })
}

/// Takes the first action of every row at once. Each must still gain.
#[track_caller]
fn take_every_first_action(stage: &Stage, before: &Run, rows: [&Cgroup; 2]) -> Run {
    let firsts = rows.map(|row| Some((row, before.report.row(row).actions().into_iter().next()?)));
    let mut firsts: Vec<_> = firsts.into_iter().flatten().collect();
    firsts.retain(|(_, action)| !action.writes.is_empty());
    assert!(!firsts.is_empty(), "no first action has writes");
    firsts.iter().for_each(|(_, action)| take(action, stage));
    let after = stage.profile();
    for (row, action) in firsts {
        let [was, is] = [before, &after].map(|run| run.counters.wait_ratio(row));
        assert_gained_as_promised(&action, was, is);
    }
    after
}

#[test]
fn two_rivals_are_not_each_told_to_beat_the_other() {
    let mut stage = Stage::new("rivals", RUN);
    let (left, right) = (stage.root.child("left"), stage.root.child("right"));
    contend(&mut stage, [&left, &right]);
    let before = stage.profile();

    take_every_first_action(&stage, &before, [&left, &right]);
}

fn service_beside_capped_batch(stage: &mut Stage) -> [Cgroup; 2] {
    let web = stage.root.child("web");
    let batch = stage.root.child("batch").with_limit(0.1);
    stage.add(&web, Load::service(1, ms(4), ms(10)).on_cpus(&[1]));
    stage.add(&batch, Load::spin(1).on_cpus(&[1]));
    [web, batch]
}

#[test]
fn a_cap_that_protects_a_service_is_not_undone() {
    let mut stage = Stage::new("capped-batch", RUN);
    let [web, batch] = service_beside_capped_batch(&mut stage);
    let before = stage.profile();

    let after = take_every_first_action(&stage, &before, [&web, &batch]);
    let [was, is] = [&before, &after].map(|run| run.counters.wait_ratio(&web));
    assert!(
        is <= was + PROMISE_TOLERANCE,
        "the service went from {was} to {is}"
    );
}

/// Capped work takes whole turns whatever its priority, so no write gains much.
#[test]
fn a_free_cpu_comes_before_a_write_that_gains_little() {
    let mut stage = Stage::new("free-cpu", RUN);
    let [web, _batch] = service_beside_capped_batch(&mut stage);
    // With this budget the service is harmed in every run, and not only in some.
    let before = stage.profile_during(&["--stall-budget=2ms"], |_| sleep(RUN));

    let action = first_action(before.report.row(&web));
    if action.writes.is_empty() {
        assert_eq!(action.kind, "cpus", "{action:#?}");
    } else {
        assert_works(&action, &stage, &before, &web);
    }
}

/// lxd#5055.
#[test]
fn a_cpuset_that_keeps_a_row_from_a_free_cpu_is_widened() {
    let mut stage = Stage::new("cpusets", RUN);
    let rivals = ["left", "right"].map(|name| stage.root.child(name));
    for cgroup in &rivals {
        stage.add(cgroup, Load::spin(1));
        stage.confine(cgroup, &[1]);
    }
    let before = stage.profile();

    let is_advised = |cgroup: &&Cgroup| !before.report.row(cgroup).actions().is_empty();
    let advised = rivals
        .iter()
        .find(is_advised)
        .expect("neither has an action");
    let row = before.report.row(advised);
    assert_says(row, "cpuset");
    assert_eq!(first_action(row).kind, "cpus", "{:#}", row.0);
    assert_works(&first_action(row), &stage, &before, advised);
}

#[test]
fn an_affinity_that_keeps_a_row_from_a_free_cpu_is_named() {
    let mut stage = Stage::new("affinity", RUN);
    let (web, hog) = (
        stage.root.child("web"),
        stage.root.child("hog").with_weight(200),
    );
    contend(&mut stage, [&web, &hog]);
    let run = stage.profile();

    let row = run.report.row(&web);
    assert_says(row, " free");
    assert_says(row, "affinity");
    let action = action_of_kind(row, "cpus");
    let command = action.command.as_deref().unwrap_or_default();
    assert!(
        action.writes.is_empty() && command.starts_with("taskset"),
        "{action:#?}"
    );
}

#[test]
fn threads_that_only_wait_for_each_other_are_advised_with_their_gain() {
    let mut stage = Stage::new("crowded", RUN);
    let crowded = stage.root.child("crowded");
    let cpus = std::thread::available_parallelism().unwrap().get();
    stage.add(&crowded, Load::spin(cpus * 4));
    let run = stage.profile();

    let row = run.report.row(&crowded);
    assert_verdict(row, "self");
    let promised = action_of_kind(row, "threads").expected_wait_ratio;
    let was = run.counters.wait_ratio(&crowded);
    assert!(
        promised.is_some_and(|ratio| is_a_gain(was, ratio)),
        "{:#}",
        row.0
    );
}

#[test]
fn a_culprit_has_one_share_throughout_a_report() {
    let mut stage = Stage::new("one-share", RUN);
    let (web, hog) = (
        stage.root.child("web"),
        stage.root.child("hog").with_weight(200),
    );
    // Some of its waiting is for itself, so the hog's share depends on what it is a share of.
    stage.add(&web, Load::spin(3).on_cpus(&[1]));
    stage.add(&hog, Load::spin(1).on_cpus(&[1]));
    let run = stage.profile();

    let table = agent(&["report", "--cgroup", &web.path()])
        .arg(&run.recording)
        .output();
    let table = String::from_utf8(table.unwrap().stdout).unwrap();
    let row = run.report.row(&web);
    let share_of = |whole| format!("{:.0}%", 100.0 * row.blame(&hog) / row.number(whole));
    let lines = table.lines().chain(row.text("advice").split(". "));
    let about_hog: Vec<_> = lines.filter(|line| line.contains(&hog.path())).collect();
    let says = |share: String| about_hog.iter().any(|line| line.contains(&share));
    assert!(
        says(share_of("wait.seconds")) && !says(share_of("wait.by_cause.neighbor")),
        "{table}"
    );
}

/// No single wait is over the budget, but a request meets several.
#[test]
fn short_waits_that_add_up_are_not_healthy() {
    let mut stage = Stage::new("short-waits", RUN);
    let web = stage.root.child("web");
    stage.confine(&web, &[1]);
    let busy = Load::service(1, ms(2), Duration::from_micros(3000));
    stage.add(&web, busy.threads(3));
    let before = stage.profile();

    let row = before.report.row(&web);
    assert_verdict(row, "self");
    assert_works(&first_action(row), &stage, &before, &web);
}
