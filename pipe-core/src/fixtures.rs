//! Made-up samples for tests, which read like their scenario.

use std::time::{Duration, SystemTime};

use crate::engine::{Counters, Window};
use crate::model::excerpt::lineage;
use crate::model::histogram::Histogram;
use crate::model::identity::{CgroupId, Description, Limit, Owner, Pod, PodName, Qos, Workload};
use crate::model::node::{HookMode, Node};
use crate::model::sample::{Activity, Loss, NodeCpu, SLICE, Sample};
use crate::model::scheduling::{Group, Scheduling, Settings, Threads};
use crate::model::snapshot::Snapshot;
use crate::model::stall::DEFAULT_BUDGET;

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn node() -> Node {
    Node {
        name: "n1".to_owned(),
        kernel: "6.12.0".to_owned(),
        hooks: HookMode::Fentry,
        cgroup_version: 2,
        cpus: 4,
        agent_version: "1.2.3".to_owned(),
    }
}

pub fn host(path: &str) -> Description {
    Description {
        path: path.to_owned(),
        owner: Owner::Host,
        limit: None,
    }
}

/// A run of a pod's container whose name is still awaited.
pub fn unnamed(pod: &str, run: u64) -> Description {
    let path = format!("/kubepods/pod-{pod}/run{run}");
    let owner = Pod {
        root: path.clone(),
        uid: format!("uid-{pod}"),
        qos: Qos::Burstable,
        container_id: Some(format!("run{run}")),
        name: None,
        request_millicores: None,
    };
    Description {
        owner: Owner::Pod(Box::new(owner)),
        ..host(&path)
    }
}

/// The container `app` of a pod in `shop`. The pod `cart-0` belongs to the workload `cart`.
pub fn named(pod: &str, run: u64) -> Description {
    unnamed(pod, run).with_pod(|owner| {
        let workload = pod.split_once('-').map(|(name, _)| Workload {
            name: name.to_owned(),
            kind: "statefulset".to_owned(),
        });
        owner.name = Some(PodName {
            namespace: "shop".to_owned(),
            pod: pod.to_owned(),
            container: Some("app".to_owned()),
            workload,
        });
    })
}

impl Description {
    pub fn limited_to(mut self, cores: f64) -> Self {
        self.limit = Some(Limit {
            quota: Duration::from_micros((cores * 1e5).round() as u64),
            period: SLICE,
            set_on: self.path.clone(),
        });
        self
    }

    pub fn requesting(self, millicores: u64) -> Self {
        self.with_pod(|pod| pod.request_millicores = Some(millicores))
    }

    pub fn nested(mut self, name: &str) -> Self {
        self.path = format!("{}/{name}", self.path);
        self
    }

    pub fn with_pod(mut self, change: impl FnOnce(&mut Pod)) -> Self {
        if let Owner::Pod(pod) = &mut self.owner {
            change(pod);
        }
        self
    }
}

/// A second in which nothing happened.
pub fn second() -> Sample {
    Sample {
        ended_at: SystemTime::UNIX_EPOCH,
        duration: ms(1000),
        slices: 10,
        described: Vec::new(),
        removed: Vec::new(),
        activity: Vec::new(),
        worst_waits: Vec::new(),
        unfinished_waits: Vec::new(),
        node_cpu: NodeCpu::default(),
        losses: Vec::new(),
        interrupted: None,
        scheduling: None,
        detail: None,
        merged: None,
    }
}

impl Sample {
    pub fn describing(mut self, id: u64, description: Description) -> Self {
        self.described.push((CgroupId(id), description));
        self
    }

    pub fn removing(mut self, id: u64) -> Self {
        self.removed.push(CgroupId(id));
        self
    }

    pub fn with(mut self, activity: Activity) -> Self {
        self.activity.push(activity);
        self.activity.sort_by_key(|activity| activity.cgroup);
        self
    }

    /// This second, and then its activity again and again.
    pub fn lasting(self, seconds: usize) -> Vec<Self> {
        let again = Self {
            activity: self.activity.clone(),
            interrupted: self.interrupted.clone(),
            scheduling: self.scheduling.clone(),
            detail: self.detail.clone(),
            ..second()
        };
        let mut samples = [vec![self], vec![again; seconds - 1]].concat();
        for (sample, so_far) in samples.iter_mut().zip(1..) {
            for group in sample.scheduling.iter_mut().flat_map(|it| &mut it.groups) {
                group.periods *= so_far;
                group.throttled_periods *= so_far;
            }
        }
        samples
    }

    /// Changes a cgroup's settings, which start out as a new cgroup's, like its ancestors'.
    pub fn setting(mut self, path: &str, change: impl FnOnce(&mut Group)) -> Self {
        let groups = &mut self.scheduled().groups;
        for ancestor in lineage(path) {
            if groups.iter().all(|group| group.path != ancestor) {
                groups.push(Group {
                    path: ancestor.to_owned(),
                    settings: Settings {
                        quota: None,
                        period: SLICE,
                        burst: Some(Duration::ZERO),
                        weight: 100,
                        idle: Some(false),
                    },
                    has_children: ancestor != path,
                    periods: 10,
                    throttled_periods: 0,
                });
            }
        }
        groups.sort_by(|a, b| a.path.cmp(&b.path));
        groups
            .iter_mut()
            .find(|group| group.path == path)
            .map(change);
        self
    }

