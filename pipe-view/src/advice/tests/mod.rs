//! Verdicts, actions and commands for situations from the field.

mod brief_freezes;
mod commands;
mod large_nodes;
mod verdicts;

use pipe_core::analysis::actions::advise;
use pipe_core::analysis::report::report;
use pipe_core::analysis::what_if::try_out;
use pipe_core::fixtures::*;
use pipe_core::model::action::Kind;
use pipe_core::model::filter::Filter;
use pipe_core::model::report::Finding;
use pipe_core::model::sample::Sample;
use pipe_core::model::scheduling::{Cpuset, Threads};
use pipe_core::model::snapshot::Snapshot;
use pipe_core::model::stall::DEFAULT_BUDGET;
use pipe_core::model::trial::Outlook;

use super::{actions, sentence, writes};
use crate::cli::trial;

/// The findings, longest wait first.
fn judge_all(samples: Vec<Sample>) -> Vec<Finding> {
    judge_node(snapshot(samples, &[]))
}

fn judge_node(node: Snapshot) -> Vec<Finding> {
    let nodes = [node];
    let mut report = report(&nodes, &Filter::default(), DEFAULT_BUDGET);
    advise(&mut report, &nodes);
    report.findings
}

fn judge(samples: Vec<Sample>) -> Finding {
    judge_all(samples).remove(0)
}

#[track_caller]
fn assert_says(finding: &Finding, verdict: &str, words: &str) {
    let advice = sentence(finding);
    assert_eq!(finding.verdict.name(), verdict, "{advice}");
    assert!(advice.contains(words), "{advice}");
}

fn kinds(finding: &Finding) -> Vec<Kind> {
    actions(finding).iter().map(|action| action.kind).collect()
}

fn first_writes(finding: &Finding) -> Vec<String> {
    let writes = writes(&actions(finding)[0], &node()).into_iter();
    writes
        .map(|it| format!("{}/{}={}", it.cgroup, it.file, it.value))
        .collect()
}

/// Adds a cgroup with the settings of a new one.
fn with_row(sample: Sample, id: u64, path: &str, threads: Threads) -> Sample {
    sample
        .describing(id, host(path))
        .setting(path, |_| {})
        .threads(id, threads)
}

/// One thread that never sleeps, alone on its CPU under a limit.
fn limited_spinner(cores: f64) -> Sample {
    limited(cores, spinning(1, &[1]))
}

fn limited(cores: f64, thread: Threads) -> Sample {
    let used = (cores * 100.0) as u32;
    (second().describing(1, host("/a").limited_to(cores)))
        .quota("/a", cores, 10)
        .threads(1, thread)
        .with(ran(1, used * 10).frozen((100 - used).into(), 1, 1))
}

/// Two such threads on CPU 1. The first waits a little longer.
fn contending(sample: Sample) -> Sample {
    sample
        .with(ran(1, 496).often_behind(2, 126, ms(4)))
        .with(ran(2, 504).often_behind(1, 124, ms(4)))
}

fn two_spinners(ours: &str, theirs: &str) -> Sample {
    let sample = with_row(second(), 1, ours, spinning(1, &[1]));
    contending(with_row(sample, 2, theirs, spinning(1, &[1])))
}

#[test]
fn a_limit_that_hides_the_demand_gets_a_number_and_is_cleared_in_two_steps() {
    for start in [0.05, 0.1, 0.2, 0.3, 0.45, 0.8] {
        let step = |cores| super::limit_to_try(&judge(limited_spinner(cores).lasting(6))).unwrap();
        let first = step(start);
        assert_eq!(
            if first < 1.0 { step(first) } else { first },
            1.05,
            "from {start}"
        );
    }
    let finding = judge(limited_spinner(0.2).lasting(6));
    assert_says(
        &finding,
        "throttled",
        "Raise the limit from 0.2 to 0.55 cores. The limit hid",
    );
    assert_eq!(first_writes(&finding), ["/a/cpu.max=55000 100000"]);
    let expected = actions(&finding)[0].expected.unwrap();
    assert!((expected.wait_ratio - 0.45).abs() < 0.02, "{expected:?}");
}

