//! A made-up run that uses every part of the format, for tests.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use super::decoder::{Damage, Decoder, Error};
use super::message::Message;
use crate::model::detail::*;
use crate::model::histogram::Histogram;
use crate::model::identity::*;
use crate::model::node::{HookMode, Node};
use crate::model::sample::*;
use crate::model::scheduling::*;

pub fn node(name: &str) -> Node {
    Node {
        name: name.into(),
        kernel: "6.12.0".into(),
        hooks: HookMode::Kprobe,
        cgroup_version: 2,
        cpus: 8,
        agent_version: "0.1.0".into(),
    }
}

fn description(id: u64, second: u64) -> (CgroupId, Description) {
    let path = format!("/group-{id}");
    let owner = match id % 4 {
        0 => Owner::Host,
        1 => Owner::Standalone(Standalone {
            root: path.clone(),
            runtime: "docker".into(),
            container_id: format!("{id:064x}"),
            name: None,
            process: Some("nginx".into()),
        }),
        _ => Owner::Pod(Box::new(Pod {
            root: path.clone(),
            uid: format!("uid-{id}"),
            qos: [Qos::Guaranteed, Qos::Burstable, Qos::BestEffort][id as usize % 3],
            container_id: Some(format!("{id:064x}")),
            name: (id < 100).then(|| PodName {
                namespace: "shop".into(),
                pod: format!("cart-{id}"),
                container: Some("app".into()),
                workload: Some(Workload {
                    name: "cart".into(),
                    kind: "statefulset".into(),
                }),
            }),
            request_millicores: Some(250),
        })),
    };
    let limit = (id == 2).then(|| Limit {
        quota: Duration::from_millis(30 + second),
        period: Duration::from_millis(100),
        set_on: path.clone(),
    });
    (CgroupId(id), Description { path, owner, limit })
}

fn activity(id: u64, holder: u64, noise: u64) -> Activity {
    let micros = |base: u64| Duration::from_nanos(base * 1000 + noise * 7919 % 1000);
    let mut activity = Activity::none(CgroupId(id));
    activity.cpu_slices = (0..10).map(|i| (i * noise % 7 * 9000) as u32).collect();
    activity.cpu = Duration::from_micros(activity.cpu_slices.iter().sum::<u32>().into());
    activity.waits.record(micros(1500));
    activity.waits.record_kernel_bucket(30, 200 + noise as u32);
    activity.waited.wakeup = micros(2600);
    activity.waited.holders = vec![(CgroupId(3), micros(1000)), (CgroupId(holder), micros(500))];
    if id == 2 {
        let mut episodes = Histogram::default();
        for _ in 0..10 {
            episodes.record(micros(70_000));
            activity.waits.record(micros(70_000));
        }
        activity.episodes = episodes;
        activity.throttled = micros(700_001);
        activity.throttled_wall = micros(700_000);
        activity.waited.throttle = micros(699_000);
    }
    activity
}

/// A node where a limit changes, and one cgroup replaces another, every ten seconds.
/// The fixture was written from this, so its values cannot change either.
pub fn run(node: u64, seconds: u64) -> Vec<Sample> {
    let sample = |second: u64| {
        let passing = 4_000_000_000 + second / 10;
        let described = match (second, second % 10) {
            (0, _) => vec![1, 2, 3, 4, passing],
            (_, 0) => vec![2, passing],
            _ => vec![],
        };
        let wait = LongWait {
            cgroup: CgroupId(2),
            thread_id: 4242,
            thread_name: "wörker".into(),
            cpu: 300,
            ended_ago: Duration::from_millis(250),
            duration: Duration::from_millis(71),
            waited: WaitedFor {
                throttle: Duration::from_millis(70),
                wakeup: Duration::from_nanos(1),
                holders: vec![(CgroupId(4), Duration::from_micros(999))],
            },
        };
        Sample {
            ended_at: UNIX_EPOCH + Duration::new(1_798_167_601 + second, 123_456_789),
            duration: Duration::from_secs(1),
            slices: 10,
            described: (described.iter().map(|&id| description(id, second))).collect(),
            removed: Vec::from_iter((second % 10 == 9).then_some(CgroupId(passing))),
            activity: ([0, 1, 2, 3, passing].iter())
                .map(|&id| activity(id, passing, second + node + id % 5))
                .collect(),
            unfinished_waits: Vec::from_iter((second % 4 == 1).then(|| wait.clone())),
            worst_waits: vec![wait],
            node_cpu: NodeCpu {
                busy: Duration::from_secs(5),
                idle: Duration::from_millis(2990),
                steal: Duration::from_millis(10),
            },
            losses: (Loss::ALL.into_iter().zip(1..).take(second as usize % 7)).collect(),
            interrupted: None,
            scheduling: None,
            detail: None,
            merged: None,
        }
    };
    (0..seconds).map(sample).collect()
}