    /// A quota that runs out in this many of a second's ten periods.
    pub fn quota(self, path: &str, cores: f64, throttled_periods: u64) -> Self {
        self.setting(path, |group| {
            group.settings.quota = Some(Duration::from_micros((cores * 1e5).round() as u64));
            group.throttled_periods = throttled_periods;
        })
    }

    pub fn threads(mut self, id: u64, threads: Threads) -> Self {
        self.scheduled().threads.push((CgroupId(id), threads));
        self
    }

    pub fn idle_cpu(mut self, cpu: usize) -> Self {
        self.scheduled().idle[cpu].1 = ms(1000);
        self
    }

    fn scheduled(&mut self) -> &mut Scheduling {
        self.scheduling.get_or_insert_with(|| {
            Box::new(Scheduling {
                idle: (0..4).map(|cpu| (cpu, Duration::ZERO)).collect(),
                ..Scheduling::default()
            })
        })
    }
}

/// Threads that never sleep, on these CPUs.
pub fn spinning(threads: u32, cpus: &[u16]) -> Threads {
    Threads {
        saturated: threads,
        ..waking(threads, 0, cpus)
    }
}

/// Threads that wake this often in a second, all together.
pub fn waking(threads: u32, sleeps: u64, cpus: &[u16]) -> Threads {
    Threads {
        active: threads,
        sleeps,
        sleeps_ever: sleeps * 1000,
        allowed: cpus.iter().copied().collect(),
        process_id: 4242,
        ..Threads::default()
    }
}

/// A cgroup that used this many milliseconds, evenly.
pub fn ran(id: u64, milliseconds: u32) -> Activity {
    Activity {
        cpu: ms(milliseconds.into()),
        cpu_slices: vec![milliseconds * 100; 10],
        ..Activity::none(CgroupId(id))
    }
}

impl Activity {
    /// In milliseconds a slice.
    pub fn in_slices(mut self, slices: [u32; 10]) -> Self {
        self.cpu = ms(slices.iter().sum::<u32>().into());
        self.cpu_slices = slices.map(|used| used * 1000).into();
        self
    }

    pub fn behind(mut self, holder: u64, milliseconds: u64) -> Self {
        self.waits.record(ms(milliseconds));
        let holders = &mut self.waited.holders;
        holders.push((CgroupId(holder), ms(milliseconds)));
        self
    }

    /// The same as [`Self::behind`], many times over.
    pub fn often_behind(mut self, holder: u64, times: u32, each: Duration) -> Self {
        (0..times).for_each(|_| self.waits.record(each));
        self.waited.holders.push((CgroupId(holder), each * times));
        self
    }

    pub fn woken_in(mut self, milliseconds: u64) -> Self {
        self.waits.record(ms(milliseconds));
        self.waited.wakeup += ms(milliseconds);
        self
    }

    /// Frozen in each of ten periods.
    pub fn frozen(self, milliseconds: u64, cpus: u32, threads: u32) -> Self {
        self.frozen_in(10, milliseconds, cpus, threads)
    }

    pub fn frozen_in(mut self, periods: u32, milliseconds: u64, cpus: u32, threads: u32) -> Self {
        let (each, all) = (ms(milliseconds), ms(milliseconds) * periods);
        let record = |into: &mut Histogram, n| (0..n * periods).for_each(|_| into.record(each));
        record(&mut self.waits, threads);
        record(&mut self.episodes, cpus);
        self.waited.throttle += all * threads;
        self.throttled += all * cpus;
        self.throttled_wall += all;
        self
    }
}

/// The samples follow one another from 2026-12-25T03:00:00Z.
pub fn snapshot(samples: impl IntoIterator<Item = Sample>, what_if: &[f64]) -> Snapshot {
    let mut window = Window::new(node(), what_if);
    window.find_incidents(DEFAULT_BUDGET);
    let mut now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_798_167_600);
    for mut sample in samples {
        now += sample.duration;
        sample.ended_at = now;
        window.add(&sample);
    }
    window.snapshot()
}

pub fn counted(samples: impl IntoIterator<Item = Sample>) -> Counters {
    let mut counters = Counters::new(node());
    samples.into_iter().for_each(|sample| counters.add(&sample));
    counters
}

/// Ten seconds of a throttled pod beside a cgroup with an odd name, for the golden outputs.
pub fn small_node() -> Vec<Sample> {
    const ODD: &str = "/odd \"name\" \\ \u{1b}[2J";
    let mut sample = second()
        .describing(1, named("cart-0", 1).limited_to(0.3).requesting(250))
        .describing(2, host(ODD))
        .with(ran(1, 300).frozen(69, 1, 1).behind(2, 10))
        .with(
            ran(2, 0)
                .in_slices([100, 100, 0, 0, 0, 0, 0, 0, 0, 40])
                .woken_in(1),
        );
    sample.losses = vec![(Loss::RingFull, 3)];
    sample.node_cpu.busy = ms(5400);
    sample.lasting(10)
}
