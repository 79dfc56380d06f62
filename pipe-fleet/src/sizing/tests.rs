use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::advice::{Advice, Note};
use super::advisor::{Inputs, Unread, advise};
use super::history::{History, Peaks, Throttled, Use};
use crate::cluster::model::{
    Allowance, Bounds, Cluster, Container, Controller, LimitRange, Node, Pod, Quota, Resource,
    Resources, Revision, WorkloadId,
};

const WEEK: Duration = Duration::from_hours(7 * 24);

fn allowance(request: i64, limit: i64) -> Allowance {
    let some = |amount| (amount > 0).then_some(amount);
    Allowance {
        request: some(request),
        limit: some(limit),
    }
}

fn throttled(share: f64) -> Throttled {
    Throttled {
        often: Some(share),
        regular: Some(share),
        highest: Some(share),
    }
}

fn history(usage_cores: f64, burst_cores: f64) -> History {
    let steady = Use {
        regular: Some(usage_cores),
        highest: Some(usage_cores),
        recent: Some(usage_cores),
    };
    History {
        length: WEEK,
        usage_cores: Some(usage_cores),
        average: steady,
        busiest: steady,
        busiest_length: WEEK,
        burst_cores: Some(burst_cores),
        highest_burst_cores: Some(burst_cores),
        throttled: throttled(0.0),
        load: Vec::new(),
        daytime_replicas: 0.0,
    }
}

fn cpu(millicores: i64) -> Resources {
    Resources([("cpu".into(), millicores)].into())
}

/// Two replicas of a Deployment with one container, which started a day ago.
struct World {
    cluster: Cluster,
    revisions: Vec<Revision>,
    unread: Unread,
    history: History,
    peak: Option<f64>,
}

fn id() -> WorkloadId {
    WorkloadId {
        namespace: "shop".into(),
        kind: "deployment".into(),
        name: "web".into(),
    }
}

fn hours_ago(hours: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + WEEK * 100 - Duration::from_hours(hours)
}

impl World {
    fn new(allowance: Allowance, memory: Allowance, history: History) -> Self {
        let pod = |name: &str| Pod {
            namespace: "shop".into(),
            name: name.into(),
            node: Some("n".into()),
            created: Some(hours_ago(24)),
            workload: Some(id()),
            requests: cpu(allowance.request.unwrap_or(0)),
            containers: vec![Container {
                cpu: allowance,
                memory,
                ..Container::default()
            }],
            ..Pod::default()
        };
        let controller = Controller {
            template: Pod {
                node: None,
                ..pod("")
            },
            ..Controller::default()
        };
        Self {
            cluster: Cluster {
                pods: vec![pod("a"), pod("b")],
                controllers: [(id(), controller)].into(),
                ..Cluster::default()
            },
            revisions: Vec::new(),
            unread: Unread::default(),
            history,
            peak: None,
        }
    }

    fn controller(&mut self) -> &mut Controller {
        self.cluster.controllers.get_mut(&id()).unwrap()
    }

    fn had(&mut self, cpu: Allowance, hours: u64) {
        self.revisions.push(Revision {
            created: hours_ago(hours),
            containers: vec![Container {
                cpu,
                ..Container::default()
            }],
            ran_for: None,
        });
    }

    fn advice(&self) -> Advice {
        let mut advice = advise(&Inputs {
            cluster: &self.cluster,
            namespace: None,
            revisions: &[(id(), self.revisions.clone())].into(),
            autoscalers: &[],
            unread: &self.unread,
            histories: &[((id(), String::new()), self.history.clone())].into(),
            peaks: &Peaks::from_iter(self.peak.map(|rps| (("shop".into(), "web".into()), rps))),
            business_peak: None,
            window: WEEK,
            headroom: 0.1,
            now: hours_ago(0),
        });
        advice.remove(0)
    }
}

fn advice(cpu: Allowance, memory: Allowance, history: History, peak: Option<f64>) -> Advice {
    let world = World::new(cpu, memory, history);
    World { peak, ..world }.advice()
}

fn burstable(cpu: Allowance, history: History, peak: Option<f64>) -> Advice {
    advice(cpu, Allowance::default(), history, peak)
}

