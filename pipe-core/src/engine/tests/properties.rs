//! Random histories of starts, restarts, late names, removals and shifting culprits.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, UNIX_EPOCH};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::engine::{Bounds, Clip, Counters, Window};
use crate::fixtures::*;
use crate::model::cause::Cause;
use crate::model::metrics::Metrics;
use crate::model::sample::{Activity, LongWait, Sample};
use crate::model::snapshot::Row;

#[derive(Clone, Debug)]
enum Event {
    Start { owner: u64, is_named: bool },
    Name(usize),
    Remove(usize),
    Wait(usize, Vec<(usize, u64)>),
    Freeze(usize, u64),
    Rest(usize),
}

fn history() -> impl Strategy<Value = Vec<Sample>> {
    let which = || 0..64usize;
    let event = prop_oneof![
        3 => (0..16u64, any::<bool>()).prop_map(|(owner, is_named)| Event::Start { owner, is_named }),
        2 => which().prop_map(Event::Name),
        1 => which().prop_map(Event::Remove),
        8 => (0..3usize, vec((which(), 1..400u64), 1..6)).prop_map(|(a, b)| Event::Wait(a, b)),
        2 => (which(), vec((which(), 1..400u64), 1..6)).prop_map(|(a, b)| Event::Wait(a, b)),
        1 => (which(), 1..200u64).prop_map(|(a, b)| Event::Freeze(a, b)),
        1 => (1..40usize).prop_map(Event::Rest),
    ];
    vec(event, 50..200).prop_map(samples)
}

fn samples(events: Vec<Event>) -> Vec<Sample> {
    let describe = |id, owner: u64, is_named| match owner {
        ..6 => host(&format!("/service{owner}")),
        _ if is_named => named(&format!("w{}-{owner}", owner / 2), id),
        _ => unnamed(&format!("w{}-{owner}", owner / 2), id),
    };
    let mut live = vec![(0, 0)];
    let mut samples = Vec::new();
    for (serial, event) in (1..).zip(events) {
        let pick = |at: usize| live[at % live.len()];
        match event {
            Event::Start { owner, is_named } => {
                live.insert(live.len() - 1, (serial, owner));
                let sample = second().describing(serial, describe(serial, owner, is_named));
                samples.push(sample.with(ran(serial, 3).woken_in(1)));
            }
            Event::Name(at) | Event::Remove(at) if pick(at).0 == 0 => {}
            Event::Name(at) => {
                let (id, owner) = pick(at);
                samples.push(second().describing(id, describe(id, owner, true)));
            }
            Event::Remove(at) => {
                let (id, _) = live.remove(at % live.len());
                samples.push(second().with(ran(id, 1).woken_in(2)).removing(id));
            }
            Event::Wait(at, holders) => {
                let wait = |victim: Activity, (by, held)| victim.behind(pick(by).0, held);
                samples.push(second().with(holders.into_iter().fold(ran(pick(at).0, 9), wait)));
            }
            Event::Freeze(at, time) => {
                samples.push(second().with(ran(pick(at).0, 9).frozen(time, 1, 2)));
            }
            Event::Rest(seconds) => samples.extend(second().lasting(seconds)),
        }
    }
    samples.extend(second().lasting(10));
    samples
}

fn all_waiting(samples: &[Sample]) -> Duration {
    let activity = samples.iter().flat_map(|sample| &sample.activity);
    activity.map(|activity| activity.waited.total()).sum()
}

/// Every counter, by container and name.
fn flatten(metrics: &Metrics) -> HashMap<String, BTreeMap<String, u128>> {
    let containers = metrics.containers.iter().map(|totals| {
        let times = [
            ("cpu", totals.cpu),
            ("caused", totals.caused),
            ("throttled", totals.throttled),
            ("wall", totals.throttled_wall),
            ("waited", totals.waited.total()),
            ("neighbor", totals.waited[Cause::Neighbor]),
            ("culprit other", totals.other_culprits),
        ];
        let culprits =
            (totals.culprits.iter()).map(|(it, held)| (format!("culprit {it:?}"), *held));
        let times = times.map(|(name, time)| (name.to_owned(), time));
        let times = (times.into_iter().chain(culprits)).map(|(name, t)| (name, t.as_nanos()));
        let counts = [("waits", &totals.waits), ("bursts", &totals.bursts)];
        let counts = counts.map(|(name, counts)| (name.to_owned(), counts.total().into()));
        (totals.container.label(), times.chain(counts).collect())
    });
    let containers: HashMap<_, _> = containers.collect();
    assert_eq!(containers.len(), metrics.containers.len(), "a name twice");
    containers
}

