//! The payload of a detail frame, which goes with the sample that follows it. It holds every name
//! that it uses, so a recording needs no symbol files, and a lost frame takes no other with it.

use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use super::columns::Column::{General, Ids};
use super::columns::{self, Sink, Source};
use super::sample::{put_histogram, put_time, take_histogram, take_time};
use crate::model::detail::{Detail, Stack, ThreadGroup, ThreadName, Wakeups};
use crate::model::identity::CgroupId;

/// Longer than any name that an agent writes.
const MAX_NAME_BYTES: usize = 1024;

/// `ended_at` is that of the sample, so that a reader never gives this to another.
pub fn encode(ended_at: SystemTime, detail: &Detail) -> Sink {
    let (mut out, mut names) = (Sink::default(), NamesOut::default());
    put_time(&mut out, ended_at);
    out.put(General, (detail.lost_exits, detail.lost_samples));
    out.list(detail.wakeups.iter(), |out, wakeups| {
        out.put(Ids, wakeups.cgroup.0);
        put_histogram(out, &wakeups.delays);
        out.duration(wakeups.delay);
    });
    put_optional_list(&mut out, &detail.threads, |out, group| {
        out.put(Ids, group.cgroup.0);
        names.put_thread(out, &group.name);
        out.put(
            General,
            (group.living, group.ended, group.slept, group.sleeps),
        );
        out.duration(group.cpu);
        out.duration(group.waited);
        out.put(
            General,
            group.throttled_period_cpu.map(columns::nanoseconds),
        );
    });
    put_optional_list(&mut out, &detail.stacks, |out, stack| {
        out.put(Ids, stack.cgroup.0);
        names.put_thread(out, &stack.name);
        out.put(General, (stack.is_throttled, stack.samples));
        out.list(stack.frames.iter(), |out, frame| names.put(out, frame));
    });
    out
}

pub fn decode(input: &mut Source) -> Option<(SystemTime, Detail)> {
    let (ended_at, mut names) = (take_time(input)?, NamesIn::default());
    let (lost_exits, lost_samples) = input.take(General)?;
    let wakeups = input.list(|input| {
        Some(Wakeups {
            cgroup: CgroupId(input.take(Ids)?),
            delays: take_histogram(input)?,
            delay: input.duration()?,
        })
    })?;
    let threads = take_optional_list(input, |input| {
        Some(ThreadGroup {
            cgroup: CgroupId(input.take(Ids)?),
            name: names.take_thread(input)?,
            living: input.take(General)?,
            ended: input.take(General)?,
            slept: input.take(General)?,
            sleeps: input.take(General)?,
            cpu: input.duration()?,
            waited: input.duration()?,
            throttled_period_cpu: input.optional_duration()?,
        })
    })?;
    let stacks = take_optional_list(input, |input| {
        Some(Stack {
            cgroup: CgroupId(input.take(Ids)?),
            name: names.take_thread(input)?,
            is_throttled: input.take(General)?,
            samples: input.take(General)?,
            frames: input.list(|input| names.take(input))?.into(),
        })
    })?;
    let detail = Detail {
        wakeups,
        threads,
        stacks,
        lost_exits,
        lost_samples,
    };
    Some((ended_at, detail))
}

fn put_optional_list<'a, T>(
    out: &mut Sink,
    list: &'a Option<Vec<T>>,
    put: impl FnMut(&mut Sink, &'a T),
) {
    out.put(General, list.is_some());
    if let Some(list) = list {
        out.list(list.iter(), put);
    }
}

fn take_optional_list<T>(
    input: &mut Source,
    take: impl FnMut(&mut Source) -> Option<T>,
) -> Option<Option<Vec<T>>> {
    match input.take(General)? {
        true => input.list(take).map(Some),
        false => Some(None),
    }
}

/// Each name is written as its number, and spelled out after that the first time.
#[derive(Default)]
struct NamesOut<'a>(FxHashMap<&'a str, usize>);

impl<'a> NamesOut<'a> {
    fn put(&mut self, out: &mut Sink, name: &'a str) {
        let next = self.0.len();
        let number = *self.0.entry(name).or_insert(next);
        out.put(Ids, number);
        if number == next {
            out.put(General, name);
        }
    }

    fn put_thread(&mut self, out: &mut Sink, name: &'a ThreadName) {
        self.put(out, &name.process);
        self.put(out, &name.thread);
    }
}

#[derive(Default)]
struct NamesIn(Vec<Arc<str>>);

impl NamesIn {
    fn take(&mut self, input: &mut Source) -> Option<Arc<str>> {
        let number: usize = input.take(Ids)?;
        if number == self.0.len() {
            let name: &str = input.take(General)?;
            self.0
                .push(name[..name.floor_char_boundary(MAX_NAME_BYTES)].into());
        }
        self.0.get(number).cloned()
    }

    fn take_thread(&mut self, input: &mut Source) -> Option<ThreadName> {
        Some(ThreadName {
            process: self.take(input)?,
            thread: self.take(input)?,
        })
    }
}
