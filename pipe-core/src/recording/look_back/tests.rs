//! `cargo xtask bench look-back` does the same at full size, with 16 MiB and up to 2,500 containers.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use fastrand::Rng;

use super::*;
use crate::analysis::report::report;
use crate::analysis::what_if::try_out;
use crate::engine::Window;
use crate::fixtures::{ms, named, ran, second};
use crate::model::advice::Diagnosis;
use crate::model::cause::Cause;
use crate::model::report::{AdvisedLimit, Finding, Verdict};
use crate::model::sample::Activity;
use crate::model::snapshot::Snapshot;
use crate::model::stall::DEFAULT_BUDGET;
use crate::model::trial::{Outlook, Trial};
use crate::recording::encoder::{NodeEncoder, end_frame};
use crate::recording::fixtures::{decode, node, run, run_with_scheduling, seconds_of};
use crate::recording::frame::file_header;
use crate::recording::{FrameCounts, NodeIndex};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

/// Calls `after_each` with the number of samples so far.
fn feed(
    look_back: &mut LookBack,
    samples: &[Sample],
    mut after_each: impl FnMut(&LookBack, usize),
) {
    let mut encoder = NodeEncoder::new(NodeIndex(0), node("n1"));
    for (so_far, sample) in (1..).zip(samples) {
        look_back.push(sample, &encoder.encode(sample).unwrap());
        let kept: usize = look_back.kept.iter().map(Kept::bytes).sum();
        assert!(kept + weigh(&look_back.opening) <= look_back.max_bytes);
        after_each(look_back, so_far);
    }
}

/// As a reader of the stream gets it.
fn read(look_back: &LookBack, wanted: Duration) -> Vec<Sample> {
    let (excerpt, mut counts) = (look_back.last(wanted), FrameCounts::default());
    (excerpt.frames.iter()).for_each(|frame| counts.add(Kind::of(frame)));
    let ends = [file_header(), end_frame(&counts).unwrap()];
    let stream = [&ends[..1], &excerpt.frames, &ends[1..]].concat().concat();
    let ([samples, _], damage) = decode(&stream).unwrap();
    assert_eq!(damage, Default::default());
    assert_eq!(excerpt.duration, samples.iter().map(|it| it.duration).sum());
    samples
}

fn kept_of(samples: &[Sample], max_bytes: usize) -> Vec<Sample> {
    let mut look_back = LookBack::new(HOUR, max_bytes);
    feed(&mut look_back, samples, |_, _| {});
    read(&look_back, HOUR)
}

fn snapshot(samples: &[Sample]) -> Snapshot {
    let mut window = Window::new(node("n1"), &[0.2]);
    window.find_incidents(DEFAULT_BUDGET);
    samples.iter().for_each(|sample| window.add(sample));
    window.snapshot()
}

fn finding(samples: &[Sample], label: &str) -> Finding {
    let nodes = [snapshot(samples)];
    let mut report = report(&nodes, &Default::default(), DEFAULT_BUDGET);
    let (limit, trial) = (Some(0.2), Trial::default());
    try_out(&mut report, &nodes, &[Trial { limit, ..trial }]);
    let mut findings = report.findings.into_iter();
    (findings.find(|it| it.row.container.label() == label)).unwrap()
}

fn totals(samples: &[Sample]) -> BTreeMap<String, String> {
    let rows = snapshot(samples).rows.into_iter().map(|row| {
        let times = (row.usage.cpu, row.usage.waited, row.caused, row.interrupted);
        let totals = (times, row.waits, row.episodes, row.throttled);
        (row.container.label(), format!("{totals:?}"))
    });
    rows.collect()
}

