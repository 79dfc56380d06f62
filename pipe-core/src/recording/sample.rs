//! The payload of a sample frame: a [`Sample`] without its changes of name and its scheduling.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashMap;

use super::columns::Column::{BucketCounts, BucketSteps, General, Ids, Slices};
use super::columns::{Sink, Source};
use crate::model::histogram::{Bucket, Histogram};
use crate::model::identity::CgroupId;
use crate::model::sample::{Activity, LongWait, Loss, Merged, NodeCpu, Sample, WaitedFor};

// Version 1 stores these as they are. If the model changes them, convert here.
const _: () = assert!(Bucket::SCHEMA == 5 && Bucket::LAST.0 == 1280);
const _: () = assert!(crate::model::sample::SLICE.as_millis() == 100);

fn loss_code(loss: Loss) -> u8 {
    match loss {
        Loss::RingFull => 0,
        Loss::RateCap => 1,
        Loss::CpuSlices => 2,
        Loss::CgroupLimit => 3,
        Loss::WakeTime => 4,
        Loss::ThreadState => 5,
    }
}

pub fn encode(sample: &Sample) -> Sink {
    let (table, ids) = &mentioned(sample);
    let mut out = Sink::default();
    put_time(&mut out, sample.ended_at);
    out.duration(sample.duration);
    out.put(General, sample.slices);

    let mut previous = 0;
    out.list(table.iter(), |out, id| {
        out.put(Ids, id.0 - previous);
        previous = id.0;
    });
    let mut cursor = Cursor::new(ids);
    out.list(sample.activity.iter(), |out, activity| {
        cursor.put(out, activity.cgroup);
        put_activity(out, ids, activity);
    });
    for waits in [&sample.worst_waits, &sample.unfinished_waits] {
        out.list(waits.iter(), |out, wait| put_long_wait(out, ids, wait));
    }
    out.duration(sample.node_cpu.busy);
    out.duration(sample.node_cpu.idle);
    out.duration(sample.node_cpu.steal);
    out.list(sample.losses.iter(), |out, &(loss, count)| {
        out.put(General, (loss_code(loss), count));
    });
    out.put(General, sample.interrupted.is_some());
    if let Some(interrupted) = &sample.interrupted {
        put_times(&mut out, ids, interrupted);
    }
    out.put(General, sample.merged.is_some());
    if let Some(merged) = &sample.merged {
        put_times(&mut out, ids, &merged.unlisted);
    }
    out
}

pub fn decode(input: &mut Source) -> Option<Sample> {
    let ended_at = take_time(input)?;
    let duration = input.duration()?;
    let slices = input.take(General)?;

    let mut previous = 0u64;
    let ids = &input.list(|input| {
        previous = previous.checked_add(input.take(Ids)?)?;
        Some(CgroupId(previous))
    })?[..];
    let mut cursor = Cursor::new(ids);
    Some(Sample {
        ended_at,
        duration,
        slices,
        described: Vec::new(),
        removed: Vec::new(),
        activity: input.list(|input| {
            let cgroup = cursor.take(input)?;
            take_activity(input, ids, cgroup)
        })?,
        worst_waits: input.list(|input| take_long_wait(input, ids))?,
        unfinished_waits: input.list(|input| take_long_wait(input, ids))?,
        node_cpu: NodeCpu {
            busy: input.duration()?,
            idle: input.duration()?,
            steal: input.duration()?,
        },
        losses: input.list(|input| {
            let (code, count): (u8, u64) = input.take(General)?;
            let loss = Loss::ALL.into_iter().find(|&l| loss_code(l) == code)?;
            (count < 1 << 48).then_some((loss, count))
        })?,
        interrupted: match input.has_more(General) && input.take(General)? {
            true => Some(take_times(input, ids)?),
            false => None,
        },
        scheduling: None,
        detail: None,
        merged: match input.has_more(General) && input.take(General)? {
            true => Some(Box::new(Merged {
                unlisted: take_times(input, ids)?,
            })),
            false => None,
        },
    })
}

pub fn put_time(out: &mut Sink, time: SystemTime) {
    let since_epoch = time.duration_since(UNIX_EPOCH);
    out.put(General, since_epoch.unwrap_or_default().as_nanos() as u64);
}

pub fn take_time(input: &mut Source) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_nanos(input.take(General)?))
}

/// Where each cgroup is in a sample's table of ids.
type Positions = FxHashMap<CgroupId, u32>;

/// The table: every cgroup in the sample's figures, in rising order.
fn mentioned(sample: &Sample) -> (Vec<CgroupId>, Positions) {
    let activity = sample.activity.iter().map(|a| (a.cgroup, &a.waited));
    let waits = sample.worst_waits.iter().chain(&sample.unfinished_waits);
    let mut positions = Positions::default();
    positions.reserve(sample.activity.len());
    let mut mention = |id| _ = positions.entry(id).or_default();
    for (id, waited) in activity.chain(waits.map(|wait| (wait.cgroup, &wait.waited))) {
        mention(id);
        waited.holders.iter().for_each(|held| mention(held.0));
    }
    let unlisted = sample.merged.iter().flat_map(|it| &it.unlisted);
    (sample.interrupted.iter().flatten().chain(unlisted)).for_each(|it| mention(it.0));
    let mut table = Vec::from_iter(positions.keys().copied());
    table.sort_unstable();
    positions.extend(table.iter().copied().zip(0..));
    (table, positions)
}