#[test]
fn a_limit_and_a_hog_are_met_by_one_action() {
    let sample = with_row(second(), 2, "/hog", spinning(1, &[1]))
        .describing(1, host("/a").limited_to(0.4))
        .quota("/a", 0.4, 10)
        .threads(1, spinning(1, &[1]))
        .with(ran(1, 400).frozen(20, 1, 1).often_behind(2, 100, ms(4)))
        .with(ran(2, 600).often_behind(1, 100, ms(4)));
    let findings = judge_all(sample.lasting(6));
    assert_says(&findings[0], "throttled", "Its limit of 0.4");
    let written = first_writes(&findings[0]).join(" ");
    assert!(
        written.contains("/a/cpu.max=") && written.contains("/a/cpu.weight="),
        "{written}"
    );
    assert!(actions(&findings[0])[0].costs[0].expected_wait_ratio > 0.7);
}

#[test]
fn the_quota_that_ran_out_is_named_with_who_spent_it() {
    let sample = with_row(second(), 2, "/p/spin", spinning(1, &[0]))
        .describing(1, host("/p/light").limited_to(0.5))
        .quota("/p", 0.6, 10)
        .quota("/p/light", 0.5, 0)
        .threads(1, waking(1, 50, &[1]))
        .with(ran(1, 50).frozen(40, 1, 1))
        .with(ran(2, 550).frozen(45, 1, 1));
    let light = judge_all(sample.lasting(6)).remove(1);
    assert_says(&light, "throttled", "The limit of 0.6 cores on /p froze it");
    assert_says(&light, "throttled", "/p/spin spent 92% of that quota");
    assert!(
        first_writes(&light)
            .iter()
            .all(|it| it.starts_with("/p/cpu.max"))
    );
    assert!(actions(&light)[0].expected.unwrap().wait_ratio < 0.05);
}

#[test]
fn a_limit_that_was_raised_during_the_run_needs_no_action() {
    let freed = (second().describing(1, host("/a").limited_to(1.5)))
        .quota("/a", 1.5, 0)
        .with(ran(1, 1000));
    let finding = judge([limited_spinner(0.2).lasting(3), freed.lasting(3)].concat());
    assert_says(&finding, "throttled", "A limit of 0.2 cores froze it");
    assert_says(
        &finding,
        "throttled",
        "changed to 1.5 at about 2026-12-25T03:00:04Z, which has fixed it",
    );
    assert_eq!(kinds(&finding), []);
}

#[test]
fn the_weight_changes_where_the_paths_part_and_only_one_of_two_contenders_gets_it() {
    let findings = judge_all(two_spinners("/x/deep/a", "/x/b").lasting(6));
    assert_eq!(first_writes(&findings[0]), ["/x/deep/cpu.weight=400"]);
    assert_eq!(kinds(&findings[1]), [Kind::Cpus, Kind::Move]);
    let goes = |finding| &actions(finding).last().unwrap().edits[0].cgroup;
    assert_eq!([goes(&findings[0]), goes(&findings[1])], ["/x/b"; 2]);
}

#[test]
fn a_real_time_culprit_is_met_by_its_policy_and_not_by_a_weight() {
    let real_time = Threads {
        is_real_time: true,
        ..waking(1, 10, &[1])
    };
    let sample = with_row(
        with_row(second(), 1, "/a", waking(1, 40, &[1])),
        2,
        "/rt",
        real_time,
    )
    .with(ran(1, 40).often_behind(2, 10, ms(57)))
    .with(ran(2, 600));
    let finding = judge(sample.lasting(6));
    assert_says(&finding, "neighbor", "it is real-time");
    let mut kinds = kinds(&finding);
    kinds.sort_by_key(|kind| kind.name());
    assert_eq!(kinds, [Kind::Cpus, Kind::Move, Kind::Policy]);
}

