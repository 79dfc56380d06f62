//! What a recording says about who may run, against a scene's own settings and `/proc/stat`.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, process, thread};

use pipe_core::model::identity::CgroupId;
use pipe_core::model::sample::Sample;
use pipe_core::model::scheduling::{Scheduling, Settings, Threads};
use pipe_core::recording::{Decoder, Message};
use pipe_tests::{Cgroup, Hierarchy, Load, Profile, Server, free_port, wait_until};
use procfs::CurrentSI;

use crate::scene::{ms, stage};

fn samples(recording: &[u8]) -> Vec<Sample> {
    let mut decoder = Decoder::default();
    decoder.push(recording);
    let messages = std::iter::from_fn(|| decoder.next_message().unwrap());
    let samples = messages.filter_map(|message| match message {
        Message::Sample(_, sample) => Some(sample),
        _ => None,
    });
    samples.collect()
}

/// Records at least three whole seconds.
fn record() -> Vec<Sample> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("run.pipe");
    let profile = Profile::start(&["--record", file.to_str().unwrap()]);
    let recorded = || samples(&fs::read(&file).unwrap_or_default());
    wait_until("three samples", || {
        thread::sleep(ms(200));
        recorded().len() >= 3
    });
    profile.finish();
    recorded()
}

#[track_caller]
fn threads_of<'a>(scheduling: &'a Scheduling, cgroup: &Cgroup) -> &'a Threads {
    let found = scheduling.threads.iter().find(|it| it.0.0 == cgroup.id());
    &found.unwrap_or_else(|| panic!("{scheduling:#?}")).1
}

/// Keeps a load on CPU 1 by a cpuset, which on cgroup v1 is a cgroup of its own.
struct Pinned {
    load: Option<Load>,
    path: String,
    separate: Option<PathBuf>,
}

impl Pinned {
    /// `None` if the cpuset controller is not mounted.
    fn new(load: Load, cgroup: &Cgroup) -> Option<Self> {
        let mount = &Hierarchy::get().mount;
        let (path, separate) = if Hierarchy::get().version == 2 {
            fs::write(mount.join("cgroup.subtree_control"), "+cpuset").ok()?;
            cgroup.write("cpuset.cpus", 1);
            (cgroup.path(), None)
        } else {
            let root = Path::new("/sys/fs/cgroup/cpuset");
            let nodes = fs::read(root.join("cpuset.mems")).ok()?;
            let name = format!("pipe-test-{}", process::id());
            let dir = root.join(&name);
            fs::create_dir(&dir).unwrap();
            fs::write(dir.join("cpuset.mems"), nodes).unwrap();
            fs::write(dir.join("cpuset.cpus"), "1").unwrap();
            fs::write(dir.join("cgroup.procs"), load.pid().to_string()).unwrap();
            (format!("/{name}"), Some(dir))
        };
        load.start();
        let load = Some(load);
        Some(Self {
            load,
            path,
            separate,
        })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.load = None;
        let Some(dir) = &self.separate else { return };
        // Killed threads take a moment to leave.
        for _ in (0..2000).take_while(|_| fs::remove_dir(dir).is_err()) {
            thread::sleep(ms(5));
        }
    }
}

