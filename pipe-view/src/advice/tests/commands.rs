use pipe_core::model::action::Change;
use pipe_core::model::identity::{Description, Owner, Pod, Qos, Standalone};

use super::*;
use crate::advice::{command, summary};

fn first_command(finding: &Finding) -> Option<String> {
    command(&actions(finding)[0], &node())
}

fn pod(qos: Qos, pod: &str, millicores: u64) -> Description {
    let class = match qos {
        Qos::Guaranteed => "",
        Qos::Burstable => "/burstable",
        Qos::BestEffort => "/besteffort",
    };
    let path = format!("/kubepods{class}/{pod}/app");
    let app = named(pod, 1).requesting(millicores);
    let app = app.with_pod(|it| (it.root, it.qos) = (path.clone(), qos));
    Description { path, ..app }
}

/// With the weights that the kubelet would give it and its pod.
fn with_pod(sample: Sample, id: u64, pod: Description, weight: u32) -> Sample {
    let path = pod.path.clone();
    let weigh = |sample: Sample, path| sample.setting(path, |it| it.settings.weight = weight);
    let sample = weigh(weigh(sample, &*path), path.trim_end_matches("/app"));
    sample.describing(id, pod).threads(id, spinning(1, &[1]))
}

fn throttled(description: Description) -> Finding {
    throttled_in(second(), description)
}

fn throttled_in(mut sample: Sample, description: Description) -> Finding {
    let path = description.path.clone();
    if let Some(pod) = path.strip_suffix("/app") {
        sample = sample.quota(pod, 0.5, 0);
    }
    let sample = (sample.describing(1, description.limited_to(0.5)))
        .quota(&path, 0.5, 10)
        .threads(1, spinning(1, &[1]));
    judge(sample.with(ran(1, 500).frozen(50, 1, 1)).lasting(6))
}

#[test]
fn a_pods_limit_is_set_on_its_workload_and_written_to_the_pod_first() {
    let burstable = throttled(pod(Qos::Burstable, "cart-0", 250));
    let set = "kubectl set resources statefulset/cart -n shop -c app --limits=cpu=1050m";
    assert_eq!(first_command(&burstable).unwrap(), set);
    assert_eq!(
        summary(&actions(&burstable)[0], &burstable)
            .split(" The")
            .next(),
        Some("Raise the limit from 0.5 to 1.05 cores.")
    );
    let written =
        ["", "/app"].map(|it| format!("/kubepods/burstable/cart-0{it}/cpu.max=105000 100000"));
    assert_eq!(first_writes(&burstable), written);

    let guaranteed = throttled(pod(Qos::Guaranteed, "cart-0", 500));
    assert_eq!(
        first_command(&guaranteed).unwrap(),
        format!("{set} --requests=cpu=1050m")
    );
    let bare = first_command(&throttled(pod(Qos::Burstable, "solo", 250))).unwrap();
    assert!(
        bare.starts_with("kubectl patch pod solo -n shop --subresource=resize -p '{"),
        "{bare}"
    );
}

#[test]
fn each_owner_gets_its_own_command() {
    let service = first_command(&throttled(host("/system.slice/api.service")));
    assert_eq!(
        service.unwrap(),
        "systemctl set-property -- api.service 'CPUQuota=105%'"
    );
    let docker = Description {
        owner: Owner::Standalone(Standalone {
            root: "/docker/3f2a".to_owned(),
            runtime: "docker".to_owned(),
            container_id: "3f2a9c1b7d4e5555".to_owned(),
            name: None,
            process: None,
        }),
        ..host("/docker/3f2a")
    };
    assert_eq!(
        first_command(&throttled(docker)).unwrap(),
        "docker update --cpus=1.05 3f2a9c1b7d4e"
    );
    let odd = first_command(&throttled(host("/it's $(odd)"))).unwrap();
    assert_eq!(
        odd,
        r"echo '105000 100000' > '/sys/fs/cgroup/it'\''s $(odd)/cpu.max'"
    );
}

#[test]
fn a_request_helps_against_a_pod_but_not_against_a_system_service() {
    let cart = || with_pod(second(), 1, pod(Qos::Burstable, "cart-0", 500), 20);
    let beside_a_pod = with_pod(cart(), 2, pod(Qos::Burstable, "encode-7", 500), 20);
    let finding = judge(contending(beside_a_pod).lasting(6));
    let set = first_command(&finding).unwrap();
    assert!(
        set.starts_with("kubectl set resources statefulset/cart -n shop -c app --requests=cpu=2"),
        "{set}"
    );

    let beside_a_service = with_row(cart(), 2, "/system.slice/backup.service", spinning(1, &[1]));
    let finding = judge(contending(beside_a_service).lasting(6));
    assert_eq!(
        first_command(&finding).unwrap(),
        "systemctl set-property -- system.slice CPUWeight=25"
    );
}