#[test]
fn batch_work_beside_a_service_is_made_idle() {
    let sample = with_row(second(), 1, "/redis", waking(1, 200, &[1]));
    let sample = with_row(sample, 2, "/build", spinning(1, &[1]))
        .with(ran(1, 30).often_behind(2, 60, ms(7)))
        .with(ran(2, 970).often_behind(1, 200, ms(30) / 200));
    assert_eq!(
        first_writes(&judge(sample.lasting(6))),
        ["/build/cpu.idle=1"]
    );
}

#[test]
fn a_cap_that_protects_a_service_is_not_simply_lifted() {
    let sample = with_row(second(), 1, "/web", waking(1, 200, &[1]))
        .describing(2, host("/batch").limited_to(0.1))
        .quota("/batch", 0.1, 10)
        .threads(2, spinning(1, &[1]))
        .with(ran(1, 100).often_behind(2, 20, ms(2)))
        .with(ran(2, 100).frozen(89, 1, 1).often_behind(1, 20, ms(1) / 2));
    let batch = judge(sample.lasting(6));
    assert!(
        !kinds(&batch).contains(&Kind::Limit),
        "{}",
        sentence(&batch)
    );
    assert!(
        actions(&batch)
            .iter()
            .flat_map(|it| &it.costs)
            .all(|it| it.expected_wait_ratio < it.wait_ratio + 0.1)
    );
    assert_says(&batch, "throttled", "raise the limit");
}

#[test]
fn a_free_cpu_is_named_with_what_kept_the_row_from_it() {
    let pinned = judge(two_spinners("/a", "/b").idle_cpu(0).lasting(6));
    assert_says(
        &pinned,
        "neighbor",
        "CPU 0 was free, but it is pinned to CPU 1 by its threads' affinity",
    );
    assert!(kinds(&pinned).contains(&Kind::Cpus));

    let cpuset = Cpuset {
        path: "/a".to_owned(),
        inner_path: "/a".to_owned(),
        cpus: [1].into(),
        parent_cpus: (0..4).collect(),
    };
    let in_cpuset = Threads {
        cpuset: Some(cpuset),
        ..spinning(1, &[1])
    };
    let sample = with_row(
        with_row(second(), 1, "/a", in_cpuset),
        2,
        "/b",
        spinning(1, &[1]),
    );
    let finding = judge(contending(sample).idle_cpu(2).lasting(6));
    assert_eq!(first_writes(&finding), ["/a/cpuset.cpus=2"]);
}

#[test]
fn fewer_threads_are_advised_only_where_they_end_the_freezes() {
    let twenty = |cores: f64, threads: Threads, frozen| {
        let sample = (second().describing(1, host("/jvm").limited_to(cores)))
            .quota("/jvm", cores, 10)
            .threads(1, threads);
        judge(sample.with(frozen).lasting(6))
    };
    let all = [0, 1, 2, 3];
    let busy = ran(1, 2000).frozen(50, 4, 20).often_behind(1, 500, ms(16));
    let words =
        "fewer threads (2 instead of about 20) would shorten the freezes, but only more CPU";
    assert_says(&twenty(2.0, spinning(20, &all), busy), "throttled", words);
    let serving = ran(1, 0)
        .in_slices([40, 10, 40, 40, 5, 20, 40, 30, 10, 40])
        .frozen_in(3, 40, 2, 4);
    assert!(!kinds(&twenty(0.4, waking(20, 60, &all), serving)).contains(&Kind::Threads));
}

#[test]
fn a_trial_knows_the_quota_above_and_says_when_it_cannot_tell() {
    let outlooks = |sample: Sample, texts: &[&str]| {
        let nodes = [snapshot(sample.lasting(6), &[])];
        let mut report = report(&nodes, &Filter::default(), DEFAULT_BUDGET);
        let trials: Vec<_> = texts
            .iter()
            .map(|text| trial::parse(text).unwrap())
            .collect();
        try_out(&mut report, &nodes, &trials);
        report.findings.remove(0).outlooks
    };
    let cells = |outlooks: Vec<Outlook>| Vec::from_iter(outlooks.iter().map(crate::outlook::cell));
    let own = cells(outlooks(
        limited_spinner(0.3),
        &["0.3", "0.6", "1.5", "period=20ms"],
    ));
    for (cell, start) in own
        .iter()
        .zip(["100% 70ms", "up to 100% ", "0% 0", "100% 14ms"])
    {
        assert!(cell.starts_with(start), "{own:?}");
    }
    let shared = with_row(second(), 1, "/p/a", spinning(1, &[1])).quota("/p", 0.3, 10);
    let under_parent = cells(outlooks(shared.with(ran(1, 300).frozen(70, 1, 1)), &["2"]));
    assert_eq!(under_parent, ["100% 70ms"]);
    let [Outlook::Expected(heavier)] = outlooks(two_spinners("/a", "/b"), &["request=7.7"])[..]
    else {
        panic!("no forecast");
    };
    assert!((heavier.wait_ratio - 0.25).abs() < 0.02, "{heavier:?}");
}

