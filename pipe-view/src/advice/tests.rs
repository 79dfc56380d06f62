//! Verdicts and advice for situations from the field.

use pipe_core::analysis::report::report;
use pipe_core::fixtures::{host, named, ran, second, snapshot};
use pipe_core::model::filter::Filter;
use pipe_core::model::identity::Description;
use pipe_core::model::report::{AdvisedLimit, Finding};
use pipe_core::model::sample::{Activity, Sample};

use super::sentence;

/// The finding for whoever waited longest.
fn judge(samples: Vec<Sample>) -> Finding {
    let mut findings = report(&[snapshot(samples, &[])], &Filter::default()).findings;
    findings.remove(0)
}

fn alone(container: Description, activity: Activity) -> Finding {
    judge(second().describing(1, container).with(activity).lasting(10))
}

#[track_caller]
fn assert_says(finding: &Finding, verdict: &str, words: &str) {
    let advice = sentence(finding);
    assert_eq!(finding.verdict.name(), verdict, "{advice}");
    assert!(advice.contains(words), "{advice}");
    assert!(advice.ends_with('.') && !advice.contains(". "));
}

#[test]
fn each_cause_has_its_verdict_and_remedy() {
    let limited = host("/a").limited_to(0.3);
    let frozen = alone(limited, ran(1, 300).frozen(70, 1, 1));
    assert_says(&frozen, "throttled", "as high as 1 core");
    assert!(!sentence(&frozen).contains("fewer threads"));
    let crowded = alone(host("/a"), ran(1, 1000).behind(1, 3000));
    assert_says(&crowded, "self", "4.0 to a CPU");
    let drowsy = alone(host("/a"), ran(1, 100).woken_in(50));
    assert_says(&drowsy, "wakeup", "idle states");
}

#[test]
fn little_waiting_is_healthy_and_little_running_is_unknown() {
    let busy = alone(host("/a"), ran(1, 1000).woken_in(50));
    assert_says(&busy, "healthy", "look elsewhere");
    let nearly_idle = alone(host("/a"), ran(1, 2).woken_in(5));
    assert_says(&nearly_idle, "healthy", "look elsewhere");
    let once = second()
        .describing(1, host("/a"))
        .with(ran(1, 1).woken_in(3));
    assert_says(&judge(vec![once]), "unknown", "longer");
}

#[test]
fn many_threads_under_a_small_limit_need_more_cpu_and_not_only_fewer_threads() {
    let jvm = named("jvm-0", 1).limited_to(2.0);
    let finding = alone(jvm, ran(1, 2000).frozen(90, 20, 20));
    let words = "fewer threads (2 instead of about 20) would shorten the freezes, but only more \
                 CPU adds throughput";
    assert_says(&finding, "throttled", words);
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
    let fair = "not at fault; raise this container's request to 0.4 cores";
    assert_says(&beside_a_hog_that_requests(800), "neighbor", fair);
    let greedy = "shop/encode-7/app caused 100% of its waiting for neighbors, using 0.8 cores on \
                  a request of 0.1";
    assert_says(&beside_a_hog_that_requests(100), "neighbor", greedy);
}

#[test]
fn a_spike_is_not_averaged_away_and_neither_is_its_culprit() {
    let calm = second()
        .describing(1, named("cart-0", 1))
        .describing(2, named("encode-7", 1).requesting(100))
        .describing(3, named("steady-0", 1))
        .with(ran(1, 900).behind(3, 40));
    let spike = second().with(ran(1, 200).behind(2, 800)).with(ran(2, 800));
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
    assert_says(&finding, "neighbor", "shop/encode-7/app caused 100%");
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
        let findings = report(&nodes, &filter).findings.into_iter();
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
