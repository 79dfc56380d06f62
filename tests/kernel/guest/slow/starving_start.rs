//! A node on which a hundred threads starve. The kernel attaches or detaches a function hook only
//! once each of them has run, which takes hours. So whatever ends here has not waited for that.

use std::fs;
use std::time::Instant;

use pipe_tests::{Cgroup, Load, Scrape, Server, Signal, agent, wait_until};

use crate::scene::stage;

/// They starve for as long as the bully lives.
pub fn starve(stage: &Cgroup, crowd: &Load) -> Load {
    crowd.start();
    wait_until("every thread to be runnable", || {
        crowd.threads().iter().all(|it| it.state == 'R')
    });
    let bully = stage.child("bully").with_weight(10_000);
    Load::spin(1).on_cpus(&[0]).started_in(&bully)
}

pub fn timed<T>(what: &str, action: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = action();
    println!("measured: {what} in {:.1?}", start.elapsed());
    outcome
}

pub fn serve() -> Server {
    let start = || Server::spawn(agent(&["serve"]).env_remove("PIPE_HOOKS"));
    timed("serve was ready", start)
}

pub fn mode(scrape: &Scrape) -> &str {
    scrape.select("pipe_agent_info", &[])[0].label("hooks")
}

pub fn holders() -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let names = processes.flat_map(|it| fs::read_to_string(it.path().join("comm")));
    names.filter(|name| name == "pipe-hooks\n").count()
}

#[test]
fn holds_up_neither_the_start_nor_the_end() {
    let stage = stage();
    let victims = stage.child("crowd").with_weight(1);
    let crowd = Load::spin(100).on_cpus(&[0]).parked_in(&victims);
    let bully = starve(&stage, &crowd);

    let server = serve();
    // Its hooks may come with time, or be held for as long as the threads starve.
    println!("measured: it began with {} hooks", mode(&server.scrape()));
    let ended = timed("SIGTERM ended serve", || server.stop(Signal::TERM));
    assert!(ended.status.success(), "{ended:?}");
    assert!(holders() == 0 || ended.stderr.contains("kernel still holds"));

    drop((bully, crowd));
    wait_until("the kernel to let go", || holders() == 0);
}
