//! The model against cases that can be worked out by hand.

use std::time::Duration;

use crate::fixtures::ms;
use crate::model::excerpt::lineage;
use crate::model::scheduling::Settings;
use crate::scheduler::scene::{Demand, Job, Load, Scene, Sharing};
use crate::scheduler::simulate::{Outcome, simulate};

const SPIN: Demand = Demand::Constant { threads: 1.0 };

struct Builder(Scene);

fn scene() -> Builder {
    Builder(Scene::new(100, 10.0))
}

impl Builder {
    fn group(&mut self, path: &str) -> usize {
        let paths: Vec<_> = lineage(path).collect();
        paths.into_iter().rev().fold(Scene::ROOT, |parent, path| {
            let settings = self.0.default_settings();
            (self.0.find(path)).unwrap_or_else(|| self.0.add_group(path, Some(parent), settings))
        })
    }

    fn load(mut self, path: &str, cpus: &[u16], demand: Demand) -> Self {
        let group = self.group(path);
        self.0.loads.push(Load {
            group,
            cpus: cpus.iter().copied().collect(),
            is_real_time: path == "/real-time",
            demand,
        });
        self
    }

    fn set(mut self, path: &str, change: impl FnOnce(&mut Settings)) -> Self {
        let group = self.group(path);
        change(&mut self.0.groups[group].settings);
        self
    }

    fn play(self) -> Vec<Outcome> {
        simulate(&self.0).loads
    }

    fn by_turns(mut self) -> Self {
        self.0.sharing = Sharing::ByTurns;
        self
    }

    /// However the CPUs are shared. Real-time threads take no turns.
    #[track_caller]
    fn assert_cores(self, expected: &[f64]) {
        let has_real_time = self.0.loads.iter().any(|it| it.is_real_time);
        let by_turns = (!has_real_time).then(|| Self(self.0.clone()).by_turns());
        for scene in by_turns.into_iter().chain([self]) {
            let sharing = scene.0.sharing;
            let cores: Vec<_> = scene.play().iter().map(|it| it.cpu / 10.0).collect();
            let is_close = (cores.iter().zip(expected)).all(|(a, b)| (a - b).abs() < 0.012);
            assert!(is_close, "{sharing:?}: {cores:?}, not {expected:?}");
        }
    }
}

#[test]
fn only_the_weights_where_two_paths_part_count() {
    let two = || scene().load("/a/x", &[1], SPIN).load("/b", &[1], SPIN);
    two()
        .set("/a/x", |it| it.weight = 4000)
        .assert_cores(&[0.5, 0.5]);
    two()
        .set("/a", |it| it.weight = 300)
        .assert_cores(&[0.75, 0.25]);
    two()
        .set("/b", |it| it.idle = Some(true))
        .assert_cores(&[1.0, 0.0]);
}

#[test]
fn a_groups_weight_is_split_over_its_cpus() {
    let split = scene().load("/a/x", &[0], SPIN).load("/a/y", &[1], SPIN);
    split
        .load("/b", &[1], SPIN)
        .assert_cores(&[1.0, 0.333, 0.667]);
}

#[test]
fn a_thread_takes_a_free_cpu_but_never_more_than_one() {
    let free = scene().load("/a", &[0, 1, 2], SPIN).load("/b", &[1], SPIN);
    free.set("/a", |it| it.weight = 10_000)
        .assert_cores(&[1.0, 1.0]);
    let many = Demand::Constant { threads: 300.0 };
    let cpus: Vec<_> = (0..200).collect();
    let large = scene().load("/a", &cpus, SPIN).load("/b", &cpus, many);
    large.assert_cores(&[1.0, 199.0]);
}

#[test]
fn real_time_threads_ignore_weights_and_quotas() {
    let (work, sleep) = (0.06, 0.04 - 0.06 / 19.0);
    let paced = Demand::Paced {
        threads: 1,
        work,
        sleep,
        in_step: false,
    };
    let both = scene()
        .load("/a", &[1], SPIN)
        .load("/real-time", &[1], paced);
    let both = both.set("/real-time", |it| it.quota = Some(ms(10)));
    both.set("/a", |it| it.weight = 10_000)
        .assert_cores(&[0.4, 0.6]);
}

#[test]
fn a_quota_freezes_everything_under_it_for_the_rest_of_the_period() {
    let siblings = scene().load("/p/a", &[0], SPIN).load("/p/b", &[1], SPIN);
    let played = siblings.set("/p", |it| it.quota = Some(ms(60))).play();
    for outcome in played {
        assert!((outcome.cpu - 3.0).abs() < 1e-3 && (outcome.frozen - 7.0).abs() < 1e-3);
        assert_eq!(outcome.throttled_periods, outcome.periods);
        let stall = outcome.freezes.p99(Duration::from_secs(10));
        assert!((ms(65)..ms(73)).contains(&stall), "{stall:?}");
    }
}

#[test]
fn a_burst_or_a_longer_period_takes_in_a_spike() {
    let spike = |second| Job {
        arrives: f64::from(second) + 0.4,
        work: 0.07,
    };
    let throttled_periods = |change: fn(&mut Settings)| {
        let jobs = Demand::Jobs {
            threads: 1,
            jobs: (0..10).map(spike).collect(),
        };
        let limited = scene()
            .load("/a", &[0], jobs)
            .set("/a", |it| it.quota = Some(ms(40)));
        limited.set("/a", change).play()[0].throttled_periods
    };
    assert_eq!(throttled_periods(|_| {}), 10);
    assert_eq!(throttled_periods(|it| it.burst = Some(ms(20))), 10);
    assert_eq!(throttled_periods(|it| it.burst = Some(ms(40))), 0);
    assert_eq!(
        throttled_periods(|it| (it.quota, it.period) = (Some(ms(80)), ms(200))),
        0
    );
}

