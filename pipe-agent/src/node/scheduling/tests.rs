//! Made-up cgroup files and threads. `tests/kernel/scheduling.rs` reads real ones.

use std::cell::Cell;
use std::time::Instant;
use std::{fs, io};

use pipe_core::model::sample::Activity;
use pipe_core::model::scheduling::Settings;
use pipe_core::recording::fixtures::run;

use super::thread::Thread;
use super::*;
use crate::node::cgroup::Version;

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn unified(files: &[(&str, &str)]) -> (tempfile::TempDir, Hierarchy) {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let file = root.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }
    let (mount, version) = (root.path().to_owned(), Version::V2);
    (root, Hierarchy { mount, version })
}

#[test]
fn a_missing_setting_is_unknown_and_an_unreadable_one_fails_the_group() {
    let (root, hierarchy) = unified(&[
        ("web/cpu.max", "max 50000\n"),
        ("web/cpu.weight", "79\n"),
        ("web/cpu.stat", "nr_periods 7\nnr_throttled 3\n"),
        ("web/cgroup.subtree_control", ""),
    ]);
    let dir = root.path().join("web");
    let settings = Settings {
        quota: None,
        period: ms(50),
        burst: None,
        weight: 79,
        idle: None,
    };
    assert_eq!(group::read(&hierarchy, &dir).unwrap().settings, settings);
    fs::write(dir.join("cpu.max"), "").unwrap();
    assert!(group::read(&hierarchy, &dir).is_err());
}

#[test]
fn descendants_without_the_controller_lend_their_threads_and_share_a_cpuset() {
    let (root, hierarchy) = unified(&[
        ("cpuset.cpus.effective", "0-3,8\n"),
        ("pod/cpuset.cpus.effective", "2-3\n"),
        ("pod/app/cpuset.cpus.effective", "2-3\n"),
        ("pod/app/cgroup.subtree_control", "memory\n"),
        ("pod/app/cgroup.threads", ""),
        ("pod/app/inner/cgroup.threads", "12\n0\n11\n"),
    ]);
    let members = group::members(Version::V2, &root.path().join("pod/app")).unwrap();
    assert_eq!(Vec::from_iter(members.keys()), [&11, &12]);

    let cpusets = Cpusets::new(hierarchy, root.path());
    let cpuset = cpusets.of(11, &members[&11]).unwrap().unwrap();
    assert_eq!((&*cpuset.path, cpuset.cpus), ("/pod", [2, 3].into()));
    assert_eq!(cpuset.parent_cpus, [0, 1, 2, 3, 8].into());
    assert_eq!(cpusets.of(1, root.path()).unwrap(), None);
}

#[test]
fn a_light_victim_and_a_starved_one_are_among_the_busiest() {
    let mut sample = run(0, 2).remove(1);
    sample.activity = Vec::from_iter((100..400).map(|id| Activity {
        cpu: ms(id),
        ..Activity::none(CgroupId(id))
    }));
    sample.activity[0].waited.wakeup = ms(5);
    let chosen = busiest(&sample, |_| Some(Path::new("/")));
    let ids = Vec::from_iter(chosen.iter().map(|busy| busy.cgroup.0));
    assert_eq!(ids.len(), MOST_CGROUPS);
    assert_eq!(ids[..4], [2, 399, 100, 398]);

    (sample.activity[20..].iter_mut()).for_each(|it| it.cpu = ms(1));
    assert_eq!(busiest(&sample, |_| Some(Path::new("/"))).len(), 21);
}

/// A thread after `second` seconds, in each of which it ran for `busy` and then slept.
fn thread_at(start: Instant, second: u32, id: u32, busy: Duration) -> Thread {
    Thread {
        id,
        read_at: start + ms(1000) * second,
        ran: busy * second,
        waited: Duration::ZERO,
        sleeps: if busy.is_zero() { 0 } else { second.into() },
        is_runnable: false,
        is_real_time: false,
        allowed: [id as u16].into(),
        process_id: id,
    }
}

#[test]
fn starved_threads_are_saturated_and_light_or_unreadable_ones_are_left_out() {
    let (start, mut watch) = (Instant::now(), Watch::default());
    let mut summary = |second| {
        let read = |id, _: Option<&Thread>| match id {
            1 => Ok(Thread {
                is_runnable: true,
                ..thread_at(start, second, id, ms(0))
            }),
            2 => Ok(thread_at(start, second, id, ms(300))),
            3 => Ok(thread_at(start, second, id, ms(20))),
            _ => Err(io::ErrorKind::NotFound.into()),
        };
        watch.read(&[1, 2, 3, 4], 4, ms(320), read).map(|it| it.0)
    };
    assert_eq!(summary(1), None);
    let threads = summary(2).unwrap();
    assert_eq!((threads.active, threads.saturated), (2, 1));
    assert_eq!((threads.sleeps, threads.allowed), (1, [1, 2].into()));
}

#[test]
fn among_too_many_threads_the_busy_one_is_found_and_no_other_speaks_for_it() {
    let (start, mut watch) = (Instant::now(), Watch::default());
    let members = Vec::from_iter(1..=1000);
    let speakers = (1..=12).map(|second| {
        let reads = Cell::new(0);
        let read = |id, _: Option<&Thread>| {
            reads.set(reads.get() + 1);
            let busy = match id {
                300 => ms(800),
                990 => ms(1),
                _ => ms(0),
            };
            Ok(thread_at(start, second, id, busy))
        };
        let summary = watch.read(&members, 256, ms(801), read);
        assert_eq!(reads.get(), 256);
        summary.map(|(threads, _)| threads.process_id)
    });
    let speakers = Vec::from_iter(speakers);
    assert_eq!(speakers[..5], [None; 5]);
    assert_eq!(speakers[5..], [Some(300); 7]);
}