/// [`run`], with threads, wake-ups, stacks and a container's name. A fixture was written from this too.
pub fn run_with_detail(seconds: u64) -> Vec<Sample> {
    let ms = Duration::from_millis;
    let name = |process: &str, thread: &str| ThreadName {
        process: process.into(),
        thread: thread.into(),
    };
    let names = [name("gzip", "gzip"), name("nginx", "wörker;<b>\u{1b}")];
    let mut samples = run(0, seconds);
    for (second, sample) in (0..).zip(&mut samples) {
        for (_, description) in &mut sample.described {
            if let Owner::Standalone(container) = &mut description.owner {
                container.name = Some("web".into());
            }
        }
        let group = |(name, cpu): (&ThreadName, u64)| ThreadGroup {
            cgroup: CgroupId(2),
            name: name.clone(),
            living: 2,
            ended: u32::from(cpu > 100),
            slept: 1,
            sleeps: 40,
            cpu: ms(cpu),
            waited: ms(350),
            throttled_period_cpu: Some(ms(cpu)),
        };
        let stack = |name: &ThreadName, is_throttled, frames: &[&str], samples| Stack {
            cgroup: CgroupId(2),
            name: name.clone(),
            is_throttled,
            frames: frames.iter().map(|&it| it.into()).collect(),
            samples,
        };
        let mut delays = Histogram::default();
        delays.record_kernel_bucket(38, 100);
        sample.detail = Some(Box::new(Detail {
            wakeups: vec![Wakeups {
                cgroup: CgroupId(2),
                delays,
                delay: Duration::from_micros(2500),
            }],
            threads: Some(names.iter().zip([240, 60]).map(group).collect()),
            stacks: (second > 0).then(|| {
                vec![
                    stack(&names[0], true, &["main", "zip", "deflate"], 24),
                    stack(&names[0], false, &["main", "read", "vfs_read_[k]"], 2),
                    stack(&names[1], true, &[frame::MISSING, "</script>a;b"], 6),
                ]
            }),
            lost_exits: u64::from(second == 3),
            lost_samples: 0,
        }));
    }
    samples
}

/// [`run`], with what was added to the format later. A fixture was written from this too.
pub fn run_with_scheduling(seconds: u64) -> Vec<Sample> {
    let ms = Duration::from_millis;
    let mut samples = run(0, seconds);
    for (second, sample) in (0..).zip(&mut samples) {
        let group = |id: u64| Group {
            path: format!("/group-{id}"),
            settings: Settings {
                quota: (id == 2).then_some(ms(30)),
                period: ms(100),
                burst: (id == 2).then_some(ms(10)),
                weight: 100 * id as u32,
                idle: (id == 2).then_some(true),
            },
            has_children: id == 3,
            periods: 10 * second,
            throttled_periods: 9 * second,
        };
        let threads = |id: u64| Threads {
            active: 4,
            saturated: 1,
            sleeps: 200 + second,
            sleeps_ever: 9000 + 200 * second,
            is_real_time: id == 3,
            allowed: [1, 300].into(),
            cpuset: (id == 2).then(|| Cpuset {
                path: "/pinned".into(),
                inner_path: "/pinned/inner".into(),
                cpus: [1, 2, 300].into(),
                parent_cpus: (0..=300).collect(),
            }),
            process_id: 4242,
        };
        let interrupted = [(CgroupId(2), ms(20)), (CgroupId(4), ms(1))];
        sample.interrupted = Some(interrupted[..second as usize % 3].to_vec());
        sample.scheduling = (second % 4 != 3).then(|| {
            Box::new(Scheduling {
                groups: vec![group(2), group(3)],
                threads: Vec::from([2, 3].map(|id| (CgroupId(id), threads(id)))),
                idle: vec![(0, ms(990)), (300, ms(0))],
            })
        });
    }
    samples
}

pub fn read(bytes: &[u8], piece: usize) -> Result<(Vec<Message>, Damage), Error> {
    let mut decoder = Decoder::default();
    let mut messages = Vec::new();
    for piece in bytes.chunks(piece) {
        decoder.push(piece);
        while let Some(message) = decoder.next_message()? {
            messages.push(message);
        }
    }
    Ok((messages, decoder.finish()?))
}

/// The samples of the first two nodes.
pub fn decode(bytes: &[u8]) -> Result<([Vec<Sample>; 2], Damage), Error> {
    let (messages, damage) = read(bytes, 1000)?;
    let mut nodes = [Vec::new(), Vec::new()];
    for message in messages {
        if let Message::Sample(node, sample) = message {
            nodes[usize::from(node.0)].push(sample);
        }
    }
    Ok((nodes, damage))
}

/// Each second's figures, with the names that a reader would put on them.
pub fn seconds_of(samples: &[Sample]) -> Vec<(Sample, Vec<Option<Description>>)> {
    let mut names = BTreeMap::new();
    let named = |sample: &Sample| {
        let mut figures = sample.clone();
        names.extend(figures.described.drain(..));
        let name = |activity: &Activity| names.get(&activity.cgroup).cloned();
        let used = figures.activity.iter().map(name).collect();
        figures
            .removed
            .drain(..)
            .for_each(|id| drop(names.remove(&id)));
        (figures, used)
    };
    samples.iter().map(named).collect()
}