#[test]
fn where_kubernetes_has_no_setting_there_is_no_command_and_the_summary_says_so() {
    let sample = with_pod(second(), 1, pod(Qos::BestEffort, "cart-0", 0), 1);
    let sample = with_pod(sample, 2, pod(Qos::BestEffort, "encode-7", 0), 1);
    let finding = judge(contending(sample).lasting(6));
    assert_eq!(first_command(&finding), None);
    assert_says(&finding, "neighbor", "would make it Burstable");
}

#[test]
fn a_guaranteed_pod_keeps_whole_cores_and_is_offered_no_other_pods_cpus() {
    let app = pod(Qos::Guaranteed, "cart-0", 1000).limited_to(1.0);
    let path = app.path.clone();
    let cpuset = Cpuset {
        path: path.clone(),
        inner_path: path.clone(),
        cpus: [0, 1].into(),
        parent_cpus: (0..4).collect(),
    };
    let threads = Threads {
        cpuset: Some(cpuset),
        ..spinning(4, &[0, 1])
    };
    let sample = (second()
        .describing(1, app)
        .quota(&path, 1.0, 10)
        .idle_cpu(3))
    .threads(1, threads)
    .with(ran(1, 1000).frozen(50, 2, 4).often_behind(1, 250, ms(4)));
    let finding = judge(sample.lasting(6));
    let set = first_command(&finding).unwrap();
    assert!(
        set.ends_with("--limits=cpu=3000m --requests=cpu=3000m"),
        "{set}"
    );
    assert!(!kinds(&finding).contains(&Kind::Cpus));
}

#[test]
fn a_command_that_sets_a_request_gives_all_the_weight_that_its_forecast_needs() {
    let sample = with_pod(second(), 1, pod(Qos::Burstable, "cart-0", 100), 4);
    let sample = with_pod(sample, 2, pod(Qos::Burstable, "encode-7", 3000), 3000)
        .with(ran(1, 4).often_behind(2, 1, ms(996)))
        .with(ran(2, 996).often_behind(1, 1, ms(4)));
    let finding = judge(sample.lasting(6));
    let mut checked = 0;
    for action in actions(&finding).iter().filter(|it| it.has_command()) {
        let added = action.edits.iter().filter_map(|edit| match edit.change {
            Change::Weight { from, to, .. } if to > from => Some(to - from),
            _ => None,
        });
        // A request adds the same weight at each level.
        let added = Vec::from_iter(added);
        checked += added.len();
        assert!(
            added.iter().all(|it| it.abs_diff(added[0]) <= 1),
            "{action:#?}"
        );
    }
    assert!(checked > 0);
}

#[test]
fn no_request_or_cap_is_advised_against_a_replica_which_would_get_it_too() {
    let sample = with_pod(second(), 1, pod(Qos::Burstable, "cart-0", 500), 20);
    let sample = with_pod(sample, 2, pod(Qos::Burstable, "cart-1", 500), 20);
    let finding = judge(contending(sample).lasting(6));
    assert!(kinds(&finding).contains(&Kind::Move));
    for action in actions(&finding) {
        let command = command(action, &node()).unwrap_or_default();
        assert!(!command.contains("kubectl"), "{command}");
    }
}

#[test]
fn a_higher_limit_is_forecast_for_the_replica_on_the_same_cpu_too() {
    let replica = |sample, id, name| {
        let app = pod(Qos::Burstable, name, 100).limited_to(0.2);
        let sample = with_pod(sample, id, app.clone(), 4).quota(&app.path, 0.2, 10);
        sample.with(
            ran(id, 200)
                .frozen(75, 1, 1)
                .often_behind(3 - id, 12, ms(4)),
        )
    };
    let finding = judge(replica(replica(second(), 1, "cart-0"), 2, "cart-1").lasting(6));
    let set = "kubectl set resources statefulset/cart -n shop -c app --limits=cpu=550m";
    assert_eq!(first_command(&finding).unwrap(), set);
    assert_eq!(first_writes(&finding).len(), 2);
    // Alone it would get 0.55 cores. Two of them get half of the CPU each.
    let action = &actions(&finding)[0];
    let ratios = [
        action.expected.unwrap().wait_ratio,
        action.costs[0].expected_wait_ratio,
    ];
    assert!(
        ratios.iter().all(|it| (it - 0.5).abs() < 0.04),
        "{ratios:?}"
    );
}

