use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::bounds::{Bounds, with_requests};
use super::change::{Decision, Hold};
use super::decide::Settings;
use super::record::{Floor, Record};
use super::resize::Resizer;
use super::trial::{Replicas, Verdict};
use super::waiting::Waiting;
use crate::cluster::admission::Admission;
use crate::cluster::mark::{Mark, Requests};
use crate::cluster::model::{Cluster, Node, Pod, Resources, WorkloadId};
use crate::cluster::pod;

const SETTINGS: Settings = Settings {
    interval: Duration::from_mins(5),
    trial: Duration::from_mins(30),
    max_changes: 0,
    can_resize: true,
    has_webhook: false,
};

fn pod(name: &str, request: i64, limit: Option<i64>) -> Pod {
    let mut resources =
        json!({"requests": {"cpu": format!("{request}m")}, "limits": {"memory": "1Gi"}});
    if let Some(limit) = limit {
        resources["limits"]["cpu"] = json!(format!("{limit}m"));
    }
    let object = json!({
        "metadata": {"namespace": "shop", "name": name, "uid": name},
        "spec": {"nodeName": "n", "containers": [{"name": "app", "resources": resources}]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    pod::pod(serde_json::from_value(object).unwrap()).unwrap()
}

fn app(millicores: i64) -> Requests {
    [("app".to_owned(), millicores)].into()
}

/// Each replica's wait ratio in percent, before and after the first one's request is halved.
fn verdict(before: &[f64], after: &[f64], minutes: u64) -> &'static str {
    let mut pods = Vec::from_iter((0..before.len()).map(|at| pod(&at.to_string(), 1000, None)));
    let waiting = |percents: &[f64]| {
        let mut waiting = Waiting::default();
        for (at, percent) in percents.iter().enumerate() {
            waiting.insert(["shop", &at.to_string(), "app"], percent / 100.0);
        }
        waiting
    };
    let replicas = Replicas {
        pods: &Vec::from_iter(&pods),
        waiting: &waiting(before),
    };
    let (mut trial, chosen) = replicas.begin_in_place(&app(1000), app(500)).unwrap();
    assert_eq!(chosen.name, "0");

    pods[0] = pod("0", 500, None);
    trial.since = Some(Timestamp::UNIX_EPOCH);
    trial.deadline = Some(Timestamp::UNIX_EPOCH + Duration::from_hours(2));
    let replicas = Replicas {
        pods: &Vec::from_iter(&pods),
        waiting: &waiting(after),
    };
    match replicas.judge(
        &mut trial,
        &SETTINGS,
        Timestamp::UNIX_EPOCH + Duration::from_mins(minutes),
    ) {
        Verdict::Void => "void",
        Verdict::Pending => "pending",
        Verdict::Overdue => "overdue",
        Verdict::Passed(_) => "passed",
        Verdict::Failed(_) => "failed",
    }
}

#[test]
fn a_trial_fails_only_for_waiting_that_the_cut_explains() {
    for (story, before, after, minutes, expected) in [
        (
            "nothing changes",
            &[2.0, 1.0][..],
            &[2.5, 1.0][..],
            30,
            "passed",
        ),
        ("it is too early", &[2.0, 1.0], &[2.0, 1.0], 29, "pending"),
        ("it hurts", &[2.0, 1.0], &[9.0, 1.0], 30, "failed"),
        ("it hurts at once", &[2.0, 1.0], &[9.0, 1.0], 5, "failed"),
        (
            "its node was always hot",
            &[20.0, 1.0],
            &[21.0, 1.0],
            30,
            "passed",
        ),
        (
            "the load rose for all",
            &[2.0, 1.0],
            &[16.0, 14.0],
            30,
            "passed",
        ),
        (
            "the load fell for the others",
            &[20.0, 19.0],
            &[20.0, 1.0],
            30,
            "failed",
        ),
        (
            "the others are not measured",
            &[2.0, 1.0],
            &[2.0],
            30,
            "pending",
        ),
        (
            "it hurts, whatever the others do",
            &[2.0, 1.0],
            &[60.0],
            30,
            "failed",
        ),
        ("it is never measured", &[2.0], &[], 120, "overdue"),
        ("it is not measured", &[2.0], &[], 30, "pending"),
        ("a lone one is as before", &[10.0], &[11.0], 30, "passed"),
        ("a lone one is worse", &[10.0], &[20.0], 30, "failed"),
    ] {
        assert_eq!(verdict(before, after, minutes), expected, "{story}");
    }
}

/// What one pod is resized to, on a node of four cores, if its template has one core.
fn resized(pod: Pod, record: &Record, max_changes: usize) -> Result<i64, Vec<Hold>> {
    let allocatable = Resources([("cpu".to_owned(), 4000)].into());
    let cluster = Cluster {
        nodes: vec![Node {
            name: "n".into(),
            allocatable,
            ..Node::default()
        }],
        pods: vec![pod, self::pod("neighbor", 2500, None)],
        ..Cluster::default()
    };
    let settings = Settings {
        max_changes,
        ..SETTINGS
    };
    let id = WorkloadId {
        namespace: "shop".into(),
        kind: "deployment".into(),
        name: "web".into(),
    };
    let mut decision = Decision::new(id, String::new());
    let template = self::pod("", 1000, None);
    Resizer::new(&cluster, &settings, Timestamp::UNIX_EPOCH).plan(
        &[&cluster.pods[0]],
        &template,
        record,
        &mut decision,
    );
    let first = decision
        .resizes
        .first()
        .and_then(|it| it.containers.first());
    first.map(|it| it.to).ok_or(decision.holds)
}

#[test]
fn a_running_pod_goes_in_steps_that_its_node_has_room_for() {
    let record = |millicores| Record {
        millicores: app(millicores),
        ..Record::default()
    };
    let marked = |request, mark, corrections| Pod {
        mark: Some(Box::new(Mark {
            millicores: app(mark),
            corrections,
            ..Mark::default()
        })),
        ..pod("a", request, None)
    };
    assert_eq!(resized(pod("a", 1000, None), &record(100), 9), Ok(500));
    assert_eq!(resized(pod("a", 1000, None), &record(1400), 9), Ok(1400));
    assert_eq!(
        resized(pod("a", 1000, None), &record(1600), 9),
        Err(vec![Hold::NoRoom("a".into())])
    );
    assert_eq!(resized(pod("a", 1000, None), &record(100), 0), Err(vec![]));
    assert_eq!(resized(marked(1000, 100, 4), &record(100), 9), Ok(100));
    assert_eq!(
        resized(marked(1000, 100, 5), &record(100), 9),
        Err(vec![Hold::Contested("a".into())])
    );
    let restarting = Pod {
        restarts_on_resize: true,
        ..pod("a", 1000, None)
    };
    assert_eq!(resized(restarting, &record(100), 9), Err(vec![]));

    let stuck = Pod {
        unschedulable: true,
        node: None,
        ..marked(5000, 5000, 0)
    };
    assert_eq!(resized(stuck, &record(5000), 0), Ok(1000));

    let floor = Floor {
        millicores: 2000,
        until: Timestamp::MAX,
    };
    let undone = Record {
        floors: [("app".into(), floor)].into(),
        ..record(2000)
    };
    assert_eq!(resized(marked(1000, 1000, 0), &undone, 0), Ok(2000));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_is_wanted_a_pod_keeps_its_class_its_limit_and_its_room(
        (request, wanted, room) in (1..8_i64, -1..12_i64, 1..12_i64),
        spare in proptest::option::of(0..4_i64),
    ) {
        let pod = pod("a", request, spare.map(|spare| request + spare));
        let bounds = Bounds { admission: &Admission::default(), room: Some(room), is_running: false };
        let new = with_requests(&pod, &bounds.allow(&pod, &app(wanted)));
        let given = new.request_of("app").unwrap();
        prop_assert_eq!(new.qos(), pod.qos());
        prop_assert!(given > 0 && given <= room.max(request));
        prop_assert!(spare.is_none_or(|spare| given <= request + spare));
        prop_assert!(given == wanted || spare.is_some() || wanted < 1 || wanted > room.max(request));
    }
}
