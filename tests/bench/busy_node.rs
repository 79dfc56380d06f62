//! A recording of a made-up busy node, written from `docs/recordings.md` alone.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use fastrand::Rng;
use serde::Serialize;

const WAITS: usize = 1000;
const EPISODES: usize = 10;
const WORST_WAITS: usize = 32;

/// Drawing every wait is slow, so the figures repeat, though never with the same culprits. Frames are
/// packed alone, so that helps none.
const DISTINCT_CONTAINER_SECONDS: usize = 12_200;

const GENERAL: usize = 0;
const IDS: usize = 1;
const STEPS: usize = 2;
const COUNTS: usize = 3;
const NANOSECONDS: usize = 4;
const SLICES: usize = 5;

#[derive(Clone, Default)]
struct Columns([Vec<u8>; 6]);

impl Columns {
    fn put(&mut self, column: usize, value: impl Serialize) {
        postcard::to_io(&value, &mut self.0[column]).expect("a Vec takes every write");
    }

    fn write(&self, kind: u8, out: &mut impl Write) -> io::Result<()> {
        let mut lengths = Self::default();
        lengths.put(GENERAL, self.0.each_ref().map(Vec::len));
        let parts = || lengths.0[..1].iter().chain(&self.0);
        let unpacked: usize = parts().map(Vec::len).sum();
        let mut zstd = zstd::Encoder::new(Vec::new(), 1)?;
        zstd.set_pledged_src_size(Some(unpacked as u64))?;
        parts().try_for_each(|part| zstd.write_all(part).and_then(|()| zstd.flush()))?;
        let payload = zstd.finish()?;

        let mut header = [&b"\xf7Pfr"[..], &[kind, 0, 0, 0, 0, 0, 0]].concat();
        header.extend((payload.len() as u32).to_le_bytes());
        header.extend((unpacked as u32).to_le_bytes());
        header.extend(crc32fast::hash(&payload).to_le_bytes());
        header.extend(crc32fast::hash(&header).to_le_bytes());
        out.write_all(&[header, payload].concat())
    }

    /// Durations under a millisecond fall in the kernel's coarser buckets.
    fn histogram(&mut self, nanoseconds: &[u64]) {
        let mut counts = BTreeMap::<u16, u32>::new();
        for &duration in nanoseconds {
            let exact = (((duration as f64 / 1e9).log2() + 20.0) * 32.0).ceil() as u16;
            let coarse = (exact.div_ceil(4) * 4).saturating_sub(2);
            let bucket = if duration < 1_000_000 { coarse } else { exact };
            *counts.entry(bucket).or_default() += 1;
        }
        self.put(GENERAL, counts.len());
        let mut previous = 0;
        for (bucket, count) in counts {
            self.put(STEPS, bucket - previous);
            self.put(COUNTS, count);
            previous = bucket;
        }
        self.put(NANOSECONDS, nanoseconds.iter().max().unwrap_or(&0));
    }

    fn waited(&mut self, throttled: u64, wakeup: u64, holders: &[u64]) {
        self.put(NANOSECONDS, (throttled, wakeup));
        self.put(GENERAL, holders.len());
        holders.iter().for_each(|held| self.put(NANOSECONDS, held));
    }
}

/// Each second, each container waits for itself and for `culprits` others, drawn at random.
pub fn write(
    containers: usize,
    culprits: usize,
    seconds: u64,
    mut out: impl Write,
) -> io::Result<()> {
    let holders = containers.min(culprits + 1);
    let mut random = Rng::with_seed(1);
    let names = checkpoint(containers, &mut random);
    let figures: Vec<_> = (0..DISTINCT_CONTAINER_SECONDS.div_ceil(containers.max(1)))
        .map(|_| figures(containers, holders, &mut random))
        .collect();

    out.write_all(b"\x89PipeRec\x01\0\0\0")?;
    for (second, figures) in (0..seconds).zip(figures.iter().cycle()) {
        if second % 60 == 0 {
            names.write(1, &mut out)?;
        }
        let mut sample = figures.clone();
        sample.0[GENERAL].clear();
        sample.put(GENERAL, (1_798_167_601 + second) * 1_000_000_000);
        sample.0[GENERAL].extend(&figures.0[GENERAL]);
        put_ids(&mut sample, containers, holders, &mut random);
        sample.write(3, &mut out)?;
    }
    Columns::default().write(6, &mut out)
}

