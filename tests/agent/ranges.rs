//! Incidents, `--from` and `--to`, `--baseline`, and the table that shows them.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pipe_core::fixtures::{ms, named, ran, second};
use pipe_tests::{Background, Report, Terminal, binary};
use serde_json::{Value, json};

use crate::made_up::{BACKUP, CART, calm, merged, recording, seconds, sparse, spike};
use crate::recordings::{FIXTURE, report};

/// The JSON, and the warnings.
#[track_caller]
fn json(file: impl AsRef<Path>, args: &[&str]) -> (Value, String) {
    let run = report(file, &[args, &["-o=json"]].concat());
    assert!(run.status.success(), "{run:?}");
    (Report::parse(&run.stdout).json, run.stderr)
}

#[track_caller]
fn row<'a>(json: &'a Value, name: &str) -> &'a Value {
    let mut rows = json["cgroups"].as_array().unwrap().iter();
    rows.find(|row| row["name"] == name).unwrap()
}

#[test]
fn an_incident_is_listed_and_its_range_gives_its_own_figures_and_advice() {
    let file = recording(&[spike()]);
    let (whole, _) = json(&file, &[]);
    let [incident] = &whole["incidents"].as_array().unwrap()[..] else {
        panic!("{}", whole["incidents"]);
    };
    let told = ["from", "to", "name", "cause"].map(|key| incident[key].as_str().unwrap());
    let (from, to) = ("2026-12-25T03:07:00.000Z", "2026-12-25T03:07:25.000Z");
    assert_eq!(told, [from, to, CART, "neighbor"]);
    assert_eq!(incident["culprit"]["name"], BACKUP);
    assert!(
        report(&file, &[])
            .stdout
            .contains("add --from 03:07:00 --to 03:07:25\n")
    );

    let (part, warnings) = json(&file, &["--from", from, "--to", to]);
    let cart = row(&part, CART);
    assert_eq!((&part["duration_seconds"], &*warnings), (&json!(25.0), ""));
    assert_eq!(
        [&cart["wait"]["seconds"], &cart["wait"]["ratio"]],
        [15.0, 0.75]
    );
    assert_ne!(cart["advice"], row(&whole, CART)["advice"]);
    for range in [
        ["--from=7m", "--to=445s"],
        ["--from=03:07", "--to=03:07:25"],
    ] {
        assert_eq!(json(&file, &range).0, part);
    }
}

#[test]
fn a_range_that_misses_the_recording_is_an_error_and_one_that_overhangs_a_warning() {
    let has = "the recording, which has 65s from 2026-12-25T03:00:00Z to 2026-12-25T03:01:05Z";
    for (range, code, complaint) in [
        (&["--from=2m"][..], 1, &*format!("is outside {has}")),
        (&["--to=02:59"], 1, &format!("is outside {has}")),
        (
            &["--from=30s", "--to=03:00:10"],
            1,
            "does not end after it starts",
        ),
        (
            &["--from=yesterday"],
            2,
            "expected a time from the recording's start",
        ),
        (
            &["--from=02:59", "--to=10s"],
            0,
            &format!("reaches beyond {has}"),
        ),
    ] {
        let run = report(FIXTURE, range);
        assert!(
            run.status.code() == Some(code) && run.stderr.contains(complaint),
            "{run:?}"
        );
    }
}

#[test]
fn merged_samples_keep_totals_snap_a_range_and_refuse_a_what_if() {
    let (file, (whole, _)) = (merged(&spike()), json(recording(&[spike()]), &[]));
    let (kept, _) = json(&file, &["--what-if=0.1"]);
    assert_eq!(kept["incidents"], whole["incidents"]);
    assert_ne!(kept["nodes"][0]["merged"], json!([]));
    for key in ["wait", "throttle", "cpu_seconds", "culprits", "verdict"] {
        assert_eq!(row(&kept, CART)[key], row(&whole, CART)[key], "{key}");
    }
    assert!(row(&kept, CART)["what_if"][0]["throttled_period_ratio"].is_null());
    assert!(report(&file, &[]).stdout.contains("The look-back merged"));

    let (sliver, warnings) = json(&file, &["--from=60s", "--to=62s"]);
    assert!(
        warnings.contains("cuts through merged samples, so it snaps to"),
        "{warnings}"
    );
    assert!(sliver["duration_seconds"].as_f64() > Some(10.0));
    let (incident, warnings) = json(&file, &["--from=7m", "--to=445s", "--what-if=0.1"]);
    assert_eq!(warnings, "");
    assert_eq!(
        row(&incident, CART)["what_if"][0]["throttled_period_ratio"],
        1.0
    );
}

