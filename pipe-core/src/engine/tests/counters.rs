use std::sync::Arc;
use std::time::Duration;

use crate::engine::Counters;
use crate::fixtures::*;
use crate::model::cause::Cause;
use crate::model::metrics::{CulpritName, Totals};
use crate::model::sample::Sample;
use crate::model::scale::Scale;

fn find(counters: &mut Counters, label: &str) -> Option<Arc<Totals>> {
    let mut containers = counters.scrape().containers.into_iter();
    containers.find(|totals| totals.container.label() == label)
}

fn cpu(counters: &mut Counters, label: &str) -> Option<Duration> {
    find(counters, label).map(|totals| totals.cpu)
}

fn pass(counters: &mut Counters, samples: Vec<Sample>) {
    samples.iter().for_each(|sample| counters.add(sample));
}

fn blame(counters: &mut Counters, victim: &str, path: &str) -> Option<Duration> {
    let name = CulpritName::Cgroup(path.to_owned());
    let totals = find(counters, victim)?;
    let found = totals.culprits.iter().find(|(it, _)| **it == name);
    found.map(|&(_, held)| held)
}

const CART: &str = "shop/cart-0/app";

#[test]
fn a_pod_is_held_back_and_what_it_did_goes_under_its_name() {
    let start = second().describing(1, unnamed("cart-0", 1));
    let mut counters = counted(start.with(ran(1, 10).woken_in(1)).lasting(9));
    assert_eq!(counters.scrape().containers.len(), 1, "only `other`");
    assert_eq!(counters.scrape().node_waited.total(), ms(9));

    counters.add(&second().describing(1, named("cart-0", 1)));
    let cart = find(&mut counters, CART).unwrap();
    assert_eq!((cart.cpu, cart.waited.total()), (ms(90), ms(9)));
}

#[test]
fn a_name_later_than_ten_seconds_starts_a_new_series() {
    let start = second().describing(1, unnamed("cart-0", 1));
    let mut counters = counted(start.with(ran(1, 10)).lasting(10));
    assert_eq!(cpu(&mut counters, "pod:uid-cart-0/run1"), Some(ms(100)));

    counters.add(&second().describing(1, named("cart-0", 1)).with(ran(1, 7)));
    assert_eq!(cpu(&mut counters, CART), Some(ms(7)));
    assert_eq!(cpu(&mut counters, "pod:uid-cart-0/run1"), Some(ms(100)));
}

#[test]
fn a_restarted_container_keeps_counting_and_a_finished_one_leaves() {
    let first = second().describing(1, named("cart-0", 1)).with(ran(1, 10));
    let mut counters = counted(first.removing(1).lasting(1));
    pass(&mut counters, second().lasting(40));
    counters.add(&second().describing(2, unnamed("cart-0", 2)).with(ran(2, 5)));
    counters.add(&second().describing(2, named("cart-0", 2)).removing(2));

    pass(&mut counters, second().lasting(75));
    assert_eq!(cpu(&mut counters, CART), Some(ms(15)));
    pass(&mut counters, second().lasting(20));
    assert_eq!(cpu(&mut counters, CART), None);

    let back = second().describing(3, named("cart-0", 3)).with(ran(3, 1));
    counters.add(&back.removing(3));
    assert_eq!(cpu(&mut counters, CART), Some(ms(16)));
    pass(&mut counters, second().lasting(181));
    assert_eq!(counters.size(), Counters::new(node()).size());
}

#[test]
fn a_container_that_no_scrape_saw_goes_to_other() {
    let job = second().describing(1, named("job", 1)).with(ran(1, 10));
    let mut counters = counted([job.removing(1)]);
    pass(&mut counters, second().lasting(91));
    assert_eq!(cpu(&mut counters, "other"), Some(ms(10)));
}

#[test]
fn wall_time_grows_no_faster_than_time_and_none_is_lost() {
    let long_episodes = ran(1, 1).frozen(250, 1, 1);
    let mut counters = counted([second().describing(1, host("/a")).with(long_episodes)]);
    for expected in [1000, 2000, 2500, 2500] {
        let wall = find(&mut counters, "/a").unwrap().throttled_wall;
        assert_eq!(wall, ms(expected));
        counters.add(&second());
    }
}

#[test]
fn bursts_are_summed_per_container_and_idle_slices_count() {
    let slices = [50, 50, 0, 0, 0, 0, 0, 0, 0, 0];
    let sample = second()
        .describing(1, named("cart-0", 1))
        .describing(2, named("cart-0", 1).nested("worker"))
        .with(ran(1, 0).in_slices(slices))
        .with(ran(2, 0).in_slices(slices));
    let cart = find(&mut counted([sample, second()]), CART).unwrap();
    let one_core = Scale::CORES.bucket_of(1.0);
    assert_eq!(Vec::from_iter(cart.bursts.iter()), [(0, 18), (one_core, 2)]);
    assert_eq!(cart.cpu_in_bursts, cart.cpu);
}

