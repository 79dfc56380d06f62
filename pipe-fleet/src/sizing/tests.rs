use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::advice::{Advice, Note};
use super::advisor::{Inputs, advise};
use super::history::{History, Peaks};
use super::step;
use crate::cluster::model::{Allowance, Container, Controller, Pod, WorkloadId, qos};

const WEEK: Duration = Duration::from_hours(7 * 24);

fn allowance(request: i64, limit: i64) -> Allowance {
    let some = |amount| (amount > 0).then_some(amount);
    Allowance {
        request: some(request),
        limit: some(limit),
    }
}

fn history(usage_cores: f64, burst_cores: f64) -> History {
    History {
        length: WEEK,
        usage_cores,
        burst_cores: Some(burst_cores),
        ..History::default()
    }
}

/// For two replicas of a Deployment with one container.
fn advice(cpu: Allowance, memory: Allowance, history: History, peak: Option<f64>) -> Advice {
    let workload = WorkloadId {
        namespace: "shop".into(),
        kind: "deployment".into(),
        name: "web".into(),
    };
    let containers = vec![Container {
        cpu,
        memory,
        ..Container::default()
    }];
    let pod = Pod {
        workload: Some(workload.clone()),
        containers: containers.clone(),
        ..Pod::default()
    };
    let controller = Controller {
        containers,
        ..Controller::default()
    };
    let mut advice = advise(&Inputs {
        pods: &[pod.clone(), pod],
        controllers: &[(workload.clone(), controller)].into(),
        autoscalers: &[],
        histories: &[((workload, String::new()), history)].into(),
        peaks: &Peaks::from_iter(peak.map(|rps| (("shop".into(), "web".into()), rps))),
        window: WEEK,
        headroom: 0.1,
    });
    advice.remove(0)
}

fn burstable(cpu: Allowance, history: History, peak: Option<f64>) -> Advice {
    advice(cpu, Allowance::default(), history, peak)
}

#[test]
fn a_low_average_with_tall_bursts_gets_a_low_request_and_a_high_limit() {
    let advice = burstable(allowance(1000, 2000), history(0.1, 3.0), None);
    assert_eq!(advice.advised, allowance(110, 3300));
    assert_eq!(advice.step, Some(allowance(500, 3300)));
    assert_eq!(advice.cores_freed(), Some(1.78));
}

#[test]
fn a_limit_that_hid_the_demand_is_said_to_and_is_exceeded() {
    let throttled = History {
        throttled: 0.3,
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
fn there_is_no_patch_for_what_the_template_does_not_decide() {
    let cpu = allowance(1000, 0);
    let template = |cpu, owned| Controller {
        containers: vec![Container {
            cpu,
            ..Container::default()
        }],
        owned,
        ..Controller::default()
    };
    for (controller, note) in [
        (template(allowance(0, 0), false), Note::NotFromTemplate),
        (template(cpu, true), Note::ForeignController),
    ] {
        let mut advice = [burstable(cpu, history(0.1, 1.0), None)];
        assert!(advice[0].step.take().is_some());
        let containers = vec![advice[0].container.clone()];
        let pod = Pod {
            containers,
            ..Pod::default()
        };
        step::add(&mut advice, &pod, Some(&controller), None);
        assert_eq!((advice[0].step, &advice[0].notes[..]), (None, &[note][..]));
    }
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
        throttled in prop_oneof![Just(0.0), Just(0.5)],
    ) {
        let now = allowance(request, above.map_or(0, |above| request + above));
        let history = History { throttled, burst_cores: burst, ..history(usage, 0.0) };
        let advice = advice(now, allowance(memory.0, memory.1), history, None);
        if let Some(cpu) = advice.step {
            let patched = Container { cpu, ..advice.container.clone() };
            prop_assert_eq!(qos(&[patched]), qos(&[advice.container]));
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
}