/// Containers that each wait a little for three others, and for a cgroup nested in their own.
/// `change` gets the second and each container's activity.
fn busy_node(
    containers: u64,
    seconds: u64,
    mut change: impl FnMut(u64, Activity) -> Activity,
) -> Vec<Sample> {
    let mut random = Rng::with_seed(1);
    let mut sample = |now: u64| {
        let mut sample = second();
        sample.ended_at = UNIX_EPOCH + Duration::from_secs(1_798_167_601 + now);
        for id in 1..=containers {
            if now == 0 {
                let container = named(&format!("app-{id}"), id);
                sample = (sample.describing(1000 + id, container.clone().nested("inner")))
                    .describing(id, container);
            }
            let mut activity = ran(id, random.u32(200..400));
            for holder in [0; 3].map(|_| random.u64(1..=containers)) {
                let each = Duration::from_nanos(random.u64(10_000..900_000));
                activity = activity.often_behind(holder, 2, each);
            }
            activity = change(now, activity.often_behind(1000 + id, 1, ms(1) / 100));
            merge::add_up(&mut activity.waited.holders);
            sample = sample.with(activity);
        }
        sample
    };
    (0..seconds).map(&mut sample).collect()
}

#[test]
fn an_excerpt_opens_with_the_names_current_at_its_start_and_stays_within_the_history() {
    let (samples, truth) = (run(0, 150), seconds_of(&run(0, 150)));
    for (history, wanted) in [(900, 7), (20, 900)] {
        let mut look_back = LookBack::new(SECOND * history, MAX_BYTES);
        feed(&mut look_back, &samples, |look_back, so_far| {
            let start = so_far.saturating_sub(history.min(wanted) as usize);
            let got = seconds_of(&read(look_back, SECOND * wanted));
            assert_eq!(got, truth[start..so_far]);
        });
    }
}

#[test]
fn it_keeps_interrupted_time_but_not_scheduling() {
    let mut samples = run_with_scheduling(3);
    let kept = kept_of(&samples, MAX_BYTES);
    samples.iter_mut().for_each(|it| it.scheduling = None);
    assert_eq!(kept, samples);
}

#[test]
fn any_excerpt_of_merged_samples_has_the_totals_and_names_of_its_seconds() {
    let samples = run_with_scheduling(900);
    let mut look_back = LookBack::new(SECOND * 400, 32 << 10);
    feed(&mut look_back, &samples, |look_back, so_far| {
        if so_far % 150 > 0 {
            return;
        }
        for wanted in [30, 170, 400] {
            let got = read(look_back, SECOND * wanted);
            let held = got.iter().map(|it| it.duration.as_secs()).sum::<u64>() as usize;
            assert!((so_far.min(wanted as usize)..=wanted as usize + 100).contains(&held));

            let mut truth = samples[..so_far].to_vec();
            let earlier = truth.drain(..so_far - held).flat_map(|it| it.described);
            let earlier: Vec<_> = earlier.collect();
            truth[0].described.splice(..0, earlier);
            assert_eq!(totals(&got), totals(&truth), "{wanted} s at {so_far}");
            assert_eq!(snapshot(&got).losses, snapshot(&truth).losses);
        }
    });
    let merged = |it: &Sample| it.merged.is_some();
    assert!(read(&look_back, HOUR).iter().any(merged));
}

#[test]
fn an_incident_keeps_its_seconds_beside_a_job_that_is_always_throttled() {
    let (incident, mut random) = (600..610, Rng::with_seed(2));
    let samples = busy_node(12, 3600, |now, activity| match activity.cgroup.0 {
        1 => activity.frozen(random.u64(40..70), 1, 1),
        2 if incident.contains(&now) => activity.often_behind(3, 20, ms(15)),
        _ => activity,
    });
    let kept = kept_of(&samples, 128 << 10);
    assert!(kept.len() < 300, "{}", kept.len());
    assert_eq!(totals(&kept), totals(&samples));
    assert!(samples[600..610].iter().all(|second| kept.contains(second)));

    let [merged, whole] = [&kept, &samples].map(|it| finding(it, "shop/app-2/app"));
    assert_eq!(merged.row.incidents, whole.row.incidents);
    assert_eq!(merged.row.incidents.listed.len(), 1);
    assert_eq!(merged.row.culprits, whole.row.culprits);
    assert_eq!(merged.verdict, Verdict::Harmed(Cause::Neighbor));

    // Merged samples have no slices to replay.
    assert_eq!(merged.outlooks, [Outlook::Unknown]);
    assert_eq!(merged.advised_limit, AdvisedLimit::Unknown);
    assert_ne!(whole.outlooks, [Outlook::Unknown]);
}