fn checkpoint(containers: usize, random: &mut Rng) -> Columns {
    let mut out = Columns::default();
    out.put(GENERAL, ("busy", "6.12.0", 0u32, 2u8, 128u32, "0.1.0"));
    out.put(GENERAL, containers);
    for index in 0..containers {
        let mut hex = |digits| -> String { (0..digits).map(|_| random.digit(16)).collect() };
        let (uid, id, workload) = (hex(32), hex(64), format!("service-{}", index / 2));
        let path = format!("/kubepods/burstable/pod{uid}/{id}");
        let pod = format!("{workload}-{}", hex(5));
        let name = ("shop", pod, Some("app"), Some(("deployment", workload)));
        let owner = (2u32, &path, uid, 1u32, Some(id), Some(name), Some(250u64));
        let limit = (50_000_000u64, 100_000_000u64, &path);
        out.put(IDS, (index + 1) * 70);
        out.put(GENERAL, (&path, owner, Some(limit)));
    }
    out
}

/// A sample's column of ids: its table, each container with its holders, and the worst waits.
fn put_ids(out: &mut Columns, containers: usize, holders: usize, random: &mut Rng) {
    (0..containers).for_each(|_| out.put(IDS, 70u64));
    for index in 0..containers {
        out.put(IDS, u32::from(index > 0));
        let mut drawn = BTreeSet::from([index]);
        while drawn.len() < holders {
            drawn.insert(random.usize(..containers));
        }
        let mut previous = 0;
        for holder in drawn {
            out.put(IDS, holder - previous);
            previous = holder;
        }
    }
    (0..WORST_WAITS * 2).for_each(|_| out.put(IDS, random.usize(..containers)));
}

/// A sample without its first value, the time, and without its ids.
fn figures(containers: usize, holders: usize, random: &mut Rng) -> Columns {
    let mut out = Columns::default();
    out.put(NANOSECONDS, 1_000_000_000u64);
    out.put(GENERAL, (10u16, containers, containers));
    (0..containers).for_each(|_| activity(&mut out, holders, random));

    out.put(GENERAL, WORST_WAITS);
    for _ in 0..WORST_WAITS {
        let (throttled, held) = (random.u64(20_000_000..50_000_000), random.u64(..3_000_000));
        out.put(GENERAL, (random.u32(..99_999), "worker", random.u16(..128)));
        out.put(NANOSECONDS, (random.u64(..1_000_000_000), throttled + held));
        out.waited(throttled, 0, &[held]);
    }
    out.put(GENERAL, (0usize, 0usize));
    out.put(NANOSECONDS, (100_000_000_000u64, 28_000_000_000u64, 0u64));
    out
}

fn activity(out: &mut Columns, holders: usize, random: &mut Rng) {
    let slices: [i32; 10] = std::array::from_fn(|_| random.i32(45_000..55_000));
    out.put(NANOSECONDS, slices.iter().sum::<i32>() as u64 * 1000);
    out.put(GENERAL, slices.len());
    for (used, previous) in slices.iter().zip([0].iter().chain(&slices)) {
        out.put(SLICES, used - previous);
    }

    // Close to log-normal around 30 µs, with one wait in 200 over a millisecond.
    let mut short = || (10.3 + 2.7 * (random.f64() + random.f64() + random.f64() - 1.5)).exp();
    let mut waits: Vec<_> = (EPISODES..WAITS).map(|_| short() as u64).collect();
    let queued: u64 = waits.iter().sum();
    let episodes: [u64; EPISODES] = std::array::from_fn(|_| random.u64(5_000_000..50_000_000));
    let throttled: u64 = episodes.iter().sum();
    waits.extend(episodes);
    out.histogram(&waits);

    let share = queued / holders as u64;
    let held = Vec::from_iter((0..holders).map(|_| random.u64(..share)));
    out.waited(throttled, queued - held.iter().sum::<u64>(), &held);
    out.histogram(&episodes);
    out.put(NANOSECONDS, (throttled, throttled));
}
