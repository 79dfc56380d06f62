//! Every command on a starving node, and hooks that come when the starving ends.

use std::thread::sleep;

use pipe_tests::{Background, Finished, Load, Report, Signal, agent, assert_within, wait_until};

use super::starving_start::{holders, mode, serve, starve, timed};
use crate::scene::{RUN, stage};

fn run(arguments: &[&str]) -> Finished {
    let run = || Background::spawn(agent(arguments).env_remove("PIPE_HOOKS")).wait();
    let run = timed(&format!("{} ended", arguments.join(" ")), run);
    assert!(run.status.success(), "{run:?}");
    run
}

#[test]
fn every_command_ends_and_late_hooks_count_nothing_twice() {
    let stage = stage();
    let (victims, limited) = (stage.child("crowd").with_weight(1), stage.child("limited"));
    let crowd = Load::spin(100).on_cpus(&[0]).parked_in(&victims);
    let limited = limited.with_limit(0.2);
    let throttled = Load::spin(1).on_cpus(&[1]).parked_in(&limited);

    // This agent got its hooks in better times, and cannot give them back.
    let early = serve();
    early.scrape_when("the function hooks", |it| mode(it) != "tracepoint");
    let bully = starve(&stage, &crowd);
    let ended = timed("SIGTERM ended serve", || early.stop(Signal::TERM));
    assert!(ended.status.success(), "{ended:?}");
    // Where the kernel is never preempted, it waits for nobody, and the rest only has to work.
    let is_held = holders() > 0;
    println!("measured: the kernel waits for starving threads: {is_held}");
    assert_eq!(ended.stderr.contains("kernel still holds"), is_held);

    let doctor = run(&["doctor"]);
    assert_eq!(doctor.stdout.contains("starving thread"), is_held);
    let profile = run(&["profile", "--duration=2s", "--output=json"]);
    let report = Report::parse(&profile.stdout);
    let duration = report.json["duration_seconds"].as_f64().unwrap();
    let waited = report.row(&victims).number("wait.seconds");
    assert_within(0.05, "100 starving", waited, 100.0 * duration);

    // The hooks come in the midst of this load's episodes.
    let late = serve();
    assert!(!is_held || mode(&late.scrape()) == "tracepoint");
    throttled.start();
    sleep(RUN);
    drop((bully, crowd));
    late.scrape_when("the function hooks", |it| mode(it) != "tracepoint");
    sleep(RUN);
    throttled.park();
    limited.settle();
    let scrape = late.fresh_scrape();
    assert_within(
        0.01,
        "throttled, across the change of hooks",
        scrape.of(&limited, "pipe_throttle_duration_seconds_sum"),
        limited.stat().throttled.as_secs_f64(),
    );
    let counted = scrape.schedstat(&[("cgroup", &limited.path())]);
    counted.assert_agrees("across the change of hooks", throttled.schedstat());

    late.stop(Signal::KILL);
    wait_until("nothing to be left", || {
        holders() == 0 && aya::programs::loaded_programs().count() == 0
    });
}
