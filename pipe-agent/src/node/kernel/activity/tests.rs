use std::collections::BTreeMap;

use pipe_common::counter::{OTHER, quad};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const INDEXES: CgroupIndex = 12;

#[derive(Clone, Debug)]
enum Figure {
    WaitedBehind(CgroupIndex, u64),
    WaitedThrottled(u64),
    WaitsInBucket(u32, u64),
    WaitsInQuad(u32, u64),
    Episode(Range<u64>),
    CpuMicroseconds(Vec<u64>),
}

fn figure() -> impl Strategy<Value = Figure> {
    let holder = prop_oneof![4 => OTHER..INDEXES, 1 => Just(IDLE)];
    prop_oneof![
        (holder, 1..1000u64).prop_map(|(holder, time)| Figure::WaitedBehind(holder, time)),
        (1..1000u64).prop_map(Figure::WaitedThrottled),
        (column::WAITS..column::EPISODES, 1..9u64).prop_map(|(at, n)| Figure::WaitsInBucket(at, n)),
        (column::WAITS..column::EPISODES, 1..128u64).prop_map(|(at, n)| Figure::WaitsInQuad(at, n)),
        (0..200u64, 1..50u64).prop_map(|(start, time)| Figure::Episode(start..start + time)),
        vec(1..1000u64, 3).prop_map(Figure::CpuMicroseconds),
    ]
}

/// One cgroup's activity, summed in the plainest way.
fn expected(
    cgroup: CgroupId,
    figures: &[(CgroupIndex, Figure)],
    cgroup_of: impl Fn(CgroupIndex) -> CgroupId,
) -> Activity {
    let nanos = Duration::from_nanos;
    let mut sum = Activity::none(cgroup);
    let (mut holders, mut is_throttled) = (BTreeMap::new(), [false; 250]);
    for (_, figure) in figures.iter().filter(|it| cgroup_of(it.0) == cgroup) {
        match *figure {
            Figure::WaitedBehind(IDLE, time) => sum.waited.wakeup += nanos(time),
            Figure::WaitedBehind(holder, time) => {
                *holders.entry(cgroup_of(holder)).or_default() += nanos(time);
            }
            Figure::WaitedThrottled(time) => sum.waited.throttle += nanos(time),
            Figure::WaitsInBucket(at, n) | Figure::WaitsInQuad(at, n) => {
                sum.waits.record_kernel_bucket(at as usize, n as u32)
            }
            Figure::Episode(Range { start, end }) => {
                sum.episodes.record(nanos(end - start));
                sum.throttled += nanos(end - start);
                is_throttled[start as usize..end as usize].fill(true);
            }
            Figure::CpuMicroseconds(ref times) => {
                sum.cpu += Duration::from_micros(times.iter().sum());
                sum.cpu_slices.resize(2, 0);
                (0..2).for_each(|at| sum.cpu_slices[at] += times[at] as u32);
            }
        }
    }
    sum.waited.holders = holders.into_iter().collect();
    sum.throttled_wall = nanos(is_throttled.iter().filter(|&&it| it).count() as u64);
    sum
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// Some indexes share a cgroup, and some have none.
    #[test]
    fn every_figure_counts_once_for_the_cgroup_of_its_index(
        cgroups in btree_map(OTHER + 1..INDEXES, (0..6u64).prop_map(CgroupId), 0..10),
        figures in vec((OTHER..INDEXES, figure()), 0..60),
    ) {
        let mut builder = ActivityBuilder::new(&Vec::from_iter(cgroups.clone()));
        for (index, figure) in figures.clone() {
            let mut count = |column, amount| {
                builder.add_counter(Key::new(index, column), amount, &mut Slices::default());
            };
            match figure {
                Figure::WaitedBehind(holder, time) => count(column::HELD_BY + holder, time),
                Figure::WaitedThrottled(time) => count(column::WAITED_THROTTLED, time),
                Figure::WaitsInBucket(at, n) => count(at, n),
                Figure::WaitsInQuad(at, n) => {
                    let (key, one) = quad::one(index, at);
                    count(key.column(), one * n);
                }
                Figure::Episode(episode) => {
                    let episodes = Vec::from([episode]);
                    builder.add_events(index, CgroupEvents { episodes, ..Default::default() });
                }
                Figure::CpuMicroseconds(times) => {
                    builder.add_cpu(index, &Vec::from_iter(times.iter().map(|it| it * 1000)), 2);
                }
            }
        }

        let cgroup_of = |index| cgroups.get(&index).copied().unwrap_or(CgroupId::OTHER);
        let active = (0..6)
            .map(|id| expected(CgroupId(id), &figures, cgroup_of))
            .filter(|it| *it != Activity::none(it.cgroup));
        prop_assert_eq!(builder.finish(&mut HashMap::new(), 1000), Vec::from_iter(active));
    }
}

#[test]
fn a_bucket_is_summed_over_a_thousand_cpus_without_spilling_into_the_next() {
    let mut builder = ActivityBuilder::new(&[(1, CgroupId(7))]);
    let (key, one) = quad::one(1, 41);
    (0..1000).for_each(|_| builder.add_counter(key, one * 127, &mut Slices::default()));

    let mut expected = Activity::none(CgroupId(7));
    expected.waits.record_kernel_bucket(41, 127_000);
    assert_eq!(builder.finish(&mut HashMap::new(), 1000), [expected]);
}
