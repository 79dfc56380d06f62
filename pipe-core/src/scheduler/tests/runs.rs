//! What the model makes of a recorded run.

use std::ops::Range;
use std::time::Duration;

use crate::fixtures::*;
use crate::model::detail::{Detail, ThreadGroup, ThreadName};
use crate::model::identity::CgroupId;
use crate::model::sample::{Activity, Sample};
use crate::model::scheduling::Threads;
use crate::scheduler::guess::misfit;
use crate::scheduler::{Demand, Model, Purpose, TARGET, simulate};

/// Of the row `/a`.
fn with_model<T>(samples: Vec<Sample>, look: impl FnOnce(&Model) -> T) -> T {
    let node = snapshot(samples, &[]);
    let row = node.rows.iter().find(|it| it.container.cgroup == "/a");
    look(&Model::of(row.unwrap(), &node, Purpose::Remedy).unwrap())
}

fn limited(cores: f64, threads: Threads) -> Sample {
    (second().describing(1, host("/a").limited_to(cores)))
        .quota("/a", cores, 10)
        .threads(1, threads)
}

#[test]
fn a_host_that_was_kept_waiting_wants_little_more_than_it_got() {
    let wanted_by_host = |milliseconds_waited| {
        let sample = (second().describing(1, host("/a")).describing(2, host("/")))
            .setting("/a", |_| {})
            .threads(1, spinning(1, &[0]))
            .with(ran(1, 970).often_behind(2, 30, ms(1)))
            .with(ran(2, 30).often_behind(1, milliseconds_waited, ms(1)));
        with_model(sample.lasting(6), |it| it.scene.loads[1].demand.threads())
    };
    assert!((wanted_by_host(200) - 0.04).abs() < 1e-3);
    // Whatever never runs out of work there would use all that it waited.
    assert!((wanted_by_host(970) - 1.0).abs() < 1e-3);
}

#[test]
fn a_starved_row_is_in_the_scene_however_little_it_ran() {
    let sample = (second().describing(1, host("/a")).describing(2, host("/b")))
        .describing(3, host("/starved"))
        .with(ran(1, 10).often_behind(2, 10, ms(99)))
        .with(ran(2, 1980))
        .with(ran(3, 10).often_behind(2, 10, ms(99)));
    assert_eq!(with_model(sample.lasting(6), |it| it.rows.len()), 3);
}

#[test]
fn the_length_of_its_turns_tells_whether_a_timer_ends_them() {
    let are_timed = |turns| {
        let half = |id, other| ran(id, 500).often_behind(other, turns, ms(500) / turns);
        let sample = (second().describing(1, host("/a")).describing(2, host("/b")))
            .threads(1, spinning(1, &[0]))
            .threads(2, spinning(1, &[0]))
            .with(half(1, 2))
            .with(half(2, 1));
        with_model(sample.lasting(6), |it| it.scene.times_turns)
    };
    assert_eq!([125, 350].map(are_timed), [false, true]);
}

#[test]
fn rare_bursts_among_many_small_wake_ups_are_frozen_in_the_play_too() {
    let calm = second().describing(1, host("/a").limited_to(0.25));
    let wakes = |activity: Activity| activity.often_behind(1, 100, ms(1) / 1000);
    let burst = calm.clone().with(wakes(ran(1, 60).frozen_in(2, 55, 1, 1)));
    let calm = calm.with(wakes(ran(1, 1))).lasting(10);
    let samples = [calm.clone(), burst.lasting(5), calm].concat();
    let frozen = with_model(samples, |it| {
        simulate(&it.scene).loads[TARGET].frozen / it.scene.length
    });
    assert!((0.011..0.044).contains(&frozen), "{frozen}");
}

#[test]
fn queueing_that_came_with_the_throttling_goes_with_it() {
    let activity = ran(1, 100).frozen(82, 1, 1).woken_in(80);
    let sample = limited(0.1, spinning(1, &[0])).with(activity);
    let after = with_model(sample.lasting(6), |model| {
        let mut lifted = model.scene.clone();
        lifted.groups[model.scene.loads[TARGET].group]
            .settings
            .quota = Some(ms(105));
        model.forecast(&lifted).expected[TARGET].wait_ratio
    });
    assert!(after < 0.06, "{after}");
}