#[test]
fn a_baseline_follows_a_replaced_pod_and_warns_of_another_load() {
    let run = |pod: &'static str, length, cpu, frozen| {
        recording(&[seconds(length, |_| {
            let cart = ran(1, cpu).often_behind(1, 100, ms(1) / 20);
            let sample = second().describing(1, named(pod, 1));
            (sample.with(cart.frozen_in(frozen, 50, 1, 1)))
                .describing(2, named("db-0", 2))
                .with(calm(2))
        })])
    };
    let before = run("cart-a", 10, 300, 8);
    let flag = format!("--baseline={}", before.path().display());
    let after = run("cart-b", 60, 300, 0);
    let (compared, warnings) = json(&after, &[&flag]);
    let (baseline, (earlier, _)) = (
        &row(&compared, "shop/cart-b/app")["baseline"],
        json(&before, &[]),
    );
    for key in ["wait", "stall", "throttle", "cpu_seconds", "verdict"] {
        assert_eq!(
            baseline[key],
            row(&earlier, "shop/cart-a/app")[key],
            "{key}"
        );
    }
    let throttled = json!({"before": 0.4, "after": 0.0, "outcome": "better"});
    assert_eq!(
        baseline["change"]["throttled_seconds_per_second"],
        throttled
    );
    assert_eq!(warnings, "");
    let table = report(&after, &[&flag]).stdout;
    assert!(
        table.contains("Better: shop/cart-b/app.\nWithin noise: shop/db-0/app.\n"),
        "{table}"
    );

    let (alone, _) = json(&after, &[&flag, "--pod=cart-b"]);
    assert_eq!(&row(&alone, "shop/cart-b/app")["baseline"], baseline);

    let (_, warnings) = json(run("cart-b", 60, 100, 0), &[&flag]);
    assert!(
        warnings.contains("it used 0.30 cores before, and 0.10 now"),
        "{warnings}"
    );
}

#[test]
fn a_baseline_can_be_a_range_and_is_never_overwritten() {
    let file = recording(&[spike()]);
    let path = file.path().to_str().unwrap();
    let ranges = [
        "--baseline",
        path,
        "--baseline-to=7m",
        "--from=7m",
        "--to=445s",
    ];
    assert_eq!(
        row(&json(&file, &ranges).0, CART)["baseline"]["change"]["outcome"],
        "worse"
    );

    for (args, complaint) in [
        (
            ["--baseline", path, "--output-file", path],
            "would overwrite",
        ),
        (
            ["--baseline", path, "--baseline-from", "1h"],
            "as the baseline: the range",
        ),
        (
            ["--baseline", "/dev/null", "-o", "json"],
            "as the baseline: it is empty",
        ),
    ] {
        let run = report(FIXTURE, &args);
        assert!(
            run.status.code() == Some(1) && run.stderr.contains(complaint),
            "{run:?}"
        );
    }
}

#[test]
fn the_table_leads_with_harm_and_folds_healthy_rows_only_on_a_terminal() {
    let file = recording(&[spike()]);
    let piped = report(&file, &[]).stdout;
    let order = [
        "1 of 5 containers was slowed",
        "  why ",
        "Incidents",
        "VERDICT",
        "shop/db-0/app",
    ];
    let order = order.map(|text| piped.find(text));
    assert!(order[0].is_some() && order.is_sorted(), "{piped}");

    let screen = |flags: &str| {
        let (program, file) = (binary("pipe-agent"), file.path());
        let script = format!(
            "'{}' report '{}' {flags}",
            program.display(),
            file.display()
        );
        Terminal::run(&script).screen_with("These samples")
    };
    let folded = screen("");
    assert!(
        folded.contains("Not shown: 4 healthy.") && !folded.contains("db-0"),
        "{folded}"
    );
    assert!(screen("--all").contains("shop/db-0/app"));
}

#[test]
fn the_table_tells_namesakes_apart_and_says_what_it_hides_and_lacks() {
    let table = report(FIXTURE, &["--pod=cart-3"]).stdout;
    for words in [
        "Showing only pod cart-3: 2 of ",
        "shop/cart-3/app on n1  healthy",
        "shop/cart-3/app on n2  healthy",
        "54 times, a thread changed CPUs before Pipe knew it",
    ] {
        assert!(table.contains(words), "{words} in {table}");
    }
}

#[test]
fn an_incident_that_a_long_run_dilutes_is_pointed_out_on_either_side() {
    let (mut long, calm) = (spike(), recording(&[spike()[..60].to_vec()]));
    let quiet = long[1].clone();
    long.extend(seconds(4000, |_| quiet.clone()).split_off(900));
    let long = recording(&[long]);
    for (after, before, flag) in [(&calm, &long, "--baseline-"), (&long, &calm, "--")] {
        let (_, warnings) = json(after, &["--baseline", before.path().to_str().unwrap()]);
        let range = format!("add {flag}from 2026-12-25T03:07:00Z {flag}to 2026-12-25T03:07:25Z");
        assert!(warnings.contains(&range), "{warnings}");
    }
}

#[test]
fn a_range_on_a_later_day_is_suggested_with_its_date() {
    let mut samples = spike();
    (samples[300..].iter_mut()).for_each(|it| it.ended_at += Duration::from_hours(24));
    let table = report(recording(&[samples]), &["--from=2026-12-26T03:05:00Z"]).stdout;
    assert!(table.contains("--from 2026-12-26T03:07:00Z"), "{table}");
}

#[test]
fn a_live_run_that_would_miss_its_range_fails_before_it_measures() {
    let mut profile = Command::new(binary("pipe-agent"));
    let run = Background::spawn(profile.args(["profile", "--to=2020-01-01T00:00:00Z"])).wait();
    assert!(run.stderr.contains("give --from or --since"), "{run:?}");
}

#[test]
fn a_healthy_row_with_a_high_ratio_is_explained() {
    let table = report(recording(&[sparse()]), &[]).stdout;
    assert!(
        table.contains("healthy row can have a high RATIO"),
        "{table}"
    );
}

#[test]
fn the_promise_for_a_spike_is_set_against_the_spike_and_not_the_whole_run() {
    let table = report(recording(&[spike()]), &[]).stdout;
    let words = Vec::from_iter(table.split_whitespace()).join(" ");
    let promise = "a wait ratio of <1% in its worst seconds (now 71%).";
    assert!(words.contains(promise), "{table}");
}