#[test]
fn a_low_average_with_tall_bursts_gets_a_low_request_and_a_high_limit() {
    let advice = burstable(allowance(1000, 2000), history(0.1, 3.0), None);
    assert_eq!(advice.advised, allowance(110, 3300));
    assert_eq!(advice.step, Some(allowance(500, 3300)));
    assert_eq!(advice.cores_freed, Some(1.78));
}

#[test]
fn a_limit_that_hid_the_demand_is_said_to_and_is_exceeded() {
    let throttled = History {
        throttled: throttled(0.3),
        ..history(0.4, 0.45)
    };
    let advice = burstable(allowance(400, 500), throttled.clone(), None);
    assert_eq!(advice.notes, [Note::DemandHidden]);
    assert_eq!(advice.advised.limit, Some(550));

    let raised_since = burstable(allowance(400, 750), throttled, None);
    assert_eq!(raised_since.notes, []);
}

#[test]
fn a_short_history_gives_no_number() {
    let short = History {
        length: Duration::from_hours(23),
        ..history(0.1, 1.0)
    };
    let advice = burstable(allowance(1000, 0), short, None);
    assert_eq!((advice.advised, advice.step), (Allowance::default(), None));
    assert!(matches!(advice.notes[..], [Note::ShortHistory { .. }]));
}

#[test]
fn a_peak_is_shared_by_the_replicas_and_needs_a_good_fit() {
    let sized = |points, point: fn(f64) -> (f64, f64)| {
        let load = (0..points).map(f64::from).map(point).collect();
        let history = History {
            load,
            ..history(0.3, 1.0)
        };
        burstable(allowance(500, 0), history, Some(600.0))
    };
    let linear = |x| (x, 0.1 + 0.003 * x);
    let advice = sized(100, linear);
    assert_eq!(advice.advised, allowance(1100, 1870));
    assert!(matches!(advice.notes[..], [Note::Extrapolated { .. }]));

    let seen_higher = sized(1000, linear).notes;
    assert!(matches!(seen_higher[..], [Note::BelowWhatWasSeen { .. }]));

    for advice in [
        sized(29, linear),
        sized(100, |x| (x, x % 7.0)),
        sized(100, |x| (x, 1.0 - 0.003 * x)),
        sized(100, |x| (x, 0.3)),
        sized(100, |x| (50.0, x)),
        sized(100, |_| (0.0, 0.0)),
    ] {
        assert_eq!(advice.advised, Allowance::default());
        assert!(matches!(advice.notes[..], [Note::NoFit(_)]), "{advice:?}");
    }
}

#[test]
fn each_doubt_withholds_a_cut_and_says_why() {
    type Change = fn(&mut World);
    let cases: [(Change, Note); 8] = [
        (
            |w| w.controller().template.containers[0].cpu.request = None,
            Note::NotFromTemplate,
        ),
        (|w| w.controller().owned = true, Note::ForeignController),
        (|w| w.history.busiest_length /= 8, Note::BusiestUnknown),
        (
            |w| w.history.throttled.highest = None,
            Note::Unknown("throttling"),
        ),
        (
            |w| w.history.average.highest = None,
            Note::Unknown("use of CPU"),
        ),
        (
            |w| w.history.average.recent = None,
            Note::Unknown("recent use of CPU"),
        ),
        (
            |w| w.unread.safeguards = Some("no".into()),
            Note::Unread("no".into()),
        ),
        (
            |w| {
                w.had(allowance(2000, 0), 100);
                w.had(allowance(1000, 0), 23);
            },
            Note::JustChanged,
        ),
    ];
    for (change, note) in cases {
        let mut world = World::new(allowance(1000, 0), Allowance::default(), history(0.1, 1.0));
        // It was rolled back long ago, which holds nothing up.
        world.had(allowance(1000, 0), 300);
        world.had(allowance(3000, 0), 200);
        assert_eq!(world.advice().step, Some(allowance(500, 0)));
        change(&mut world);
        let advice = world.advice();
        assert_eq!((advice.step, advice.notes), (None, vec![note]));
    }
}

#[test]
fn a_limit_is_not_lowered_before_a_start_has_been_seen() {
    let mut world = World::new(allowance(1500, 1500), allowance(1, 1), history(0.05, 0.1));
    assert_eq!(world.advice().step, Some(allowance(750, 750)));
    (world.cluster.pods.iter_mut()).for_each(|pod| pod.created = Some(hours_ago(200)));
    assert_eq!(world.advice().advised, allowance(1500, 1500));
}