#[test]
fn replicas_of_a_workload_are_one_culprit() {
    let sample = second()
        .describing(1, host("/victim"))
        .describing(2, named("encode-0", 1))
        .describing(3, named("encode-1", 1))
        .describing(4, unnamed("new-0", 1))
        .with(ran(1, 1).behind(2, 10).behind(3, 20).behind(4, 5));
    let victim = find(&mut counted([sample]), "/victim").unwrap();
    let encode = CulpritName::Workload {
        namespace: "shop".to_owned(),
        name: "encode".to_owned(),
    };
    assert_eq!(victim.culprits, [(Arc::new(encode), ms(30))]);
    assert_eq!(victim.other_culprits, ms(5));
}

#[test]
fn a_new_hog_is_named_at_once_however_many_small_culprits_came_first() {
    let describe = |sample: Sample, id| sample.describing(id, host(&format!("/{id}")));
    let mut counters = counted([(1..=100).fold(second(), describe)]);
    for at in 0..300 {
        let noise = (0..8).map(|n| 2 + (at * 8 + n) % 90);
        let victim = noise.fold(ran(1, 100), |victim, id| victim.behind(id, 1 + id % 5));
        counters.add(&second().with(victim));
    }
    counters.add(&second().with(ran(1, 100).behind(100, 400)));
    assert_eq!(blame(&mut counters, "/1", "/100"), Some(ms(400)));
}

#[test]
fn a_displaced_culprit_stays_to_be_scraped_and_then_disappears() {
    let describe = |sample: Sample, id| sample.describing(id, host(&format!("/{id}")));
    let steady = (2..=6).fold(ran(1, 100), |victim, id| victim.behind(id, id));
    let mut counters = counted([(1..=7).fold(second(), describe).with(steady.clone())]);

    let with_hog = second().with(steady.behind(7, 300));
    pass(&mut counters, with_hog.clone().lasting(75));
    assert_eq!(blame(&mut counters, "/1", "/2"), Some(ms(4)));
    pass(&mut counters, with_hog.lasting(25));
    assert_eq!(blame(&mut counters, "/1", "/2"), None);
    assert_eq!(blame(&mut counters, "/1", "/7"), Some(ms(30_000)));
}

#[test]
fn a_culprit_that_left_stays_away_until_every_scraper_has_missed_it() {
    let describe = |sample: Sample, id| sample.describing(id, host(&format!("/{id}")));
    let steady = (2..=6).fold(ran(1, 100), |victim, id| victim.behind(id, id));
    let mut counters = counted([(1..=7).fold(second(), describe).with(steady.clone())]);
    pass(
        &mut counters,
        second().with(steady.behind(7, 300)).lasting(91),
    );
    assert_eq!(blame(&mut counters, "/1", "/2"), None);

    let comeback = second().with(ran(1, 100).behind(2, 500));
    pass(&mut counters, comeback.clone().lasting(60));
    assert_eq!(blame(&mut counters, "/1", "/2"), None);
    pass(&mut counters, comeback.lasting(31));
    assert!(blame(&mut counters, "/1", "/2").is_some());
}

#[test]
fn twenty_thousand_short_lived_cgroups_take_bounded_memory_and_stay_in_the_totals() {
    let job = second().describing(1, named("job", 1)).with(ran(1, 10));
    let mut counters = counted([job.removing(1)]);
    for batch in 0..40 {
        let sample = (0..500).fold(second(), |mut sample, n| {
            let id = 2 + batch * 500 + n;
            let holder = 2 + batch * 500 + (n + 1) % 500;
            sample.activity.push(ran(id, 1).behind(holder, 1));
            sample.describing(id, host(&format!("/{id}"))).removing(id)
        });
        counters.add(&sample);
        assert!(counters.size() < 5000, "it holds {}", counters.size());
    }
    counters.add(&second());

    let metrics = counters.scrape();
    let waited = metrics
        .containers
        .iter()
        .map(|it| it.waited[Cause::Neighbor]);
    assert_eq!(waited.sum::<Duration>(), ms(20_000));
    assert_eq!(metrics.node_waited.total(), ms(20_000));
    assert_eq!(metrics.containers.len(), 3, "`other`, the pod and the root");
    assert!(find(&mut counters, "shop/job/app").is_some(), "pods stay");

    drop(metrics);
    pass(&mut counters, second().lasting(181));
    assert_eq!(counters.size(), Counters::new(node()).size());
}

#[test]
fn of_the_finished_that_were_scraped_256_stay_and_pods_are_among_them() {
    let job = second().describing(1, named("job", 1)).with(ran(1, 10));
    let add = |sample: Sample, id| {
        sample
            .describing(id, host(&format!("/{id}")))
            .with(ran(id, 1))
    };
    let mut counters = counted([(2..=500).fold(job, add)]);
    assert_eq!(counters.scrape().containers.len(), 500 + 1);

    pass(
        &mut counters,
        vec![(1..=500).fold(second(), Sample::removing), second()],
    );
    assert_eq!(counters.scrape().containers.len(), 256 + 1);
    assert!(find(&mut counters, "shop/job/app").is_some());
}
