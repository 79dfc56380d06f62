use std::ops::Range;
use std::time::Duration;

use crate::engine::Counters;
use crate::fixtures::*;
use crate::model::metrics::CulpritName;
use crate::model::sample::Sample;

/// Of all cgroups, only those that are not numbered are ever left.
fn counters() -> Counters {
    let mut counters = Counters::new(node());
    counters.add(&second().describing(1, host("/service")).with(ran(1, 1)));
    counters.with_removal_check(|path| path.contains(|it: char| it.is_ascii_digit()))
}

fn beginning(ids: Range<u64>, path: impl Fn(u64) -> String) -> Sample {
    ids.fold(second(), |sample, id| {
        sample.describing(id, host(&path(id))).with(ran(id, 1))
    })
}

/// The second in which jobs begin at this rate, and those of the second before end.
fn jobs(at: u64, rate: u64) -> Sample {
    let first = 1000 + at * rate;
    let sample = beginning(first..first + rate, |id| format!("/ci/{id}/step"));
    (first - rate..first).fold(sample, Sample::removing)
}

fn shown(counters: &mut Counters) -> Vec<(String, Duration)> {
    let containers = counters.scrape().containers.into_iter();
    let containers = containers.filter(|it| !it.container.is_other());
    containers
        .map(|it| (it.container.label(), it.cpu))
        .collect()
}

fn cpu(counters: &mut Counters, label: &str) -> Option<Duration> {
    let found = shown(counters).into_iter().find(|it| it.0 == label);
    found.map(|it| it.1)
}

#[test]
fn jobs_that_come_fast_count_under_the_ancestor_that_outlives_them() {
    let mut counters = counters();
    for at in 0..100 {
        counters.add(&jobs(at, 100));
        assert!(shown(&mut counters).len() <= 2);
        assert!(counters.size() < 2000, "it holds {}", counters.size());
    }
    assert_eq!(cpu(&mut counters, "/ci"), Some(ms(98 * 100)));

    counters.add(&jobs(100, 100).with(ran(1, 1).behind(11_000, 7)));
    let service = &counters.scrape().containers[1];
    let blame: Vec<_> = service.culprits.iter().map(|it| (&*it.0, it.1)).collect();
    assert_eq!(blame, [(&CulpritName::Cgroup("/ci".to_owned()), ms(7))]);
}

#[test]
fn jobs_that_come_slowly_keep_their_series() {
    let mut counters = counters();
    for at in 0..200 {
        counters.add(&jobs(at, 1));
        let path = format!("/ci/{}/step", 1000 + at);
        assert_eq!(cpu(&mut counters, &path), Some(ms(1)));
    }
    assert_eq!(cpu(&mut counters, "/ci"), None);
}

#[test]
fn many_that_begin_at_once_and_last_are_shown_after_ten_seconds_with_all_their_time() {
    let mut counters = counters();
    let all = beginning(2..502, |id| format!("/{id}"));
    for (age, sample) in (1..).zip(all.lasting(10)) {
        counters.add(&sample);
        assert_eq!(cpu(&mut counters, "/2"), (age == 10).then_some(ms(10)));
    }
}

#[test]
fn churn_holds_back_neither_pods_nor_what_was_there_before() {
    let mut counters = Counters::new(node());
    counters.add(&beginning(2..502, |id| format!("/{id}")));
    (0..5).for_each(|at| counters.add(&jobs(at, 100)));
    let pod = jobs(5, 100).describing(1, named("cart-0", 1));
    let pod_and_service = pod.describing(600, host("/late")).with(ran(600, 3));
    counters.add(&pod_and_service.with(ran(1, 2)));
    assert_eq!(cpu(&mut counters, "shop/cart-0/app"), Some(ms(2)));
    assert_eq!(cpu(&mut counters, "/2"), Some(ms(1)));

    assert_eq!(cpu(&mut counters, "/late"), None);
    (6..35).for_each(|at| counters.add(&jobs(at, 100)));
    assert_eq!(cpu(&mut counters, "/late"), Some(ms(3)));
}
