//! `profile --stacks` on C programs, built well and badly.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;
use std::{fs, slice};

use pipe_tests::{Background, Cgroup, Load, Signal, StackProfile, program, started_in, wait_until};

use crate::recordings::{FIXTURE, report};

const FRAME_POINTERS: &str = "-fno-omit-frame-pointer";

fn build(dir: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let mut compiler = Command::new("cc");
    compiler.args(["-O1", "-o"]).arg(dir.join(name)).args(flags);
    let built = Background::spawn(compiler.arg(program("two_functions.c"))).wait();
    assert!(built.status.success(), "{built:?}");
    dir.join(name)
}

fn parked_in(cgroup: &Cgroup, line: &str) -> Background {
    let process = started_in(cgroup, line);
    wait_until("the program to stop itself", || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", process.pid()));
        stat.unwrap().contains(") T ")
    });
    process
}

#[test]
fn two_functions_have_their_own_clocks_shares_and_the_bursty_one_leads_the_throttled_periods() {
    let dir = tempfile::tempdir().unwrap();
    let app = Cgroup::scratch()
        .with_weight(10_000)
        .child("app")
        .with_limit(0.6);
    let binary = build(dir.path(), "app", &[FRAME_POINTERS]);
    // As in a container, the program is at a path that only its own mount namespace has.
    let inside = format!("mount -t tmpfs own /mnt && cp {binary:?} /mnt && exec /mnt/app 12");
    let process = parked_in(&app, &format!("unshare --mount sh -c '{inside}'"));
    let profile = StackProfile::start();
    process.signal(Signal::CONT);
    let clocks = process.wait().stdout;
    drop(dir);
    let stacks = profile.finish();

    let clocks: Vec<f64> = clocks.split_whitespace().flat_map(str::parse).collect();
    let count = |function, only_throttled: bool| {
        stacks.count(&app, |it| {
            it.has(&["main", function]) && (it.is_throttled || !only_throttled)
        })
    };
    for (function, clock) in ["steady", "bursty"].into_iter().zip(&clocks) {
        let share = count(function, false) / stacks.count(&app, |_| true);
        let own = clock / clocks.iter().sum::<f64>();
        println!("measured: {function} has {share:.3} of the samples, and {own:.3} of the time");
        assert!((share - own).abs() <= 0.05);
    }
    let throttled = ["steady", "bursty"].map(|function| count(function, true));
    println!("measured: samples in throttled periods: {throttled:?}");
    assert!(throttled[1] > 2.0 * throttled[0]);
    assert!(!stacks.warnings.contains("of app "), "{}", stacks.warnings);
}

#[test]
fn what_is_wrong_with_a_program_is_said_and_costs_only_its_own_names() {
    let (dir, scratch) = (tempfile::tempdir().unwrap(), Cgroup::scratch());
    let builds: [(_, &[_]); 5] = [
        ("good", &[FRAME_POINTERS]),
        ("bare", &["-fomit-frame-pointer"]),
        ("stripped", &[FRAME_POINTERS, "-s"]),
        ("damaged", &[FRAME_POINTERS]),
        ("deleted", &[FRAME_POINTERS]),
    ];
    let binaries = builds.map(|(name, flags)| build(dir.path(), name, flags));
    // The loader does not look at the section headers, which come last. Here they claim exabytes.
    let mut bytes = fs::read(&binaries[3]).unwrap();
    let headers = u64::from_le_bytes(bytes[0x28..0x30].try_into().unwrap()) as usize;
    (bytes[headers..].chunks_mut(64)).for_each(|header| header[0x20..0x28].fill(0x7f));
    fs::write(&binaries[3], bytes).unwrap();

    let cgroups = builds.map(|(name, _)| scratch.child(name));
    let start = |(cgroup, binary)| parked_in(cgroup, &format!("{binary:?} 100"));
    let programs = Vec::from_iter(cgroups.iter().zip(&binaries).map(start));
    fs::remove_file(&binaries[4]).unwrap();
    let in_kernel = scratch.child("kernel");
    let loopback = Load::loopback().parked_in(&in_kernel);
    let profile = StackProfile::start();
    programs.iter().for_each(|it| it.signal(Signal::CONT));
    loopback.start();
    sleep(Duration::from_secs(3));
    Load::park_all(slice::from_ref(&loopback));
    let stacks = profile.finish();

    let [good, bare, stripped, damaged, deleted] = &cgroups;
    stacks.assert_mostly(good, 0.8, &["main", "y"]);
    stacks.assert_mostly(deleted, 0.8, &["main", "y"]);
    stacks.assert_mostly(bare, 0.8, &["[missing frames]", "y"]);
    stacks.assert_mostly(stripped, 0.8, &["[stripped]"]);
    stacks.assert_mostly(damaged, 0.8, &["[damaged]"]);
    stacks.assert_mostly(&in_kernel, 0.3, &["udp_sendmsg_[k]"]);
    let says = |text| stacks.warnings.contains(text);
    assert!(
        says("of bare pass through code without frame pointers"),
        "{}",
        stacks.warnings
    );
    assert!(says("of stripped are in code without symbols") && !says("of good "));
}

