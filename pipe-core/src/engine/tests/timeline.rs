use std::time::Duration;

use crate::engine::timeline::{COLUMNS, POINTS, Past, Timeline};
use crate::fixtures::{host, ran, second};
use crate::model::container::Container;
use crate::model::focus::Selection;
use crate::model::history::{Axis, Track, WorstWait};
use crate::model::sample::Sample;
use crate::recording::fixtures::run;

/// The timeline, and the track of the run's throttled container.
fn follow(past: Past, samples: &[Sample]) -> (Axis, Track) {
    let mut timeline = Timeline::new(past);
    (samples.iter()).for_each(|sample| timeline.add(sample, &Selection::default()));
    let track = timeline.track(&Container::around(&samples[0].described[1].1));
    (timeline.axis().clone(), track)
}

fn episodes(track: &Track) -> u32 {
    track.columns.iter().flat_map(|(_, c)| c.episodes.0).sum()
}

#[test]
fn merging_columns_keeps_every_count_and_the_tallest_burst() {
    let samples = run(0, 1000);
    let (axis, track) = follow(Past::Merged, &samples);
    assert_eq!(axis.column_width, Duration::from_secs(8));
    assert_eq!(track.columns.iter().count(), 125);
    assert_eq!(episodes(&track), 10_000);

    let slices = || samples.iter().flat_map(|s| &s.activity[2].cpu_slices);
    let points = || track.points.iter().map(|(_, point)| point);
    assert!(points().count() <= POINTS as usize);
    assert_eq!(points().map(|p| p.most).max(), slices().max().copied());
    let used: u64 = slices().map(|&used| u64::from(used)).sum();
    assert_eq!(points().map(|p| p.sum).sum::<u64>(), used);
}

#[test]
fn a_sample_that_was_held_up_is_spread_over_its_seconds() {
    let mut samples = run(0, 5);
    samples.drain(1..3);
    samples[1].duration *= 3;
    let (_, track) = follow(Past::Merged, &samples);
    let counts = track.columns.iter().map(|(_, c)| c.episodes.0.iter().sum());
    assert_eq!(counts.collect::<Vec<u32>>(), [10, 4, 3, 3, 10]);
}

#[test]
fn a_sliding_timeline_forgets() {
    let (axis, track) = follow(Past::Dropped, &run(0, 1000));
    assert_eq!(episodes(&track), 10 * COLUMNS);
    let age = |wait: &WorstWait| (axis.span - wait.ended).as_secs();
    assert!(track.worst_waits.iter().map(age).max().unwrap() <= COLUMNS.into());
}

#[test]
fn lost_seconds_leave_a_gap_and_a_clock_that_jumps_costs_no_memory() {
    let mut samples = run(0, 9);
    samples.drain(3..5);
    let (_, track) = follow(Past::Merged, &samples);
    let idle = track
        .columns
        .iter()
        .filter(|(_, c)| c.waited.total().is_zero());
    assert_eq!(Vec::from_iter(idle.map(|(index, _)| index)), [3, 4]);

    samples[4].ended_at += Duration::from_secs(1 << 32);
    for past in [Past::Merged, Past::Dropped] {
        assert!(follow(past, &samples).1.columns.iter().count() <= COLUMNS as usize);
    }
}

#[test]
fn among_thousands_of_containers_each_gets_fewer_columns() {
    let crowd = (1..=2000).fold(second(), |sample, id| {
        (sample.describing(id, host(&format!("/{id}")))).with(ran(id, 1).frozen(10, 1, 1))
    });
    let mut samples = vec![crowd];
    samples.extend(second().with(ran(2, 1).frozen(10, 1, 1)).lasting(99));
    let per_second = episodes(&follow(Past::Merged, &samples[..1]).1);

    let (axis, track) = follow(Past::Merged, &samples);
    assert_eq!(axis.column_width, Duration::from_secs(4));
    assert_eq!(episodes(&track), 100 * per_second);
    assert!(track.points.iter().count() <= 160);
    assert_eq!(
        episodes(&follow(Past::Dropped, &samples[..41]).1),
        40 * per_second
    );
}
