//! Limits on a node with 200 CPUs.

use pipe_core::model::identity::{Description, Qos};

use super::*;
use crate::advice::limit_to_try;

const CPUS: u16 = 200;

fn all_cpus() -> Vec<u16> {
    (0..CPUS).collect()
}

/// The limit that is advised for threads that are frozen in each period, once they have spent it.
fn next_limit(row: Description, cores: f64, threads: Threads) -> f64 {
    let (path, count) = (row.path.clone(), threads.active);
    let frozen = (100.0 * (1.0 - cores / f64::from(count))).round() as u64;
    let sample = (second().describing(1, row.limited_to(cores)))
        .quota(&path, cores, 10)
        .threads(1, threads)
        .with(ran(1, (cores * 1000.0) as u32).frozen(frozen, count, count));
    advised(sample)
}

fn advised(mut sample: Sample) -> f64 {
    sample.scheduling.as_mut().unwrap().idle = (0..CPUS).map(|cpu| (cpu, ms(500))).collect();
    let mut node = snapshot(sample.lasting(6), &[]);
    node.node.cpus = CPUS.into();
    let finding = judge_node(node).remove(0);
    limit_to_try(&finding).unwrap_or_else(|| panic!("{}", sentence(&finding)))
}

#[test]
fn a_computation_of_many_threads_is_clear_of_its_limit_in_two_steps() {
    for (start, threads) in [(1.0, 32), (0.5, 8), (2.0, 180), (30.0, 64)] {
        let step = |cores| next_limit(host("/a"), cores, spinning(threads, &all_cpus()));
        let (first, needed) = (step(start), f64::from(threads));
        let last = if first < needed { step(first) } else { first };
        assert!(
            (1.0..=1.5).contains(&(last / needed)),
            "from {start} to {first} to {last}"
        );
    }
}

#[test]
fn a_guaranteed_pod_gets_a_modest_step_though_it_gains_only_a_few_points() {
    let app = named("encode-7", 1).requesting(2000);
    let app = app.with_pod(|it| it.qos = Qos::Guaranteed);
    assert_eq!(next_limit(app, 2.0, spinning(200, &all_cpus())), 8.0);
}

/// It uses 7.8 cores in requests of 1 ms, so a period's use varies by 0.3 cores, and 8.5 would do.
#[test]
fn a_large_service_with_small_requests_gets_a_limit_near_its_use() {
    let mut activity = ran(1, 7800).frozen_in(3, 3, 10, 12);
    activity.cpu_slices = [76, 80, 78, 75, 80, 79, 77, 80, 77, 78]
        .map(|it| it * 10_000)
        .into();
    let threads = waking(32, 7800, &all_cpus());
    let sample = (second().describing(1, host("/a").limited_to(8.0))).quota("/a", 8.0, 3);
    let limit = advised(sample.threads(1, threads).with(activity));
    assert!((8.5..10.0).contains(&limit), "{limit}");
}
