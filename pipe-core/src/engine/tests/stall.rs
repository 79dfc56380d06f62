use std::time::Duration;

use proptest::prelude::*;

use crate::fixtures::*;
use crate::model::cause::Cause;
use crate::model::sample::{Activity, Sample};
use crate::model::stall::{Delays, Stall};

fn stall_of(samples: Vec<Sample>) -> Stall {
    snapshot(samples, &[]).rows[0].stall
}

fn lasting(activity: Activity, seconds: usize) -> Vec<Sample> {
    let sample = second()
        .describing(1, host("/a"))
        .describing(2, host("/b"))
        .with(activity);
    sample.lasting(seconds)
}

#[track_caller]
fn assert_about(actual: Duration, milliseconds: f64) {
    let off = actual.as_secs_f64() * 1000.0 / milliseconds;
    assert!(
        (0.92..1.08).contains(&off),
        "{actual:?}, not {milliseconds} ms"
    );
}

const SHORT: Duration = Duration::from_micros(100);

#[test]
fn a_freeze_counts_for_its_time_and_not_as_one_wait_among_thousands() {
    let activity = ran(1, 200).frozen(60, 1, 1).often_behind(2, 2000, SHORT);
    let row = &snapshot(lasting(activity, 10), &[]).rows[0];
    assert!(row.waits.p99 < ms(1));
    // Most arrivals meet from 0 to 60 ms, so 1% meet over 59.
    assert_about(row.stall.p99, 59.0);
    assert_eq!(row.stall.main_cause, Cause::Throttled);
    assert!(row.stall.by_cause[Cause::Neighbor] <= SHORT * 2);
}

/// One freeze of 80 ms in so many seconds, each with so many milliseconds of CPU.
fn frozen_once_in(seconds: usize, cpu: u32) -> Duration {
    let calm = || ran(1, cpu).often_behind(2, 100, SHORT);
    let frozen = lasting(calm().frozen_in(1, 80, 1, 1), 1);
    stall_of([frozen, lasting(calm(), seconds - 1)].concat()).p99
}

#[test]
fn a_rare_freeze_makes_the_p99_only_if_it_takes_over_a_hundredth_of_the_time() {
    // The slowest 1% are 40 ms of arrivals. Those of 9 ms meet it all, and the others over 48 ms.
    assert_about(frozen_once_in(4, 10), 48.0);
    assert!(frozen_once_in(10, 10) < ms(1));
}

#[test]
fn a_freeze_also_delays_those_who_come_while_its_backlog_is_worked_off() {
    // Half busy, it needs 80 ms more to catch up. Of the 160 ms, the first 40 meet over 60 ms.
    assert_about(frozen_once_in(4, 500), 60.0);
}

#[test]
fn the_request_that_spends_the_quota_meets_the_whole_freeze() {
    // Of those who come later, the slowest 1% would meet only 5 ms.
    let activity = ran(1, 300)
        .often_behind(2, 49, SHORT)
        .frozen_in(1, 12, 1, 1);
    assert_about(stall_of(lasting(activity, 10)).p99, 12.0);
    // One that hardly sleeps is not taken for a single request that all others wait behind.
    assert!(stall_of(lasting(ran(1, 900).frozen_in(1, 3, 1, 1), 10)).p99 < ms(1));
}

#[test]
fn one_frozen_cpu_does_not_hold_up_a_whole_second_of_a_container_that_uses_several() {
    assert!(frozen_once_in(20, 2000) < ms(1));
}

#[test]
fn a_request_that_finds_it_asleep_meets_a_whole_wake_up() {
    // It waits for under 1% of the time, but every time that it wakes.
    assert_about(stall_of(lasting(ran(1, 1).behind(2, 8), 10)).p99, 8.0);
}

#[test]
fn the_frozen_part_of_a_wait_is_not_blamed_on_another_cause() {
    // Each of twenty threads waits 90 ms: 60 frozen, and 30 behind the others.
    let mut activity = ran(1, 400).frozen(60, 1, 0);
    (0..200).for_each(|_| activity.waits.record(ms(90)));
    activity.waited.throttle = ms(60) * 200;
    activity.waited.holders = vec![(activity.cgroup, ms(30) * 200)];
    let stall = stall_of(lasting(activity, 10));
    assert_about(stall.by_cause[Cause::Own], 29.0);
    assert_eq!(stall.main_cause, Cause::Throttled);
}

#[test]
fn the_tail_has_its_own_cause_whatever_takes_most_time() {
    let activity = ran(1, 400)
        .frozen_in(1, 50, 1, 1)
        .often_behind(1, 2000, SHORT);
    let row = &snapshot(lasting(activity, 10), &[]).rows[0];
    assert_eq!(row.usage.waited.largest(), Cause::Own);
    assert_eq!(row.stall.main_cause, Cause::Throttled);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn exported_counts_never_fall_and_agree_with_the_p99(
        waits in prop::collection::vec((1e-4..0.5f64, 0.02..0.4f64, any::<bool>()), 1..12),
    ) {
        let (mut delays, mut arrivals) = (Delays::default(), Duration::ZERO);
        let mut before = delays.of_requests(arrivals).0;
        for (length, share, is_whole) in waits {
            match is_whole {
                true => delays.meet_whole(length, share),
                false => delays.meet_rest(length, share),
            }
            arrivals += Duration::from_secs(100);
            let now = delays.of_requests(arrivals).0;
            prop_assert!(before.iter().all(|(bucket, count)| now.get(bucket) >= count));
            before = now;
        }
        let expected = arrivals.as_millis() as u64;
        prop_assert!((expected - 200..=expected).contains(&before.total()));
        let over_a_millisecond: u64 = before.iter().filter(|it| it.0 > 80).map(|it| it.1).sum();
        let exact = delays.longer_than(1.0 / 1024.0) * 1000.0;
        prop_assert!((over_a_millisecond as f64 - exact).abs() < 80.0);
    }
}