/// Each row's totals within the bounds. A row goes by its pod, since its name may come later.
fn totals_within(bounds: Bounds, samples: &[Sample]) -> BTreeMap<(String, &'static str), u128> {
    let (mut clip, mut window) = (Clip::new(bounds), Window::new(node(), &[]));
    for sample in samples {
        match clip.take(sample) {
            Some(sample) => window.add(&sample),
            None => window.drop_unfinished(),
        }
    }
    let mut totals = BTreeMap::new();
    for row in window.snapshot().rows {
        let owner = row
            .container
            .pod()
            .map_or(&row.container.cgroup, |it| &it.uid);
        for (name, amount) in [
            ("cpu", row.usage.cpu.as_nanos()),
            ("waited", row.usage.waited.total().as_nanos()),
            ("wakeup", row.usage.waited[Cause::Wakeup].as_nanos()),
            ("throttled", row.throttled.as_nanos()),
            ("waits", row.waits.count.into()),
            ("episodes", row.episodes.count.into()),
        ] {
            *totals.entry((owner.clone(), name)).or_default() += amount;
        }
    }
    totals
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_counter_falls_or_jumps(samples in history()) {
        let mut counters = Counters::new(node());
        let mut scrapes = vec![flatten(&counters.scrape())];
        let mut seen_waiting = 0;
        for sample in &samples {
            counters.add(sample);
            let now = flatten(&counters.scrape());
            for (container, values) in &now {
                // A container that is back within 90 s of leaving the scrape counts on.
                let former = (scrapes.iter().rev().take(91)).find_map(|then| then.get(container));
                let a_minute_ago = scrapes.iter().nth_back(59).and_then(|then| then.get(container));
                let mut increase = BTreeMap::new();
                for (name, value) in values {
                    let was = former.and_then(|values| values.get(name)).unwrap_or(&0);
                    let earlier = a_minute_ago.and_then(|values| values.get(name)).unwrap_or(&0);
                    prop_assert!(value >= was.max(earlier), "{name} of {container} fell");
                    increase.insert(name.as_str(), value - was);
                }
                let culprits = || increase.iter().filter(|(name, _)| name.starts_with("culprit"));
                prop_assert_eq!(culprits().map(|(_, n)| n).sum::<u128>(), increase["neighbor"]);
                prop_assert!(culprits().count() <= 9);
                prop_assert!(former.is_none() || increase["wall"] <= sample.duration.as_nanos());
                seen_waiting += increase["waited"];
            }
            scrapes.push(now);
        }
        prop_assert_eq!(seen_waiting, all_waiting(&samples).as_nanos());
        prop_assert_eq!(counters.scrape().node_waited.total(), all_waiting(&samples));
    }

    #[test]
    fn the_ranges_of_a_recording_add_up_to_the_whole(
        mut samples in history(),
        mut cuts in vec(0.0..1.0f64, 1..6),
    ) {
        let mut now = UNIX_EPOCH;
        for (at, sample) in samples.iter_mut().enumerate() {
            if at % 7 == 3 {
                (sample.duration, sample.slices) = (Duration::from_secs(40), 0);
                sample.merged = Some(Box::default());
            }
            now += sample.duration;
            sample.ended_at = now;
            sample.unfinished_waits = Vec::from_iter(sample.activity.iter().map(|it| LongWait {
                cgroup: it.cgroup,
                thread_id: 1,
                thread_name: String::new(),
                cpu: 0,
                ended_ago: Duration::ZERO,
                duration: it.waited.total(),
                waited: it.waited.clone(),
            }));
        }
        cuts.sort_by(f64::total_cmp);
        let length = now.duration_since(UNIX_EPOCH).unwrap();
        let cuts = cuts.iter().map(|&share| Some(UNIX_EPOCH + length.mul_f64(share)));
        let cuts: Vec<_> = [None].into_iter().chain(cuts).chain([None]).collect();

        let mut sum = BTreeMap::new();
        for ends in cuts.windows(2) {
            for (key, amount) in totals_within(Bounds { from: ends[0], to: ends[1] }, &samples) {
                *sum.entry(key).or_default() += amount;
            }
        }
        prop_assert_eq!(sum, totals_within(Bounds::default(), &samples));
    }

    #[test]
    fn a_window_accounts_for_every_wait(samples in history()) {
        let rows = snapshot(samples.clone(), &[0.1]).rows;
        let sum = |of: fn(&Row) -> Duration| rows.iter().map(of).sum::<Duration>();
        prop_assert_eq!(sum(|row| row.usage.waited.total()), all_waiting(&samples));
        prop_assert_eq!(sum(|row| row.caused), sum(|row| row.usage.waited[Cause::Neighbor]));
        for row in &rows {
            let blamed: Duration = row.culprits.iter().map(|culprit| culprit.held).sum();
            prop_assert_eq!(blamed, row.usage.waited[Cause::Neighbor]);
            prop_assert!(row.culprits.iter().all(|culprit| culprit.id != row.id));
        }
    }
}
