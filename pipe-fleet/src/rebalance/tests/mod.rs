mod properties;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Taint, Toleration};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::core::Selector;

use super::inputs::{Observed, Policy};
use super::plan::{Allowed, Plan, RunHistory, steering_taint};
use super::planner::plan;
use super::review::{Stale, review};
use crate::cluster::model::{
    Budget, Cluster, Controller, Node, Pod, Quota, Resources, Restriction, WorkloadId,
};
use crate::cluster::rules::Rules;
use crate::width::usage::{NodeUsage, PodUsage, PodUsages, PoolUsage};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
static NOTHING_MORE: Allowed = Allowed {
    empty_dir: false,
    schedulers: Vec::new(),
    leaving_pool: false,
    has_webhook: false,
};
const POLICY: Policy = Policy {
    target_utilization: 70.0,
    max_width: 15.0,
    max_moves: 50,
    max_moves_per_node: 3,
    namespace: None,
    workloads: None,
    node_selector: None,
    allowed: &NOTHING_MORE,
};

/// Nodes of ten cores, so that a core is ten points.
#[derive(Clone, Debug, Default)]
struct World {
    cluster: Cluster,
    nodes: PoolUsage,
    pods: PodUsages,
    history: RunHistory,
}

fn resources(millicores: i64, pods: i64) -> Resources {
    Resources([("cpu".into(), millicores), ("pods".into(), pods * 1000)].into())
}

fn id(name: &str) -> WorkloadId {
    WorkloadId {
        namespace: "shop".into(),
        kind: "deployment".into(),
        name: name.into(),
    }
}

fn app(name: &str) -> Selector {
    Selector::from_iter([("app".to_owned(), name.to_owned())])
}

impl World {
    /// Each node is this busy before it has any pod.
    fn new(utilizations: &[f64]) -> Self {
        let mut world = Self::default();
        for (at, &utilization) in utilizations.iter().enumerate() {
            world.cluster.nodes.push(Node {
                name: format!("n{at}"),
                in_service: true,
                cores: 10.0,
                allocatable: resources(10_000, 110),
                ..Node::default()
            });
            let usage = NodeUsage {
                utilization,
                cores: 10.0,
                exclusive_cores: 0.0,
                cores_seen: 10.0,
            };
            world.nodes.nodes.insert(format!("n{at}"), usage);
        }
        world
    }

    /// A node at 90%, whose pod `p0` would even it out with another at 50%.
    fn lopsided() -> Self {
        let mut world = Self::new(&[70.0, 50.0]);
        world.add("web", 0, 2.0, 1000);
        world
    }

    fn add(&mut self, workload: &str, node: usize, cores: f64, request: i64) {
        let (name, node) = (format!("p{}", self.cluster.pods.len()), format!("n{node}"));
        let controller = Controller {
            replicas: 2,
            available: 2,
            ..Controller::default()
        };
        self.cluster.controllers.insert(id(workload), controller);
        self.cluster.pods.push(Pod {
            namespace: "shop".into(),
            name: name.clone(),
            uid: name.clone(),
            labels: [("app".into(), workload.into())].into(),
            workload: Some(id(workload)),
            node: Some(node.clone()),
            ready: true,
            requests: resources(request, 1),
            ..Pod::default()
        });
        self.nodes.nodes.get_mut(&node).unwrap().utilization += 10.0 * cores;
        let usage = PodUsage {
            cores,
            presence: 1.0,
            delays_others: false,
            is_passing: false,
        };
        (self.pods.entry(node).or_default()).insert(("shop".into(), name), usage);
    }

    fn budget(&mut self, workload: &str, allowed: u32) {
        self.cluster.budgets.push(Budget {
            namespace: "shop".into(),
            selector: app(workload),
            allowed,
        });
    }

    fn pod(&mut self) -> &mut Pod {
        &mut self.cluster.pods[0]
    }

    fn rules(&mut self) -> &mut Rules {
        Arc::make_mut(&mut self.pod().rules)
    }

    fn usage(&mut self, pod: &str) -> &mut PodUsage {
        let name = ("shop".into(), pod.into());
        (self.pods.values_mut().find_map(|on| on.get_mut(&name))).unwrap()
    }

    fn controller(&mut self) -> &mut Controller {
        self.cluster.controllers.get_mut(&id("web")).unwrap()
    }

    fn plan(&self, policy: Policy) -> Plan {
        let observed = Observed {
            cluster: &self.cluster,
            nodes: &self.nodes,
            pods: &self.pods,
            history: &self.history,
            window: Duration::from_mins(30),
            now: NOW,
        };
        plan(&observed, policy)
    }