#[test]
fn an_incident_that_lasts_outweighs_single_seconds_that_are_as_bad() {
    let (incident, mut random) = (600..610, Rng::with_seed(2));
    let samples = busy_node(12, 3600, |now, activity| {
        let is_held_up = match activity.cgroup.0 {
            2 => incident.contains(&now),
            _ => random.u32(..100) == 0,
        };
        let activity = activity.frozen(random.u64(40..50), 1, 1);
        match is_held_up {
            true => activity.often_behind(3, 14, ms(15)),
            false => activity,
        }
    });
    let kept = kept_of(&samples, 128 << 10);
    assert!(samples[600..610].iter().all(|second| kept.contains(second)));
}

#[test]
fn lesser_culprits_go_to_other_without_changing_a_total_or_hiding_the_main_one() {
    let samples = busy_node(60, 400, |_, activity| match activity.cgroup.0 {
        2 => activity.often_behind(3, 1, ms(1)),
        _ => activity,
    });
    let kept = kept_of(&samples, 128 << 10);
    assert_eq!(totals(&kept), totals(&samples));
    let culprits = finding(&kept, "shop/app-2/app").row.culprits;
    let (main, rest) = (&culprits[0], culprits.last().unwrap());
    assert_eq!(main.container.label(), "shop/app-3/app");
    assert!(rest.container.is_other() && rest.held > main.held);
}

#[test]
fn a_limit_that_was_raised_since_merged_samples_is_not_blamed_for_them() {
    let mut samples = busy_node(12, 600, |now, activity| match activity.cgroup.0 {
        1 if now < 300 => activity.frozen(60, 1, 1),
        _ => activity,
    });
    for (at, cores) in [(0, 0.3), (300, 1.5)] {
        let limited = named("app-1", 1).limited_to(cores);
        samples[at] = samples[at].clone().describing(1, limited);
    }
    let merged = |seconds: &[Sample]| {
        let mut merger = Merger::default();
        seconds.iter().for_each(|it| merger.add(it.clone()));
        let described = seconds.iter().flat_map(|it| it.described.clone()).collect();
        let sum = merger.finish(usize::MAX, &[]).unwrap();
        Sample { described, ..sum }
    };
    let mut kept = Vec::from_iter(samples[..560].chunks(80).map(merged));
    kept.extend_from_slice(&samples[560..]);
    let diagnosis = finding(&kept, "shop/app-1/app").advice.diagnosis;
    let Diagnosis::FrozenUntilChange { former_cores, .. } = diagnosis else {
        panic!("{diagnosis:?}");
    };
    assert_eq!(former_cores, 0.3);
}

#[test]
fn what_no_merging_can_fit_is_dropped_oldest_first() {
    let mut samples = second().lasting(600);
    for (now, sample) in (0..).zip(&mut samples) {
        sample.ended_at += SECOND * now as u32;
        for id in (1..=20).map(|job| now * 20 + job) {
            let job = sample
                .clone()
                .describing(id, named(&format!("job-{id}"), id));
            *sample = job.with(ran(id, 1)).removing(id);
        }
    }
    let kept = kept_of(&samples, 64 << 10);
    let held = kept.iter().map(|it| it.duration.as_secs()).sum::<u64>() as usize;
    assert!((20..600).contains(&held), "{held}");
    assert_eq!(totals(&kept), totals(&samples[600 - held..]));
}
