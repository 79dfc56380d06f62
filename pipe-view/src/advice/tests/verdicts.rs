use pipe_core::model::detail::{Detail, Wakeups};
use pipe_core::model::histogram::Histogram;
use pipe_core::model::identity::{CgroupId, Description};
use pipe_core::model::report::AdvisedLimit;
use pipe_core::model::sample::Activity;

use super::*;

fn alone(container: Description, activity: Activity) -> Finding {
    judge(second().describing(1, container).with(activity).lasting(10))
}

#[test]
fn each_cause_has_its_verdict() {
    let frozen = alone(host("/a").limited_to(0.3), ran(1, 300).frozen(70, 1, 1));
    assert_says(
        &frozen,
        "throttled",
        "Raise the limit from 0.3 to 0.8 cores",
    );
    assert_says(&frozen, "throttled", "backlog");
    let crowded = alone(host("/a"), ran(1, 1000).often_behind(1, 250, ms(12)));
    assert_says(&crowded, "self", "4.0 to a CPU");
    let drowsy = alone(host("/a"), ran(1, 100).woken_in(50));
    assert_says(&drowsy, "wakeup", "idle states");
}

#[test]
fn slow_wake_ups_harm_a_row_that_never_waits() {
    let mut delays = Histogram::default();
    (0..40).for_each(|_| delays.record(ms(10)));
    let mut second = second().describing(1, host("/a")).with(ran(1, 100));
    second.detail = Some(Box::new(Detail {
        wakeups: vec![Wakeups {
            cgroup: CgroupId(1),
            delays,
            delay: ms(400),
        }],
        ..Detail::default()
    }));
    let drowsy = judge(second.lasting(10));
    assert_says(&drowsy, "wakeup", "idle states");
    assert_eq!(drowsy.row.incidents.listed.len(), 1);
}

#[test]
fn short_waits_harm_only_a_row_that_always_has_work() {
    let service = alone(host("/a"), ran(1, 240).often_behind(1, 600, ms(1) / 4));
    assert!(service.row.usage.wait_ratio() > 0.35);
    assert_says(&service, "healthy", "look elsewhere");
    assert_eq!(kinds(&service), []);
    let busy = alone(host("/a"), ran(1, 850).often_behind(2, 600, ms(1) / 4));
    assert_eq!(busy.verdict.name(), "neighbor");
}

#[test]
fn short_waits_harm_a_row_whose_jobs_each_meet_many() {
    let verdict = |jobs| {
        let sample = (second().describing(1, host("/a")))
            .threads(1, waking(1, jobs, &[0]))
            .with(ran(1, 300).often_behind(2, 150, ms(1)));
        judge(sample.lasting(10)).verdict.name()
    };
    assert_eq!([10, 150].map(verdict), ["neighbor", "healthy"]);
    // Threads that end with their job never sleep, and their waits add up all the same.
    assert_eq!([0, 1].map(verdict), ["neighbor"; 2]);
}

#[test]
fn rare_freezes_that_make_the_p99_are_harm_however_low_the_wait_ratio() {
    let calm = second().describing(1, host("/a").limited_to(0.7));
    let spike = calm.clone().with(ran(1, 590).frozen_in(3, 28, 1, 1));
    let four_seconds = [vec![spike], calm.with(ran(1, 500)).lasting(3)].concat();
    let finding = judge([&four_seconds[..]; 4].concat());
    assert!(finding.row.usage.wait_ratio() < 0.05 && !finding.has_backlog);
    assert_says(&finding, "throttled", "Raise the limit from 0.7 to");
}

#[test]
fn one_unlucky_wait_is_no_harm_and_little_running_is_unknown() {
    let calm = second()
        .describing(1, host("/a"))
        .with(ran(1, 2).woken_in(1));
    let unlucky = second().with(ran(1, 2).behind(2, 20));
    let finding = judge([calm.lasting(9), vec![unlucky]].concat());
    assert!(finding.row.stall.p99 > DEFAULT_BUDGET);
    assert_says(&finding, "healthy", "look elsewhere");
    let once = second()
        .describing(1, host("/a"))
        .with(ran(1, 1).woken_in(3));
    assert_says(&judge(vec![once]), "unknown", "longer");
}

#[test]
fn interrupts_that_take_a_busy_rows_cpu_are_a_verdict() {
    let losing = |cpu, lost| {
        let mut sample = second().describing(1, host("/a")).with(ran(1, cpu));
        sample.interrupted = Some(vec![(CgroupId(1), ms(lost))]);
        judge(sample.lasting(10))
    };
    assert_says(&losing(1000, 500), "interrupts", "took 50%");
    assert_eq!(actions(&losing(1000, 500))[0].expected, None);
    assert_says(&losing(1000, 200), "healthy", "look elsewhere");
    assert_says(&losing(20, 10), "healthy", "look elsewhere");
    assert_eq!(alone(host("/a"), ran(1, 900)).row.interrupted, None);
}

