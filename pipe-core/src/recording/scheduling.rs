//! The payload of a scheduling frame, which goes with the sample that follows it.

use std::time::{Duration, SystemTime};

use super::columns::Column::{General, Ids};
use super::columns::{self, Sink, Source};
use super::sample::{put_time, take_time};
use crate::model::identity::CgroupId;
use crate::model::scheduling::{Cpus, Cpuset, Group, Scheduling, Settings, Threads};

/// Leaves room to add counts up.
const MAX_COUNT: u64 = 1 << 48;

/// `ended_at` is that of the sample, so that a reader never gives this to another.
pub fn encode(ended_at: SystemTime, scheduling: &Scheduling) -> Sink {
    let mut out = Sink::default();
    put_time(&mut out, ended_at);
    out.list(scheduling.groups.iter(), put_group);
    out.list(scheduling.threads.iter(), |out, (cgroup, threads)| {
        out.put(Ids, cgroup.0);
        put_threads(out, threads);
    });
    out.list(scheduling.idle.iter(), |out, &(cpu, idle)| {
        out.put(Ids, cpu);
        out.duration(idle);
    });
    out
}

pub fn decode(input: &mut Source) -> Option<(SystemTime, Scheduling)> {
    let ended_at = take_time(input)?;
    let scheduling = Scheduling {
        groups: input.list(take_group)?,
        threads: input.list(|input| Some((CgroupId(input.take(Ids)?), take_threads(input)?)))?,
        idle: input.list(|input| Some((input.take(Ids)?, input.duration()?)))?,
    };
    Some((ended_at, scheduling))
}

fn put_group(out: &mut Sink, group: &Group) {
    let settings = group.settings;
    out.put(General, &group.path);
    out.put(General, settings.quota.map(columns::nanoseconds));
    out.duration(settings.period);
    out.put(General, settings.burst.map(columns::nanoseconds));
    out.put(General, settings.weight);
    out.put(General, settings.idle);
    out.put(General, group.has_children);
    out.put(General, (group.periods, group.throttled_periods));
}

fn take_group(input: &mut Source) -> Option<Group> {
    let group = Group {
        path: input.take(General)?,
        settings: Settings {
            quota: input.optional_duration()?,
            period: input.duration()?,
            burst: input.optional_duration()?,
            weight: input.take(General)?,
            idle: input.take(General)?,
        },
        has_children: input.take(General)?,
        periods: take_count(input)?,
        throttled_periods: take_count(input)?,
    };
    let Settings { quota, period, .. } = group.settings;
    (quota != Some(Duration::ZERO) && !period.is_zero()).then_some(group)
}

fn put_threads(out: &mut Sink, threads: &Threads) {
    out.put(General, (threads.active, threads.saturated, threads.sleeps));
    out.put(General, threads.sleeps_ever);
    out.put(General, threads.is_real_time);
    put_cpus(out, &threads.allowed);
    out.put(General, threads.cpuset.as_ref().map(|cpuset| &cpuset.path));
    if let Some(cpuset) = &threads.cpuset {
        out.put(General, &cpuset.inner_path);
        put_cpus(out, &cpuset.cpus);
        put_cpus(out, &cpuset.parent_cpus);
    }
    out.put(General, threads.process_id);
}

fn take_threads(input: &mut Source) -> Option<Threads> {
    Some(Threads {
        active: input.take(General)?,
        saturated: input.take(General)?,
        sleeps: take_count(input)?,
        sleeps_ever: take_count(input)?,
        is_real_time: input.take(General)?,
        allowed: take_cpus(input)?,
        cpuset: match input.take(General)? {
            None => None,
            Some(path) => Some(Cpuset {
                path,
                inner_path: input.take(General)?,
                cpus: take_cpus(input)?,
                parent_cpus: take_cpus(input)?,
            }),
        },
        process_id: input.take(General)?,
    })
}

fn put_cpus(out: &mut Sink, cpus: &Cpus) {
    let mut previous = 0;
    out.list(cpus.iter(), |out, &cpu| {
        out.put(Ids, cpu - previous);
        previous = cpu;
    });
}

fn take_cpus(input: &mut Source) -> Option<Cpus> {
    let mut cpu = 0u16;
    // Listed as 64 bits each, so that the payload's budget covers what a set takes for a member.
    let cpus = input.list(|input| {
        cpu = cpu.checked_add(input.take(Ids)?)?;
        Some(u64::from(cpu))
    })?;
    Some(cpus.into_iter().map(|cpu| cpu as u16).collect())
}

fn take_count(input: &mut Source) -> Option<u64> {
    input.take(General).filter(|&count| count < MAX_COUNT)
}
