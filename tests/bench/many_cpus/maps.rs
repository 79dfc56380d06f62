//! A running agent's arrays, mapped into this process.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use aya::maps::{MapData, MapInfo};
use memmap2::{MmapOptions, MmapRaw};
use pipe_common::counter::{CgroupIndex, CounterLine};
use pipe_common::state::{Cpu, IndexOwner};
use pipe_tests::descriptors;

pub struct Maps {
    cpus: MmapRaw,
    lines: MmapRaw,
    owners: MmapRaw,
}

impl Maps {
    pub fn of(pid: u32) -> Result<Self> {
        let ids = descriptors(pid, "map_id:", "max_entries:").into_keys();
        let all = Vec::from_iter(ids.flat_map(|id| MapInfo::from_id(id as u32)));
        let map = |name| {
            let info = all.iter().find(|it| it.name_as_str() == Some(name));
            let info = info.with_context(|| format!("the agent has no map {name}"))?;
            let length = info.max_entries() as usize * info.value_size() as usize;
            let map = MapData::from_id(info.id())?;
            let descriptor = map.fd().as_fd().as_raw_fd();
            anyhow::Ok(MmapOptions::new().len(length).map_raw(descriptor)?)
        };
        Ok(Self {
            cpus: map("CPUS")?,
            lines: map("COUNTER_LINES")?,
            owners: map("INDEX_OWNERS")?,
        })
    }

    pub fn cpus(&self) -> &[Cpu] {
        entries(&self.cpus)
    }

    pub fn lines(&self) -> &[CounterLine] {
        entries(&self.lines)
    }

    /// The index of the cgroup with this id.
    pub fn index_of(&self, cgroup_id: u64) -> Option<CgroupIndex> {
        let mut owners = entries::<IndexOwner>(&self.owners).iter();
        let position = owners.position(|owner| owner.cgroup_id.get() == cgroup_id)?;
        Some(position as CgroupIndex)
    }
}

fn entries<T>(memory: &MmapRaw) -> &[T] {
    // SAFETY: the mapping is page-aligned and outlives the slice. The three types above consist of
    // `Word`s, for which any content is valid and may change at any time.
    unsafe { std::slice::from_raw_parts(memory.as_ptr().cast(), memory.len() / size_of::<T>()) }
}
