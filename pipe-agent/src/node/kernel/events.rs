//! The ring buffer's events, gathered by index until a sample is made of them.

use std::ops::Range;
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use pipe_common::counter::CgroupIndex;
use pipe_common::event::{Episode, Wait};
use pipe_core::model::histogram::Bucket;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct CgroupEvents {
    /// Two bytes for each event, until the sample is made.
    pub waits: Vec<Bucket>,
    pub longest_wait: Option<Wait>,
    pub episodes: Vec<Range<u64>>,
}

pub struct Events {
    ring: RingBuf<MapData>,
    by_index: FxHashMap<CgroupIndex, CgroupEvents>,
}

impl Events {
    pub fn new(ring: RingBuf<MapData>) -> Self {
        Self {
            ring,
            by_index: FxHashMap::default(),
        }
    }

    /// Reads what is in the ring, and shows each wait to `watch`. It stops at the first event that
    /// ended after `now`, so that a kernel that fills the ring faster cannot keep it here.
    pub fn read(&mut self, now: u64, mut watch: impl FnMut(&Wait)) {
        /// Events of different CPUs are not quite in order.
        const DISORDER: u64 = 100_000_000;

        while let Some(record) = self.ring.next() {
            let end = if let Ok(wait) = bytemuck::try_from_bytes::<Wait>(&record) {
                let events = self.by_index.entry(wait.cgroup_index).or_default();
                (events.waits).push(Bucket::of(Duration::from_nanos(wait.duration)));
                if events
                    .longest_wait
                    .is_none_or(|longest| longest.duration < wait.duration)
                {
                    events.longest_wait = Some(*wait);
                }
                watch(wait);
                wait.end
            } else {
                let episode: &Episode = bytemuck::from_bytes(&record);
                let events = self.by_index.entry(episode.cgroup_index).or_default();
                events.episodes.push(episode.start..episode.end);
                episode.end
            };
            if end > now + DISORDER {
                break;
            }
        }
    }

    pub fn take(&mut self) -> impl Iterator<Item = (CgroupIndex, CgroupEvents)> {
        self.by_index.drain()
    }
}