#[test]
fn a_service_that_never_caught_up_gets_a_range_and_a_computation_does_not() {
    let advice = |sleeps_ever| {
        let threads = Threads {
            sleeps_ever,
            ..spinning(2, &[1])
        };
        let sample = (second().describing(1, host("/a").limited_to(0.2)))
            .quota("/a", 0.2, 10)
            .threads(1, threads)
            .with(ran(1, 200).frozen(80, 1, 2).often_behind(1, 50, ms(4)));
        let finding = judge(sample.lasting(6));
        let action = &actions(&finding)[0];
        let expected = action.expected.unwrap().wait_ratio;
        let words = super::expectation(action, &finding).unwrap();
        (action.wait_ratio_range, expected, words)
    };
    let (range, expected, words) = advice(100_000);
    let (low, high) = range.expect(&words);
    assert!((low..=high).contains(&expected), "{words}");
    assert!(words.contains("It could be from "), "{words}");

    let (range, _, words) = advice(0);
    assert!(range.is_none() && !words.contains("could be"), "{words}");
}

#[test]
fn a_backlog_from_before_the_run_gets_a_modest_step() {
    for cores in [0.1, 0.15, 0.2, 0.3] {
        let threads = Threads {
            sleeps_ever: 100_000,
            ..spinning(1, &[1])
        };
        let finding = judge(limited(cores, threads).lasting(6));
        let limit = super::limit_to_try(&finding).unwrap();
        assert!((2.0..=4.0).contains(&(limit / cores)), "{cores} to {limit}");
    }
}

#[test]
fn a_rival_is_made_lighter_where_more_weight_would_cost_a_row_that_is_worse_off() {
    let weighing = |sample, id, path, weight| {
        with_row(sample, id, path, spinning(1, &[1]))
            .setting(path, |it| it.settings.weight = weight)
    };
    let sample = weighing(weighing(second(), 1, "/a", 100), 2, "/b", 80);
    let turns = |id, [first, second]: [(u64, u32); 2]| {
        let cpu = 1000 - first.1 - second.1;
        (ran(id, cpu).often_behind(first.0, first.1 / 4, ms(4))).often_behind(
            second.0,
            second.1 / 4,
            ms(4),
        )
    };
    // The kernel would refuse a limit below its burst.
    let sample = weighing(sample, 3, "/hog", 220)
        .quota("/hog", 1.0, 0)
        .setting("/hog", |it| it.settings.burst = Some(ms(100)))
        .with(turns(1, [(2, 200), (3, 552)]))
        .with(turns(2, [(1, 248), (3, 552)]))
        .with(turns(3, [(1, 248), (2, 200)]));
    let findings = judge_all(sample.lasting(6));
    let written = first_writes(&findings[1]);
    let lighter = written
        .iter()
        .find_map(|it| it.strip_prefix("/hog/cpu.weight="));
    assert!(
        lighter.unwrap().parse::<u32>().unwrap() < 100,
        "{written:?}"
    );
    let action = &actions(&findings[1])[0];
    assert!(action.expected.unwrap().wait_ratio < 0.55, "{action:?}");
    let costs = action.costs.iter();
    let mut of_worst = costs.filter(|it| it.container.cgroup == "/b");
    assert!(of_worst.all(|it| it.expected_wait_ratio < it.wait_ratio));
}
