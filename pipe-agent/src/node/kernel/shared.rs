//! Kernel arrays mapped into the agent's memory, so that reading them takes no system call.

use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd};

use aya::maps::{Map, MapData};
use memmap2::{MmapOptions, MmapRaw};
use pipe_common::counter::{CounterLine, SharedCounters};
use pipe_common::detail::{Status, WakeupCounts};
use pipe_common::state::{Cpu, CssRecord, IndexOwner, TaskIterRequest};

use super::error::Error;

/// A type that the kernel may write at any time.
///
/// # Safety
///
/// It must consist of `Word`s of integers alone.
pub unsafe trait Words {}

// SAFETY: see its fields.
unsafe impl Words for IndexOwner {}
// SAFETY: see its fields.
unsafe impl Words for Cpu {}
// SAFETY: it is an array of them.
unsafe impl Words for CounterLine {}
// SAFETY: see its fields.
unsafe impl Words for CssRecord {}
// SAFETY: see its fields.
unsafe impl Words for SharedCounters {}
// SAFETY: see its fields.
unsafe impl Words for TaskIterRequest {}
// SAFETY: see its fields.
unsafe impl Words for Status {}
// SAFETY: see its fields.
unsafe impl Words for WakeupCounts {}

pub struct Shared<T> {
    map: MapData,
    memory: MmapRaw,
    entries: PhantomData<fn() -> T>,
}

impl<T: Words> Shared<T> {
    /// Maps the first `entries`.
    pub fn new(map: Map, entries: u32) -> Result<Self, Error> {
        let Map::Array(map) = map else {
            unreachable!("only arrays are shared")
        };
        let memory = Self::map(&map, entries as usize)?;
        Ok(Self {
            map,
            memory,
            entries: PhantomData,
        })
    }

    /// Maps more. What is mapped counts as the agent's resident memory, used or not.
    pub fn grow_to(&mut self, entries: usize) -> Result<(), Error> {
        if entries > self.len() {
            self.memory = Self::map(&self.map, entries)?;
        }
        Ok(())
    }

    fn map(map: &MapData, entries: usize) -> Result<MmapRaw, Error> {
        let mut options = MmapOptions::new();
        options.len(entries * size_of::<T>());
        options
            .map_raw(map.fd().as_fd().as_raw_fd())
            .map_err(Error::read)
    }
}

impl<T: Words> Deref for Shared<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let entries = self.memory.len() / size_of::<T>();
        // SAFETY: the mapping is page-aligned, holds that many entries and outlives the slice.
        // `Words` makes any content valid, and allows it to change.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), entries) }
    }
}