#[test]
fn a_short_job_waits_for_the_end_of_a_turn_unless_the_holder_is_idle() {
    let stall = |change: fn(&mut Settings)| {
        let job = |at| Job {
            arrives: f64::from(at) * 0.0107,
            work: 0.0002,
        };
        let jobs = Demand::Jobs {
            threads: 1,
            jobs: (0..900).map(job).collect(),
        };
        let hogs = Demand::Constant { threads: 2.0 };
        let both = scene().load("/web", &[0], jobs).load("/batch", &[0], hogs);
        let played = both.set("/batch", change).by_turns().play().remove(0);
        played.turn_waits.unwrap().p99(Duration::from_secs(10))
    };
    assert!((ms(1)..ms(9)).contains(&stall(|_| {})));
    assert_eq!(stall(|it| it.idle = Some(true)), Duration::ZERO);
}

#[test]
fn a_heavy_thread_keeps_a_cpu_while_two_light_ones_share_the_other() {
    let three = || {
        let paths = ["/a", "/b", "/c"].into_iter();
        paths.fold(scene(), |scene, path| scene.load(path, &[0, 1], SPIN))
    };
    let cores =
        |scene: Builder| Vec::from_iter(scene.by_turns().play().iter().map(|it| it.cpu / 10.0));
    let unequal = cores(three().set("/a", |it| it.weight = 1000));
    assert!(
        unequal[0] > 0.97 && (unequal[1] - 0.5).abs() < 0.03,
        "{unequal:?}"
    );
    let equal = cores(three());
    assert!((equal.iter().sum::<f64>() - 2.0).abs() < 0.01, "{equal:?}");
}

/// As a trace of the kernel shows, for threads that keep asking for their own CPU time.
#[test]
fn a_turn_ends_with_its_slice_inside_a_cgroup_and_at_a_tick_between_cgroups() {
    let turn = |other: &str| {
        let jobs = Demand::Jobs {
            threads: 1,
            jobs: [Job {
                arrives: 0.0,
                work: 10.0,
            }]
            .into(),
        };
        let both = scene()
            .load("/a", &[0], jobs.clone())
            .load(other, &[0], jobs);
        let played = both.by_turns().play().remove(0);
        played.cpu / f64::from(played.turns) * 1e3
    };
    assert!((1.3..1.6).contains(&turn("/a")), "{} ms", turn("/a"));
    assert!((3.9..4.4).contains(&turn("/b")), "{} ms", turn("/b"));
}

#[test]
fn turns_share_one_cpu_as_the_weights_say_in_any_tree() {
    for seed in 0..20 {
        let (mut random, mut tree) = (fastrand::Rng::with_seed(seed), scene());
        for _ in 0..random.usize(2..6) {
            let path: String = (0..random.usize(1..4))
                .map(|_| format!("/{}", random.char('a'..'c')))
                .collect();
            let threads = random.u32(1..4).into();
            tree = tree.load(&format!("{path}/leaf"), &[0], Demand::Constant { threads });
            tree = tree.set(&path, |it| it.weight = random.u32(20..500));
        }
        let evenly = Builder(tree.0.clone()).play();
        tree.assert_cores(&Vec::from_iter(evenly.iter().map(|it| it.cpu / 10.0)));
    }
}

#[test]
fn whether_two_limited_loads_meet_on_a_cpu_is_luck() {
    let queued = |rival: &str, luck| {
        let limit = |it: &mut Settings| it.quota = Some(ms(20));
        let both = scene().load("/a", &[1], SPIN).load(rival, &[1], SPIN);
        let mut both = both.set("/a", limit).set(rival, limit).by_turns();
        (both.0.luck, both.0.length) = (luck, 1.0);
        both.play()[0].queued
    };
    for rival in (1..=12).map(|depth| "/b".repeat(depth)) {
        let queued = Vec::from_iter((0..16).map(|luck| queued(&rival, luck)));
        let (apart, together) = (|it: &f64| *it < 0.02, |it: &f64| *it > 0.08);
        assert!(queued.iter().any(apart), "{rival}: {queued:?}");
        assert!(queued.iter().any(together), "{rival}: {queued:?}");
    }
}

/// The kernel's counters give wait ratios of 40% and 2% for these two scenes.
#[test]
fn a_loop_that_wakes_late_in_its_rivals_slice_preempts_it() {
    let loops = |threads, sleep| Demand::Paced {
        threads,
        work: 0.001,
        sleep,
        in_step: false,
    };
    let wait_ratio = |scene: Builder| {
        let played = scene.by_turns().play().remove(0);
        played.queued / played.runnable()
    };
    let of_pair = wait_ratio(scene().load("/a", &[0], loops(2, 0.0009)));
    assert!((0.35..0.45).contains(&of_pair), "{of_pair}");

    let beside_hog = (scene().load("/a", &[0], loops(1, 0.001))).load("/b", &[0], SPIN);
    let of_one = wait_ratio(beside_hog.set("/a", |it| it.weight = 200));
    assert!(of_one < 0.1, "{of_one}");
}
