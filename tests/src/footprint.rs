//! The memory that a process and its eBPF maps take.

use std::collections::BTreeMap;
use std::fs;

use procfs::process::{MMapPath, Process};

const MIB: f64 = 1024.0 * 1024.0;

/// In MiB.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Without the pages of maps that the process has mapped, which `maps` counts.
    pub resident: f64,
    pub maps: f64,
}

impl Footprint {
    pub fn of(pid: u32) -> Self {
        let regions = Process::new(pid.cast_signed()).and_then(|process| process.smaps());
        let is_map =
            |path: &MMapPath| matches!(path, MMapPath::Path(p) if p == "anon_inode:bpf-map");
        let regions = regions.expect("cannot read the process's memory map").0;
        let own = regions.iter().filter(|region| !is_map(&region.pathname));
        let resident: u64 = own.map(|region| region.extension.map["Rss"]).sum();

        let bytes_by_id = descriptors(pid, "map_id:", "memlock:");
        Self {
            resident: resident as f64 / MIB,
            maps: bytes_by_id.values().sum::<u64>() as f64 / MIB,
        }
    }

    pub fn total(self) -> f64 {
        self.resident + self.maps
    }
}

/// One number by another, from those of a process's descriptors whose `fdinfo` has both.
pub fn descriptors(pid: u32, key: &str, value: &str) -> BTreeMap<u64, u64> {
    fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .expect("cannot list the process's descriptors")
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
        .filter_map(|info| Some((field(&info, key)?, field(&info, value)?)))
        .collect()
}

fn field(info: &str, name: &str) -> Option<u64> {
    info.lines()
        .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}