#[test]
fn a_computation_is_known_for_one_wherever_in_a_second_it_starts_and_ends() {
    let during = |slices: Range<usize>| {
        let used = std::array::from_fn(|at| 40 * u32::from(slices.contains(&at)));
        match slices.len() as u32 {
            0 => ran(1, 0).woken_in(20),
            periods => ran(1, 0).in_slices(used).frozen_in(periods, 93, 2, 20),
        }
    };
    let whole = limited(0.4, spinning(20, &[0, 1])).with(during(0..10));
    for (start, end) in (0..=10).flat_map(|start| [1, 5, 9].map(|end| (start, end))) {
        let mut samples = whole.clone().lasting(4);
        for (at, slices) in [(0, start..10), (3, 0..end)] {
            let threads = &mut samples[at].scheduling.as_mut().unwrap().threads[0].1;
            threads.saturated = if slices.len() < 9 { 0 } else { 20 };
            samples[at].activity = vec![during(slices)];
        }
        let demand = with_model(samples, |it| it.scene.loads[TARGET].demand.clone());
        assert!(
            matches!(demand, Demand::Constant { threads: 17.0.. }),
            "from slice {start} to {end}"
        );
    }
}

/// A service that slept so often in its first second, and was behind ever after.
fn behind_after(sleeps: u32) -> Vec<Sample> {
    let threads = Threads {
        sleeps_ever: 100_000,
        ..spinning(1, &[0])
    };
    let sample = limited(0.3, threads).with(ran(1, 300).frozen(70, 1, 1));
    let mut samples = sample.lasting(5);
    for (sample, sleeps) in samples.iter_mut().zip([sleeps, 0, 0, 0, 0]) {
        sample.detail = Some(Box::new(Detail {
            threads: Some(vec![one_thread(ms(300), sleeps)]),
            ..Detail::default()
        }));
    }
    samples
}

#[test]
fn a_service_that_often_slept_before_it_fell_behind_has_small_requests() {
    let usual_request = |sleeps| {
        with_model(behind_after(sleeps), |model| {
            let mut sizes = Vec::from_iter(model.versions.iter().map(|version| {
                let Demand::Jobs { jobs, .. } = &version.scene.loads[TARGET].demand else {
                    panic!("it is taken for a computation");
                };
                jobs.iter().map(|it| it.work).sum::<f64>() / jobs.len() as f64
            }));
            sizes.sort_by(f64::total_cmp);
            sizes[sizes.len() / 2]
        })
    };
    let (often, once) = (usual_request(25), usual_request(1));
    assert!(often * 2.0 < once, "{often} and {once}");
}

#[test]
fn a_sleep_before_the_first_request_does_not_show_that_a_service_caught_up() {
    with_model(behind_after(1), |model| {
        let [never, once] = [0.0, 1.0].map(|sleeps| {
            let mut played = model.versions[0].baseline.loads[TARGET].clone();
            (played.sleeps, played.sleeps_in_first_second) = (sleeps, sleeps);
            misfit(&model.rows[TARGET], &played, 5.0)
        });
        assert!(never < once, "{never} and {once}");
    });
}

fn one_thread(cpu: Duration, sleeps: u32) -> ThreadGroup {
    ThreadGroup {
        cgroup: CgroupId(1),
        name: ThreadName::rest(),
        living: 1,
        ended: 0,
        slept: sleeps.min(1),
        sleeps,
        cpu,
        waited: ms(if sleeps == 0 { 1000 } else { 950 }) - cpu,
        throttled_period_cpu: None,
    }
}

#[test]
fn a_loop_that_rests_is_no_batch_work_however_long_it_waits() {
    let is_batch = |threads, milliseconds_waited| {
        let activity = ran(1, 100).often_behind(2, 10, ms(milliseconds_waited) / 10);
        let sample = (second().describing(1, host("/a")).describing(2, host("/b")))
            .threads(1, threads)
            .with(activity)
            .with(ran(2, 900));
        with_model(sample.lasting(6), |it| it.is_batch(TARGET))
    };
    assert!(is_batch(spinning(1, &[0]), 900));
    assert!(!is_batch(waking(1, 10, &[0]), 800));
}