#[test]
fn a_huge_symbol_file_ends_the_reader_of_symbols_and_nothing_else() {
    let (dir, scratch) = (tempfile::tempdir().unwrap(), Cgroup::scratch());
    let (huge, good) = (scratch.child("huge"), scratch.child("good"));
    let map = String::from_iter((0..3_500_000).map(|start| format!("{start:x} 1 f\n")));
    fs::write(dir.path().join("map"), map).unwrap();
    build(dir.path(), "huge", &[FRAME_POINTERS, "-s"]);
    let inside = "mount -t tmpfs own /tmp && cp huge /tmp && cp map /tmp/perf-$$.map";
    let (at, run) = (dir.path(), "exec /tmp/huge 100");
    let line = format!("unshare --mount sh -c 'cd {at:?} && {inside} && {run}'");
    let binary = build(at, "good", &[FRAME_POINTERS]);
    let programs = [
        parked_in(&huge, &line),
        parked_in(&good, &format!("{binary:?} 100")),
    ];
    let profile = StackProfile::start();
    programs.iter().for_each(|it| it.signal(Signal::CONT));
    let (agent, mut most_kib) = (&profile.profile.process, 0);
    wait_until("the agent to give up", || {
        let children = agent.children().into_iter().flat_map(|it| it.status());
        let readers = children.filter(|it| it.name == "pipe-symbols");
        most_kib = readers.flat_map(|it| it.vmdata).fold(most_kib, u64::max);
        agent.stderr().contains("gave up on the symbols")
    });
    sleep(Duration::from_secs(2));
    let stacks = profile.finish();

    assert!((1..=160 << 10).contains(&most_kib), "{most_kib} KiB");
    stacks.assert_mostly(&huge, 0.8, &["[unreadable process]"]);
    stacks.assert_mostly(&good, 0.8, &["main", "y"]);
}

#[test]
fn names_stay_text_in_folded_stacks_and_a_file_without_any_says_so() {
    let run = report(FIXTURE.replace(".pipe", "-detail.pipe"), &["-o=folded"]);
    let odd = "shop/cart-2/app;throttled;nginx;wörker:<b>\\u{1b};[missing frames];</script>a:b 24";
    assert!(run.stdout.lines().any(|line| line == odd), "{run:?}");
    assert!(
        run.stderr.contains("stacks cover only 4.0s of the 5.0s"),
        "{run:?}"
    );

    for format in ["-o=folded", "-o=pprof"] {
        let run = report(FIXTURE, &[format]);
        assert!(
            !run.status.success() && run.stderr.contains("without --stacks"),
            "{run:?}"
        );
    }
}
