//! The demo's own cgroups: the only ones that Pipe ever writes to.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, process, thread};

use anyhow::{Context, Result};

use super::experiments::Role;
use crate::node::cgroup::{Hierarchy, Version};

const PREFIX: &str = "pipe-demo-";
const PERIOD_MICROS: f64 = 100_000.0;

/// Removed when dropped.
pub struct Cgroup {
    pub dir: PathBuf,
    version: Version,
}

impl Cgroup {
    /// The parent of all the others.
    pub fn for_this_run(hierarchy: &Hierarchy) -> Result<Self> {
        remove_leftovers(&hierarchy.mount);
        let name = format!("{PREFIX}{}", process::id());
        Self::create(&hierarchy.mount, &name, hierarchy.version)
    }

    pub fn child(&self, role: &Role) -> Result<Self> {
        let child = Self::create(&self.dir, role.name, self.version)?;
        let (weight_file, weight, quota_file) = match self.version {
            Version::V1 => ("cpu.shares", role.weight * 1024 / 100, "cpu.cfs_quota_us"),
            Version::V2 => ("cpu.weight", role.weight, "cpu.max"),
        };
        write(&child.dir, weight_file, weight)?;
        if let Some(cores) = role.limit_cores {
            write(&child.dir, quota_file, (cores * PERIOD_MICROS) as u64)?;
        }
        Ok(child)
    }

    pub fn adopt(&self, pid: u32) -> Result<()> {
        write(&self.dir, "cgroup.procs", pid)
    }

    fn create(parent: &Path, name: &str, version: Version) -> Result<Self> {
        let dir = parent.join(name);
        fs::create_dir(&dir).with_context(|| {
            format!("the demo needs root and a writable cgroup mount: cannot create {dir:?}")
        })?;
        let cgroup = Self { dir, version };
        if version == Version::V2 {
            write(parent, "cgroup.subtree_control", "+cpu")?;
        }
        Ok(cgroup)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The threads of a service that has just ended take a moment to leave.
        let mut outcome = fs::remove_dir(&self.dir);
        for _ in 0..1000 {
            if !matches!(&outcome, Err(error) if error.kind() == io::ErrorKind::ResourceBusy) {
                break;
            }
            thread::sleep(Duration::from_millis(10));
            outcome = fs::remove_dir(&self.dir);
        }
        if let Err(error) = outcome {
            tracing::warn!("cannot remove {:?}: {error}", self.dir);
        }
    }
}

/// A demo that got SIGKILL leaves empty cgroups. The kernel refuses to remove any that is in use.
fn remove_leftovers(mount: &Path) {
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    let is_gone = |pid: u32| pid == process::id() || !Path::new(&format!("/proc/{pid}")).exists();
    for run in entries(mount) {
        let name = run.file_name();
        let pid = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        if pid.and_then(|pid| pid.parse().ok()).is_some_and(is_gone) {
            for dir in entries(&run.path()).map(|e| e.path()).chain([run.path()]) {
                let _ = fs::remove_dir(dir);
            }
        }
    }
}

fn write(dir: &Path, file: &str, value: impl Display) -> Result<()> {
    let path = dir.join(file);
    fs::write(&path, value.to_string()).with_context(|| format!("cannot write {value} to {path:?}"))
}