#[test]
fn a_culprit_within_its_request_is_not_at_fault() {
    let beside_a_hog_that_requests = |millicores| {
        let sample = second()
            .describing(1, named("cart-0", 1).requesting(100))
            .describing(2, named("encode-7", 1).requesting(millicores))
            .with(ran(1, 200).behind(2, 800))
            .with(ran(2, 800));
        judge(sample.lasting(10))
    };
    assert_says(&beside_a_hog_that_requests(800), "neighbor", "not at fault");
    let greedy =
        "shop/encode-7/app caused 100% of its waiting, using 0.8 cores on a request of 0.1";
    assert_says(&beside_a_hog_that_requests(100), "neighbor", greedy);
}

#[test]
fn a_spike_is_not_averaged_away_and_neither_is_its_culprit() {
    let calm = second()
        .describing(1, named("cart-0", 1))
        .describing(2, named("encode-7", 1).requesting(100))
        .describing(3, named("steady-0", 1))
        .with(ran(1, 900).often_behind(3, 40, ms(1)));
    let spike = second()
        .with(ran(1, 200).often_behind(2, 800, ms(1)))
        .with(ran(2, 800));
    let finding = judge(
        [
            calm.clone().lasting(60),
            spike.lasting(10),
            calm.lasting(230),
        ]
        .concat(),
    );
    assert!(finding.row.usage.wait_ratio() < 0.08);
    assert_eq!(
        finding.row.culprits[0].container.label(),
        "shop/steady-0/app"
    );
    assert_says(
        &finding,
        "neighbor",
        "shop/encode-7/app held its CPUs the most",
    );
    assert_says(&finding, "neighbor", "using 0.8 cores on a request of 0.1");
    assert_says(&finding, "neighbor", "just before 2026-12-25T03:01:10Z");
}

#[test]
fn a_limit_that_hid_the_demand_gives_a_bound_and_no_guess() {
    let limited = || host("/a").limited_to(0.3);
    let hidden = alone(limited(), ran(1, 300).frozen(70, 1, 1));
    assert_eq!(hidden.advised_limit, AdvisedLimit::Above(0.3));
    assert!(hidden.advised_limit.understates(0.5) && !hidden.advised_limit.understates(0.2));
    let roomy = alone(limited(), ran(1, 110));
    assert_eq!(roomy.advised_limit, AdvisedLimit::Cores(0.11));
    let brief = second().describing(1, limited()).with(ran(1, 110));
    assert_eq!(judge(vec![brief]).advised_limit, AdvisedLimit::Unknown);
}

#[test]
fn a_filter_chooses_rows_but_not_culprits() {
    let sample = second()
        .describing(1, named("cart-0", 1))
        .describing(2, host("/system.slice/backup"))
        .describing(3, host("/system.slice2"))
        .with(ran(1, 9).behind(2, 30))
        .with(ran(3, 9).behind(2, 20));
    let nodes = [snapshot([sample], &[])];
    let shown = |namespace: Option<&str>, pod: Option<&str>, cgroup: Option<&str>| {
        let filter = Filter {
            namespace: namespace.map(Into::into),
            pod: pod.map(Into::into),
            cgroup: cgroup.map(Into::into),
        };
        let findings = report(&nodes, &filter, DEFAULT_BUDGET).findings.into_iter();
        Vec::from_iter(findings.map(|it| (it.row.container.label(), it.row.culprits.len())))
    };
    let cart = [("shop/cart-0/app".to_owned(), 1)];
    assert_eq!(shown(Some("shop"), None, None), cart);
    assert_eq!(shown(None, Some("cart-0"), None), cart);
    assert_eq!(shown(None, None, Some("/kubepods/pod-cart-0/run1/x")), cart);
    assert_eq!(shown(Some("bank"), Some("cart-0"), None), []);
    assert_eq!(shown(None, None, Some("/")).len(), 3);
    for typed in [
        "/system.slice",
        "system.slice/",
        "/system.slice//backup",
        "/sys/fs/cgroup/system.slice",
        "/sys/fs/cgroup/cpu,cpuacct/system.slice",
    ] {
        let backup = [("/system.slice/backup".to_owned(), 0)];
        assert_eq!(shown(None, None, Some(typed)), backup);
    }
}

#[test]
fn a_job_that_fills_a_part_of_the_run_is_judged_by_that_part() {
    let job = ran(1, 0).in_slices([0, 0, 20, 50, 50, 30, 0, 0, 0, 0]);
    let sample = second()
        .describing(1, host("/a"))
        .with(job.often_behind(2, 37, ms(4)));
    assert_eq!(judge(vec![sample, second()]).verdict.name(), "neighbor");
}