#[test]
fn a_replica_that_already_has_a_higher_limit_is_left_as_it_is() {
    let app = pod(Qos::Burstable, "cart-1", 100).limited_to(2.0);
    let resized = with_pod(second(), 2, app.clone(), 4).quota(&app.path, 2.0, 0);
    let finding = throttled_in(
        resized.with(ran(2, 400)),
        pod(Qos::Burstable, "cart-0", 100),
    );
    assert_says(&finding, "throttled", "Raise the limit from 0.5");
    let written = first_writes(&finding);
    assert!(
        written.iter().all(|it| it.contains("cart-0")),
        "{written:?}"
    );
}

fn cart_with(change: impl FnOnce(&mut Pod)) -> Description {
    pod(Qos::Burstable, "cart-0", 100).with_pod(change)
}

#[test]
fn an_injected_proxy_gets_its_meshs_annotation_and_a_gateway_gets_the_command() {
    let proxy =
        |name: &str| cart_with(|pod| pod.name.as_mut().unwrap().container = Some(name.to_owned()));
    let app = second().describing(2, named("cart-0", 2)).with(ran(2, 10));
    for (name, annotation) in [
        ("istio-proxy", "sidecar.istio.io/proxyCPULimit=1050m"),
        ("linkerd-proxy", "config.linkerd.io/proxy-cpu-limit=1050m"),
    ] {
        let sidecar = throttled_in(app.clone(), proxy(name));
        assert_eq!(first_command(&sidecar), None);
        assert_says(&sidecar, "throttled", annotation);
    }
    let gateway = first_command(&throttled(proxy("istio-proxy"))).unwrap();
    assert!(gateway.contains("-c istio-proxy --limits"), "{gateway}");
}

#[test]
fn a_static_pod_is_neither_resized_nor_moved() {
    let etcd = || cart_with(|pod| pod.uid = "8af098443496c3c58356dfdf0132fa31".to_owned());
    let limited = throttled(etcd());
    assert_eq!(first_command(&limited), None);
    assert_says(&limited, "throttled", "in its manifest on the node");

    let sample = with_pod(second(), 1, pod(Qos::Burstable, "encode-7", 100), 4);
    let finding = judge(contending(with_pod(sample, 2, etcd(), 4)).lasting(6));
    let moved = actions(&finding).iter().find(|it| it.kind == Kind::Move);
    assert!(moved.unwrap().edits[0].cgroup.contains("encode-7"));
}

#[test]
fn a_weight_from_a_runtimes_curve_is_not_taken_for_a_request_above_the_limit() {
    let app = cart_with(|pod| pod.request_millicores = None).limited_to(0.15);
    let sample = (with_pod(second(), 1, app.clone(), 6).quota(&app.path, 0.15, 10))
        .setting(&app.path, |it| it.settings.weight = 24)
        .with(ran(1, 150).frozen(85, 1, 1));
    let set = first_command(&judge(sample.lasting(6))).unwrap();
    assert!(
        set.contains("--limits") && !set.contains("--requests"),
        "{set}"
    );
}

#[test]
fn the_systems_own_slice_is_never_starved_and_any_other_is_named_for_all_in_it() {
    let beside = |build: &str| {
        let sample = with_row(second(), 1, "/kubepods/redis", waking(1, 200, &[1]));
        let sample = with_row(sample, 2, build, spinning(1, &[1]))
            .with(ran(1, 30).often_behind(2, 60, ms(7)))
            .with(ran(2, 970).often_behind(1, 200, ms(30) / 200));
        judge(sample.lasting(6))
    };
    let session = beside("/user.slice/session-1.scope");
    assert_says(&session, "neighbor", "/user.slice, so that all in it");

    let [service, runtime] =
        ["build", "containerd"].map(|it| beside(&format!("/system.slice/{it}.service")));
    let edits = [&service, &runtime].into_iter().flat_map(actions);
    let edits = Vec::from_iter(edits.flat_map(|it| &it.edits));
    assert!(!edits.is_empty());
    let runs_the_node = |path: &str| path == "/system.slice" || path.contains("containerd");
    for edit in edits.iter().filter(|it| runs_the_node(&it.cgroup)) {
        assert!(
            matches!(edit.change, Change::Weight { to: 25.., .. }),
            "{edit:?}"
        );
    }
}