#[test]
fn a_peak_is_sized_for_the_busiest_replica() {
    let mut history = history(0.3, 1.0);
    history.load = Vec::from_iter((0..100).map(f64::from).map(|x| (x, 0.003 * x)));
    history.busiest.regular = Some(0.54);
    let advice = burstable(allowance(500, 0), history, Some(400.0));
    assert_eq!(advice.advised.request, Some(1188));
}

#[test]
fn whole_guaranteed_cores_stay_whole() {
    let advice = advice(
        allowance(4000, 4000),
        allowance(1, 1),
        history(1.0, 2.2),
        None,
    );
    assert_eq!(advice.step, Some(allowance(3000, 3000)));
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(7), ..Config::default() })]

    #[test]
    fn a_step_is_bounded_adds_no_limit_and_keeps_the_class(
        request in prop_oneof![Just(0), Just(1000), 1..8000i64],
        above in prop::option::of(prop_oneof![Just(0), 0..4000i64]),
        memory in prop_oneof![Just((0, 0)), Just((5, 5)), Just((5, 9))],
        usage in 0.0..8.0,
        burst in prop::option::of(0.0..16.0),
        share in prop_oneof![Just(0.0), Just(0.5)],
    ) {
        let now = allowance(request, above.map_or(0, |above| request + above));
        let history = History { throttled: throttled(share), burst_cores: burst, ..history(usage, 0.0) };
        let advice = advice(now, allowance(memory.0, memory.1), history, None);
        if let Some(cpu) = advice.step {
            let class = |cpu| World::new(cpu, advice.container.memory, History::default()).cluster.pods[0].qos();
            prop_assert_eq!(class(cpu), class(now));
            prop_assert_eq!(cpu.limit.is_some(), now.limit.is_some());
            prop_assert!(cpu.limit.is_none() || cpu.request <= cpu.limit);
            for (before, after) in [(now.request, cpu.request), (now.limit, cpu.limit)] {
                match (before, after) {
                    (Some(a), Some(b)) => prop_assert!(a <= 2 * b && b <= 2 * a, "{a} to {b}"),
                    (_, after) => prop_assert!(after <= Some(500)),
                }
            }
        }
    }

    #[test]
    fn a_step_stays_within_the_namespace_and_the_node_and_starves_nothing(
        request in prop_oneof![Just(2000), 100..3000i64],
        is_guaranteed: bool,
        usage in 0.0..8.0f64,
        highest in 0.0..2.0f64,
        (min, ratio) in (0..100i64, 2..6i64),
        (spare_quota, spare_cores) in (0..4000i64, 0..4000i64),
    ) {
        let now = allowance(request, if is_guaranteed { request } else { 2 * request });
        let mut world = World::new(now, allowance(1, 1), history(usage, usage));
        world.history.busiest.highest = Some(usage + highest);
        let (min, namespace) = (request * min / 100, "shop".to_owned());
        let bounds = vec![Bounds {
            is_of_pod: false, resource: Resource::Cpu, min: Some(min), max: None,
            max_ratio: Some(ratio * 1000), default: Allowance::default(),
        }];
        let cluster = &mut world.cluster;
        cluster.limit_ranges.push(LimitRange { namespace: namespace.clone(), name: "l".into(), bounds });
        let (hard, used) = (cpu(2 * request + spare_quota), cpu(2 * request));
        cluster.quotas.push(Quota { namespace, hard, used, ..Quota::default() });
        let allocatable = cpu(2 * request + spare_cores);
        cluster.nodes.push(Node { name: "n".into(), in_service: true, allocatable, ..Node::default() });

        if let Some(Allowance { request: Some(new), limit: Some(limit) }) = world.advice().step {
            prop_assert!(min <= new && new <= limit && limit <= ratio * new);
            prop_assert!(2 * (new - request) <= spare_quota.min(spare_cores));
            prop_assert!(new >= request || new as f64 >= 1000.0 * (usage + highest));
            prop_assert_eq!(new == limit, is_guaranteed);
            prop_assert!(!is_guaranteed || (new % 1000 == 0) == (request % 1000 == 0));
        }
    }
}
