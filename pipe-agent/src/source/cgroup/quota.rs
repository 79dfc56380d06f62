//! The CPU quotas that the kernel enforces now.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Resource, getrlimit, setrlimit};

use super::{Hierarchy, Version};
use crate::model::identity::Limit;

/// Quota and period.
type Quota = Option<(Duration, Duration)>;

/// A cgroup's files, kept open: reading one again costs a fraction of opening it, and fails once
/// the cgroup is removed.
struct Watched {
    files: Vec<File>,
    quota: Quota,
}

#[derive(Default)]
pub struct Changes {
    pub quota_changed: bool,
    pub cgroup_removed: bool,
}

pub struct Quotas {
    hierarchy: Hierarchy,
    watched: HashMap<PathBuf, Watched>,
}

impl Quotas {
    pub fn new(hierarchy: Hierarchy) -> Self {
        let mut open_files = getrlimit(Resource::Nofile);
        open_files.current = open_files.maximum;
        if let Err(error) = setrlimit(Resource::Nofile, open_files) {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        Self {
            hierarchy,
            watched: HashMap::new(),
        }
    }

    /// Reads again every quota that [`Self::limit`] has needed.
    pub fn refresh(&mut self) -> Changes {
        let mut changes = Changes::default();
        self.watched
            .retain(|_, watched| match read(&watched.files) {
                Ok(quota) => {
                    changes.quota_changed |= std::mem::replace(&mut watched.quota, quota) != quota;
                    true
                }
                Err(_) => {
                    changes.cgroup_removed = true;
                    false
                }
            });
        changes
    }

    /// The tightest quota on a cgroup's directory and those above it.
    pub fn limit(&mut self, dir: &Path) -> Option<Limit> {
        let depth = dir
            .strip_prefix(&self.hierarchy.mount)
            .ok()?
            .components()
            .count();
        let quotas = dir
            .ancestors()
            .take(depth + 1)
            .filter_map(|dir| Some((dir, self.quota(dir)?)));
        let cores = |(quota, period): &(Duration, Duration)| quota.div_duration_f64(*period);
        let (set_on, (quota, period)) =
            quotas.min_by(|a, b| cores(&a.1).total_cmp(&cores(&b.1)))?;
        Some(Limit {
            quota,
            period,
            set_on: self.hierarchy.path_of(set_on),
        })
    }

    fn quota(&mut self, dir: &Path) -> Quota {
        if let Some(watched) = self.watched.get(dir) {
            return watched.quota;
        }
        let names: &[&str] = match self.hierarchy.version {
            Version::V1 => &["cpu.cfs_quota_us", "cpu.cfs_period_us"],
            Version::V2 => &["cpu.max"],
        };
        let files: io::Result<Vec<_>> = names
            .iter()
            .map(|name| File::open(dir.join(name)))
            .collect();
        let files = files.inspect_err(|error| {
            // The root of a v2 hierarchy has no such file.
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!("cannot read the quota of {dir:?}: {error}");
            }
        });
        let files = files.ok()?;
        let quota = read(&files).ok()?;
        self.watched
            .insert(dir.to_owned(), Watched { files, quota });
        quota
    }
}

/// The quota and then the period, in microseconds, in one file or two. No limit is `max` or `-1`.
fn read(files: &[File]) -> io::Result<Quota> {
    let mut numbers = Vec::new();
    for file in files {
        let mut buffer = [0; 64];
        let length = file.read_at(&mut buffer, 0)?;
        for word in String::from_utf8_lossy(&buffer[..length]).split_whitespace() {
            let Ok(microseconds) = word.parse() else {
                return Ok(None);
            };
            numbers.push(Duration::from_micros(microseconds));
        }
    }
    Ok(numbers.first().copied().zip(numbers.get(1).copied()))
}
