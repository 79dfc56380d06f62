//! Stacks of real programs resolve to their functions' names.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use pipe_tests::{
    Background, Cgroup, FoldedLine, Load, StackProfile, Stacks, agent, program, started_in,
};

const RUN: Duration = Duration::from_secs(4);

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let run = Background::spawn(command).wait();
    assert!(run.status.success(), "{run:?}");
    run.stdout
}

fn profile() -> Stacks {
    let profile = StackProfile::start();
    sleep(RUN);
    profile.finish()
}

#[test]
fn go_and_its_pprof() {
    let (dir, app) = (tempfile::tempdir().unwrap(), Cgroup::scratch().child("go"));
    let (binary, pprof) = (dir.path().join("orders"), dir.path().join("cpu.pprof"));
    output_of(
        Command::new("go")
            .args(["build", "-o"])
            .args([&binary, &program("spin.go")]),
    );
    let _process = started_in(&app, &format!("{binary:?}"));
    let stacks = profile();
    stacks.assert_mostly(
        &app,
        0.8,
        &[
            "runtime.main",
            "main.main",
            "main.handleOrder",
            "main.checksum",
        ],
    );
    assert!(
        !stacks.warnings.contains("of orders "),
        "{}",
        stacks.warnings
    );

    let mut export = agent(&[
        "report",
        "-o=pprof",
        "--cgroup",
        &app.path(),
        "--output-file",
    ]);
    output_of(export.arg(&pprof).arg(stacks.recording()));
    let read = |view| output_of(Command::new("go").args(["tool", "pprof", view]).arg(&pprof));
    let (top, all) = (read("-top"), stacks.count(&app, |_| true));
    assert!(
        top.contains("main.handleOrder") && top.contains(&format!("of {all} total")),
        "{top}"
    );
    assert!(read("-tags").contains("unthrottled"));
}

#[test]
fn node_in_namespaces_of_its_own_with_a_perf_map_and_without() {
    let scratch = Cgroup::scratch();
    let [mapped, plain] = ["mapped", "plain"].map(|name| scratch.child(name));
    let start = |cgroup, flag| {
        let node = format!("mount -t tmpfs own /tmp && cd /tmp && exec node {flag} -");
        let alone = "unshare --mount --pid --fork --kill-child";
        started_in(
            cgroup,
            &format!("{alone} sh -c '{node}' < {:?}", program("spin.js")),
        )
    };
    let _processes = [start(&mapped, "--perf-basic-prof"), start(&plain, "")];
    sleep(Duration::from_secs(1));
    let stacks = profile();
    stacks.assert_mostly(&mapped, 0.8, &["priceOrder", "priceOrder"]);
    stacks.assert_mostly(&plain, 0.8, &["[generated code]"]);
    assert!(
        stacks.warnings.contains("--perf-basic-prof"),
        "{}",
        stacks.warnings
    );
}

#[test]
fn a_jvm_and_its_collector() {
    let app = Cgroup::scratch().child("jvm");
    let flags = "-XX:+PreserveFramePointer -XX:+UseParallelGC -XX:ParallelGCThreads=4 -Xmx256m";
    let jvm = started_in(&app, &format!("java {flags} {:?}", program("Spin.java")));
    sleep(RUN);
    output_of(Command::new("jcmd").args([&jvm.pid().to_string(), "Compiler.perfmap"]));
    app.set_limit(0.8);
    let stacks = profile();
    std::fs::remove_file(format!("/tmp/perf-{}.map", jvm.pid())).unwrap();

    stacks.assert_mostly(&app, 0.2, &["Spin.priceOrder"; 3]);
    let collector = stacks
        .report
        .row(&app)
        .threads()
        .find(|it| it["thread"] == "GC Thread#");
    let collector = collector.expect("the collector has no threads");
    assert!(
        collector["process"] == "java" && collector["count"] == 4,
        "{collector:?}"
    );
    assert!(
        stacks.count(&app, |it| it.is_throttled
            && (it.has(&["GangWorker"]) || it.has(&["WorkerThread"])))
            > 0.0
    );
}

#[test]
fn a_jvm_that_keeps_no_frame_pointers_is_marked() {
    let app = Cgroup::scratch().child("jvm");
    let jvm = started_in(&app, &format!("java -Xmx256m {:?}", program("Spin.java")));
    sleep(RUN);
    output_of(Command::new("jcmd").args([&jvm.pid().to_string(), "Compiler.perfmap"]));
    let stacks = profile();
    std::fs::remove_file(format!("/tmp/perf-{}.map", jvm.pid())).unwrap();
    stacks.assert_mostly(&app, 0.2, &["[missing frames]", "Spin."]);
    let is_unmarked = |it: &FoldedLine| it.has(&["Spin.priceOrder"]) && !it.has(&["[missing"]);
    assert_eq!(stacks.count(&app, is_unmarked), 0.0);
    assert!(
        stacks.warnings.contains("PreserveFramePointer"),
        "{}",
        stacks.warnings
    );
}

#[test]
fn cpp_and_rust() {
    let (dir, scratch) = (tempfile::tempdir().unwrap(), Cgroup::scratch());
    let ([cpp, rust], binary) = (
        ["cpp", "rust"].map(|it| scratch.child(it)),
        dir.path().join("cart"),
    );
    let mut compiler = Command::new("c++");
    output_of(
        compiler
            .args(["-fno-omit-frame-pointer", "-o"])
            .args([&binary, &program("spin.cpp")]),
    );
    let _processes = (
        started_in(&cpp, &format!("{binary:?}")),
        Load::spin(1).started_in(&rust),
    );
    let stacks = profile();
    stacks.assert_mostly(&cpp, 0.8, &["main", "shop::Cart<int>::total"]);
    stacks.assert_mostly(&rust, 0.8, &["::"]);
}