#[test]
fn a_recording_has_the_settings_and_threads_of_the_scene() {
    let stage = stage();
    let pod = stage.child("pod").with_quota(ms(15), ms(50));
    let (web, batch) = (pod.child("web").with_weight(300), stage.child("batch"));
    let (has_burst, has_idle) = (
        ["cpu.cfs_burst_us", "cpu.max.burst"].map(|file| pod.dir().join(file).exists())
            != [false; 2],
        batch.dir().join("cpu.idle").exists(),
    );
    let pod = if has_burst {
        pod.with_burst(ms(5))
    } else {
        pod
    };
    if has_idle {
        batch.write("cpu.idle", 1);
    }
    let spinners = Load::spin(3).on_cpus(&[0]).started_in(&web);
    let _napper = Load::duty_cycle(ms(5), ms(45)).started_in(&batch);
    let (fenced, urgent) = (Cgroup::scratch(), stage.child("urgent"));
    let pinned = Pinned::new(Load::spin(1).parked_in(&fenced), &fenced);
    let real_time = Load::real_time(Duration::from_secs(60)).on_cpus(&[1]);
    let _real_time = real_time.started_in(&urgent);

    let before = pod.stat();
    let samples = record();
    let after = pod.stat();

    let [first, third] = [0, 2].map(|at| samples[at].scheduling.as_deref().unwrap());
    let group = |cgroup: &Cgroup| {
        let found = first.groups.iter().find(|it| it.path == cgroup.path());
        found.unwrap_or_else(|| panic!("{first:#?}"))
    };
    let is_v1 = Hierarchy::get().version == 1;
    let settings = Settings {
        quota: Some(ms(15)),
        period: ms(50),
        burst: has_burst.then_some(ms(5)),
        weight: if is_v1 { 1024 } else { 100 },
        idle: has_idle.then_some(false),
    };
    assert_eq!(group(&pod).settings, settings);
    assert!((before.periods + 1..=after.periods).contains(&group(&pod).periods));
    let throttled = before.throttled_periods + 1..=after.throttled_periods;
    assert!(throttled.contains(&group(&pod).throttled_periods));
    assert_eq!(group(&web).settings.weight, if is_v1 { 3072 } else { 300 });
    assert_eq!(group(&web).settings.quota, None);
    assert_eq!(group(&batch).settings.idle, has_idle.then_some(true));
    let parents = [&stage, &pod, &web].map(|cgroup| group(cgroup).has_children);
    assert_eq!(parents, [true, true, false]);
    assert!(first.groups.iter().all(|group| group.path != "/"));
    assert!(first.threads.is_empty());

    let spinning = Threads {
        active: 3,
        saturated: 3,
        sleeps: 0,
        sleeps_ever: threads_of(third, &web).sleeps_ever.min(3 * 4),
        is_real_time: false,
        allowed: [0].into(),
        cpuset: None,
        process_id: spinners.pid(),
    };
    assert_eq!(threads_of(third, &web), &spinning);
    let napping = threads_of(third, &batch);
    assert!(
        napping.active == 1 && (1..napping.sleeps_ever).contains(&napping.sleeps),
        "{napping:?}"
    );
    assert!(napping.allowed.iter().eq(third.idle.iter().map(|it| &it.0)));
    assert!(threads_of(third, &urgent).is_real_time);
    if let Some(pinned) = &pinned {
        let cpuset = threads_of(third, &fenced).cpuset.as_ref().unwrap();
        assert_eq!((&cpuset.path, &cpuset.cpus), (&pinned.path, &[1].into()));
        assert_eq!(cpuset.parent_cpus, napping.allowed);
    }
}

#[test]
fn a_thread_that_holds_a_cpu_gets_what_interrupts_took_from_that_cpu() {
    let lost = || {
        let cpu = &procfs::KernelStats::current().unwrap().cpu_time[1];
        let parts = [cpu.irq_ms(), cpu.softirq_ms(), cpu.steal_ms()];
        ms(parts.into_iter().flatten().sum())
    };
    let stage = stage();
    let flooder = stage.child("flooder");
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("run.pipe");
    let load = Load::loopback().on_cpus(&[1]).parked_in(&flooder);

    let profile = Profile::start(&["--record", file.to_str().unwrap()]);
    let before = lost();
    load.run_for(Duration::from_secs(3));
    let kernel = lost() - before;
    profile.finish();

    let samples = samples(&fs::read(file).unwrap());
    let all = samples
        .iter()
        .flat_map(|it| it.interrupted.as_ref().unwrap());
    let own = all.filter(|it| it.0 == CgroupId(flooder.id()));
    let measured: Duration = own.map(|it| it.1).sum();
    println!("measured: interrupted for {measured:?} of CPU 1's {kernel:?}");
    assert!(kernel > ms(200), "the load caused only {kernel:?}");
    assert!((0.85..1.1).contains(&measured.div_duration_f64(kernel)));
}

#[test]
fn the_stream_has_interrupted_time_throughout_and_scheduling_while_live() {
    let port = free_port();
    let server = Server::start(&["--stream-port", &port.to_string()]);
    server.fresh_scrape();
    let url = format!("http://127.0.0.1:{port}/api/v1/stream?since=1m");
    let mut answer = ureq::get(url).config().proxy(None).build().call().unwrap();

    let samples = samples(&answer.body_mut().read_to_vec().unwrap());
    assert!(samples.iter().all(|sample| sample.interrupted.is_some()));
    assert_eq!(samples[0].scheduling, None);
    let live = samples.last().unwrap().scheduling.as_ref().unwrap();
    assert!(!live.idle.is_empty());
}