/// Spells the cgroups of a list as steps through the sample's table of ids.
struct Cursor<Table> {
    ids: Table,
    at: u32,
}

impl<Table> Cursor<Table> {
    fn new(ids: Table) -> Self {
        Self { ids, at: 0 }
    }
}

impl Cursor<&Positions> {
    #[inline(always)]
    fn put(&mut self, out: &mut Sink, id: CgroupId) {
        let at = self.ids[&id];
        out.put(Ids, at.wrapping_sub(self.at));
        self.at = at;
    }
}

impl Cursor<&[CgroupId]> {
    fn take(&mut self, input: &mut Source) -> Option<CgroupId> {
        self.at = self.at.wrapping_add(input.take(Ids)?);
        self.ids.get(self.at as usize).copied()
    }
}

fn put_activity(out: &mut Sink, ids: &Positions, activity: &Activity) {
    out.duration(activity.cpu);
    let mut previous = 0;
    out.list(activity.cpu_slices.iter(), |out, &used| {
        out.put(Slices, used.wrapping_sub(previous) as i32);
        previous = used;
    });
    put_histogram(out, &activity.waits);
    put_waited(out, ids, &activity.waited);
    put_histogram(out, &activity.episodes);
    out.duration(activity.throttled);
    out.duration(activity.throttled_wall);
}

fn take_activity(input: &mut Source, ids: &[CgroupId], cgroup: CgroupId) -> Option<Activity> {
    let mut used = 0u32;
    Some(Activity {
        cgroup,
        cpu: input.duration()?,
        cpu_slices: input.list(|input| {
            used = used.wrapping_add_signed(input.take(Slices)?);
            Some(used)
        })?,
        waits: take_histogram(input)?,
        waited: take_waited(input, ids)?,
        episodes: take_histogram(input)?,
        throttled: input.duration()?,
        throttled_wall: input.duration()?,
    })
}

pub fn put_histogram(out: &mut Sink, histogram: &Histogram) {
    let mut previous = 0;
    out.list(histogram.buckets.iter(), |out, &(bucket, count)| {
        out.put(BucketSteps, bucket.0 - previous);
        out.put(BucketCounts, count);
        previous = bucket.0;
    });
    out.duration(histogram.max);
}

pub fn take_histogram(input: &mut Source) -> Option<Histogram> {
    let mut bucket = Bucket(0);
    let buckets = input.list(|input| {
        bucket.0 = bucket.0.saturating_add(input.take(BucketSteps)?);
        Some((bucket, input.take(BucketCounts)?))
    })?;
    let max = input.duration()?;
    (bucket <= Bucket::LAST).then_some(Histogram { buckets, max })
}

fn put_waited(out: &mut Sink, ids: &Positions, waited: &WaitedFor) {
    out.duration(waited.throttle);
    out.duration(waited.wakeup);
    put_times(out, ids, &waited.holders);
}

fn take_waited(input: &mut Source, ids: &[CgroupId]) -> Option<WaitedFor> {
    Some(WaitedFor {
        throttle: input.duration()?,
        wakeup: input.duration()?,
        holders: take_times(input, ids)?,
    })
}

fn put_times(out: &mut Sink, ids: &Positions, times: &[(CgroupId, Duration)]) {
    let mut cursor = Cursor::new(ids);
    out.list(times.iter(), |out, &(cgroup, time)| {
        cursor.put(out, cgroup);
        out.duration(time);
    });
}

fn take_times(input: &mut Source, ids: &[CgroupId]) -> Option<Vec<(CgroupId, Duration)>> {
    let mut cursor = Cursor::new(ids);
    input.list(|input| Some((cursor.take(input)?, input.duration()?)))
}

fn put_long_wait(out: &mut Sink, ids: &Positions, wait: &LongWait) {
    Cursor::new(ids).put(out, wait.cgroup);
    out.put(General, wait.thread_id);
    out.put(General, &wait.thread_name);
    out.put(General, wait.cpu);
    out.duration(wait.ended_ago);
    out.duration(wait.duration);
    put_waited(out, ids, &wait.waited);
}

fn take_long_wait(input: &mut Source, ids: &[CgroupId]) -> Option<LongWait> {
    Some(LongWait {
        cgroup: Cursor::new(ids).take(input)?,
        thread_id: input.take(General)?,
        thread_name: input.take(General)?,
        cpu: input.take(General)?,
        ended_ago: input.duration()?,
        duration: input.duration()?,
        waited: take_waited(input, ids)?,
    })
}
