use crate::fixtures::*;
use crate::model::snapshot::Replay;

fn replay(seconds: impl IntoIterator<Item = [u32; 10]>, limits: &[f64]) -> Replay {
    let sample = |slices| {
        let activity = ran(1, 0).in_slices(slices);
        second().describing(1, host("/a")).with(activity)
    };
    let samples = seconds.into_iter().map(sample);
    snapshot(samples, limits).rows.remove(0).replay
}

fn ratios(replay: &Replay) -> Vec<f64> {
    let predictions = replay.predictions.iter();
    predictions.map(|it| it.throttled_period_ratio).collect()
}

#[test]
fn unfinished_work_is_carried_over_and_idle_periods_are_not_counted() {
    // Under 0.3 cores, 100 ms of work is throttled three times, ends in a fourth period, and the
    // kernel counts a fifth before it stops the timer.
    let replay = replay([[100, 0, 0, 0, 0, 0, 0, 0, 0, 0]; 10], &[0.05, 0.3, 1.0]);
    assert_eq!(ratios(&replay), [1.0, 0.6, 0.0]);
    assert_eq!((replay.periods, replay.sufficient_cores), (20, 1.0));
}

#[test]
fn the_backlog_drains_through_seconds_without_activity() {
    let burst = ran(1, 0).in_slices([0, 0, 0, 0, 0, 0, 0, 0, 0, 200]);
    let first = second().describing(1, host("/a")).with(burst);
    let snapshot = snapshot([first, second(), second(), second()], &[0.1]);
    assert_eq!(ratios(&snapshot.rows[0].replay), [19.0 / 21.0]);
}

#[test]
fn the_advised_limit_is_the_smallest_that_throttles_under_one_percent() {
    let seconds = |bursts: usize| {
        let burst = [20, 20, 20, 20, 43, 0, 20, 20, 20, 20];
        (0..100).map(move |at| if at < bursts { burst } else { [20; 10] })
    };
    assert_eq!(replay(seconds(9), &[]).sufficient_cores, 0.22);
    let replay = replay(seconds(10), &[0.4, 0.45]);
    assert_eq!(replay.sufficient_cores, 0.45);
    assert_eq!(ratios(&replay), [0.01, 0.0]);
}
