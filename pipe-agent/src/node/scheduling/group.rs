//! One cgroup's files: its settings, and which threads it has.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use pipe_core::model::scheduling::{Group, Settings};

use super::text::{self, field, number};
use crate::node::cgroup::{Hierarchy, Version};

/// How many directories are searched for the threads of one cgroup.
const MOST_DIRECTORIES: usize = 64;

pub fn read(hierarchy: &Hierarchy, dir: &Path) -> io::Result<Group> {
    let settings = settings(hierarchy.version, dir)?;
    let has_children = has_subdirectories(dir)? && schedules_children(hierarchy.version, dir)?;
    // Read last: if the cgroup was removed meanwhile, its missing files must not pass for settings
    // that this kernel lacks.
    let stat = text::read(dir.join("cpu.stat"))?;
    Ok(Group {
        path: hierarchy.path_of(dir),
        settings,
        has_children,
        periods: number(field(&stat, "nr_periods ")?)?,
        throttled_periods: number(field(&stat, "nr_throttled ")?)?,
    })
}

fn settings(version: Version, dir: &Path) -> io::Result<Settings> {
    let read = |name| text::read(dir.join(name));
    let optional = |name| text::read_if_present(dir.join(name));
    let microseconds = |text: &str| number(text).map(Duration::from_micros);
    let (bandwidth, burst, weight) = match version {
        Version::V1 => (
            read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?,
            optional("cpu.cfs_burst_us")?,
            read("cpu.shares")?,
        ),
        Version::V2 => (
            read("cpu.max")?,
            optional("cpu.max.burst")?,
            read("cpu.weight")?,
        ),
    };
    let (quota, period) = (bandwidth.split_once([' ', '\n'])).ok_or(ErrorKind::InvalidData)?;
    Ok(Settings {
        quota: match quota {
            "max" | "-1" => None,
            quota => Some(microseconds(quota)?),
        },
        period: microseconds(period)?,
        burst: burst.as_deref().map(microseconds).transpose()?,
        weight: number(&weight)?,
        idle: optional("cpu.idle")?.map(|idle| idle.trim() == "1"),
    })
}

/// The threads that the CPU controller counts for a cgroup, each with the directory that lists it.
pub fn members(version: Version, dir: &Path) -> io::Result<BTreeMap<u32, Rc<Path>>> {
    let list = match version {
        Version::V1 => "tasks",
        Version::V2 => "cgroup.threads",
    };
    let takes_in_descendants = has_subdirectories(dir)? && !schedules_children(version, dir)?;
    let mut members = BTreeMap::new();
    let mut pending = vec![Rc::<Path>::from(dir)];
    for _ in 0..MOST_DIRECTORIES {
        let Some(dir) = pending.pop() else { break };
        for line in text::read(dir.join(list))?.lines() {
            members.insert(number(line)?, dir.clone());
        }
        if takes_in_descendants && has_subdirectories(&dir)? {
            for entry in fs::read_dir(&dir)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    pending.push(entry.path().into());
                }
            }
        }
    }
    // This stands for any thread outside the agent's PID namespace.
    members.remove(&0);
    Ok(members)
}

fn has_subdirectories(dir: &Path) -> io::Result<bool> {
    Ok(fs::metadata(dir)?.nlink() != 2)
}

/// On cgroup v2, a cgroup's descendants count as the cgroup itself unless it hands the controller on.
fn schedules_children(version: Version, dir: &Path) -> io::Result<bool> {
    if version == Version::V1 {
        return Ok(true);
    }
    let controllers = text::read(dir.join("cgroup.subtree_control"))?;
    Ok(controllers.split_whitespace().any(|name| name == "cpu"))
}