    fn moved(&self) -> Vec<String> {
        let moves = self.plan(POLICY).moves.into_iter();
        moves.map(|step| step.pod).collect()
    }
}

#[test]
fn a_node_that_jobs_keep_busy_is_not_cool_between_two_of_them() {
    let mut world = World::new(&[70.0, 10.0]);
    world.add("web", 0, 2.0, 1000);
    world.add("build", 1, 7.5, 0);
    world.cluster.pods.pop();
    assert_eq!(world.moved(), ["p0"]);
    world.usage("p1").is_passing = true;
    assert_eq!(world.moved(), [""; 0]);
}

type Change = fn(&mut World);

fn taint(effect: &str) -> Taint {
    Taint {
        key: "gpu".into(),
        effect: effect.into(),
        ..Taint::default()
    }
}

fn tolerate(world: &mut World, key: Option<&str>) {
    world.rules().nodes.tolerations.push(Toleration {
        key: key.map(String::from),
        operator: Some("Exists".into()),
        ..Toleration::default()
    });
}

#[test]
fn each_guard_keeps_the_pod_and_makes_an_earlier_plan_stale() {
    let earlier = World::lopsided().plan(POLICY);
    assert_eq!(
        (earlier.moves.len(), earlier.predicted_width_points),
        (1, 0.0)
    );
    let guards: [(&str, Change); 16] = [
        ("no owner", |w| w.pod().workload = None),
        ("terminating", |w| {
            w.pod().restrictions.insert(Restriction::Terminating);
            w.add("other", 0, 0.0, 0);
            w.nodes.nodes.get_mut("n0").unwrap().utilization = 99.0;
        }),
        ("other controller", |w| w.cluster.controllers.clear()),
        ("single replica", |w| w.controller().replicas = 1),
        ("rollout or scaling under way", |w| {
            w.controller().rolling_out = true
        }),
        ("a replica is not ready", |w| w.controller().available = 1),
        ("a replica is not ready", |w| w.pod().ready = false),
        ("template names a node", |w| {
            w.controller().template.node = Some("n0".into())
        }),
        ("tolerates the steering taint", |w| tolerate(w, None)),
        ("disruption budget", |w| w.budget("web", 0)),
        ("two disruption budgets", |w| {
            (0..2).for_each(|_| w.budget("web", 5))
        }),
        ("other scheduler or device claim", |w| {
            w.pod().scheduler = Some("other".into())
        }),
        ("being resized", |w| {
            w.pod().restrictions.extend([Restriction::Resizing])
        }),
        ("could leave the pool", |w| {
            w.cluster.nodes.push(Node {
                outside_pool: true,
                ..Node::default()
            });
        }),
        ("a quota would refuse its replacement", |w| {
            w.cluster.quotas.push(Quota {
                namespace: "shop".into(),
                hard: resources(1000, 9),
                used: resources(1001, 1),
                ..Quota::default()
            });
        }),
        ("an earlier move went wrong", |w| {
            let until = NOW + SignedDuration::from_secs(1);
            w.history.backoff.insert(id("web").to_string(), until);
        }),
    ];
    for (reason, change) in guards {
        let mut world = World::lopsided();
        change(&mut world);
        let plan = world.plan(POLICY);
        assert!(plan.moves.is_empty(), "{reason}");
        assert_eq!(plan.staying, BTreeMap::from([(reason.to_owned(), 1)]));
        assert!(
            review(&earlier, &world.cluster, &world.history, NOW).is_err(),
            "{reason}"
        );
    }
}

#[test]
fn nothing_moves_unless_it_fits_on_a_cooler_node() {
    let obstacles: [Change; 11] = [
        |w| w.cluster.nodes[0].in_service = false,
        |w| w.cluster.nodes[1].in_service = false,
        |w| w.cluster.nodes[1].taints.push(taint("NoSchedule")),
        |w| w.cluster.nodes[1].taints.push(taint("PreferNoSchedule")),
        |w| w.cluster.nodes[1].allocatable = resources(10_000, 0),
        |w| w.add("hoarder", 1, 0.0, 9001),
        |w| {
            w.pod()
                .requests
                .0
                .extend([("example.com/gpu".into(), 1000)])
        },
        |w| {
            w.rules()
                .nodes
                .selector
                .extend([("zone".into(), "a".into())])
        },
        |w| w.nodes.nodes.retain(|name, _| name != "n1"),
        |w| w.nodes.nodes.get_mut("n1").unwrap().utilization = 70.0,
        |w| w.usage("p0").presence = 0.4,
    ];
    for (at, obstacle) in obstacles.into_iter().enumerate() {
        let mut world = World::lopsided();
        obstacle(&mut world);
        assert!(world.moved().is_empty(), "obstacle {at}");
    }

    let mut world = World::lopsided();
    world.cluster.nodes[1].taints = vec![taint("NoSchedule"), steering_taint()];
    tolerate(&mut world, Some("gpu"));
    world.add("hoarder", 1, 0.0, 9000);
    world.history.backoff.insert(id("web").to_string(), NOW);
    assert_eq!(world.moved(), ["p0"]);
}

