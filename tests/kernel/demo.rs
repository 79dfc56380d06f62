//! The demo writes other files on each cgroup version, so it also runs in guests.

use pipe_tests::{Background, Hierarchy, agent};

#[test]
fn the_demo_sets_up_and_removes_its_cgroups() {
    let demo = Background::spawn(&mut agent(&["demo", "--duration=500ms"]));
    let name = format!("pipe-demo-{}", demo.pid());
    let run = demo.wait();
    println!("{}", run.stdout);
    assert!(run.status.success(), "{run:?}");
    assert!(run.stdout.contains("\nlimited "));
    assert!(!Hierarchy::get().mount.join(name).exists());
}