#[test]
fn it_prefers_a_pod_that_exceeds_its_request_and_delays_others() {
    let mut world = World::new(&[30.0, 50.0]);
    for (workload, request) in [("modest", 3000), ("greedy", 1000), ("noisy", 1000)] {
        world.add(workload, 0, 2.0, request);
    }
    assert_eq!(world.moved(), ["p1"]);
    world.usage("p2").delays_others = true;
    assert_eq!(world.moved(), ["p2"]);
}

#[test]
fn it_waits_for_a_budget_rather_than_evict_many_lesser_pods() {
    let mut world = World::new(&[60.0, 60.0, 45.0, 45.0]);
    for node in [0, 1] {
        world.add("large", node, 2.0, 100);
        world.add("small", node, 0.5, 100);
    }
    world.budget("large", 1);
    let plan = world.plan(POLICY);
    let moved = Vec::from_iter(plan.moves.iter().map(|step| &step.workload.name));
    assert!(moved == ["large"] && plan.deferred_moves == 1, "{plan:?}");
}

#[test]
fn a_pool_with_room_to_spare_is_left_alone() {
    let mut world = World::new(&[25.0, 5.0]);
    world.add("web", 0, 2.0, 1000);
    assert!(world.moved().is_empty());
}

#[test]
fn a_lone_burning_node_is_relieved_although_the_width_hides_it() {
    let mut world = World::new(&[65.0; 40]);
    (0..6).for_each(|_| world.add("web", 0, 0.5, 100));
    let plan = world.plan(POLICY);
    assert_eq!((plan.width_points, plan.moves.len()), (0.0, 3));
}

#[test]
fn a_window_that_still_holds_a_move_does_not_cause_another() {
    let mut world = World::new(&[50.0, 50.0]);
    (0..2).for_each(|_| world.add("web", 0, 2.0, 1000));
    assert_eq!(world.moved(), ["p0"]);
    world.pod().name = "replacement".into();
    world.pod().node = Some("n1".into());
    let plan = world.plan(POLICY);
    assert_eq!((plan.width_points, plan.moves.len()), (0.0, 0));
}

#[test]
fn a_gap_in_a_nodes_data_does_not_shrink_its_pods() {
    let mut world = World::lopsided();
    world.nodes.nodes.get_mut("n0").unwrap().cores_seen = 7.5;
    world.usage("p0").cores = 1.5;
    let plan = world.plan(POLICY);
    assert_eq!(
        (plan.nodes[0].utilization, plan.moves[0].used_cores),
        (90.0, 2.0)
    );
}

#[test]
fn a_plan_goes_stale() {
    let plan = World::lopsided().plan(POLICY);
    let verdict = |minutes, change: Change| {
        let mut world = World::lopsided();
        change(&mut world);
        let now = NOW + SignedDuration::from_mins(minutes);
        review(&plan, &world.cluster, &world.history, now).err()
    };
    assert_eq!(verdict(15, |_| ()), None);
    assert_eq!(verdict(16, |_| ()), Some(Stale::Old(NOW)));
    let overtaken = verdict(1, |w| w.history.last_eviction = Some(Timestamp::MAX));
    assert_eq!(overtaken, Some(Stale::Overtaken));
    let replaced = verdict(1, |w| w.cluster.nodes[1].uid = "new".into());
    assert_eq!(replaced, Some(Stale::Node("n1".into())));
    let renewed = verdict(1, |w| w.pod().uid = "new".into());
    assert_eq!(renewed, Some(Stale::Gone("shop/p0".into())));
    let full = verdict(1, |w| w.add("hoarder", 1, 0.0, 9001));
    assert!(matches!(full, Some(Stale::NoRoom(..))));
}
