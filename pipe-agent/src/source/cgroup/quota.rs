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

/// Descriptors left for everything else that the agent opens.
const RESERVED_FILES: u64 = 512;

struct Watched {
    /// Kept open where the limit on descriptors allows, as reading one again costs a fraction of
    /// opening it. Either fails once the cgroup is removed.
    files: Option<Vec<File>>,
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
    most_kept_open: usize,
}

impl Quotas {
    pub fn new(hierarchy: Hierarchy) -> Self {
        let mut open_files = getrlimit(Resource::Nofile);
        open_files.current = open_files.maximum;
        if let Err(error) = setrlimit(Resource::Nofile, open_files) {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            most_kept_open: allowed.saturating_sub(RESERVED_FILES) as usize
                / file_names(hierarchy.version).len(),
            hierarchy,
            watched: HashMap::new(),
        }
    }

    /// Reads again every quota that [`Self::limit`] has needed.
    pub fn refresh(&mut self) -> Changes {
        let mut changes = Changes::default();
        self.watched.retain(|dir, watched| {
            let quota = match &watched.files {
                Some(files) => read(files),
                None => open(dir, self.hierarchy.version).and_then(|files| read(&files)),
            };
            let Ok(quota) = quota else {
                changes.cgroup_removed = true;
                return false;
            };
            changes.quota_changed |= std::mem::replace(&mut watched.quota, quota) != quota;
            true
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
        // The root of a v2 hierarchy has no such file.
        let files = open(dir, self.hierarchy.version).ok()?;
        let quota = read(&files).ok()?;
        let files = (self.watched.len() < self.most_kept_open).then_some(files);
        self.watched
            .insert(dir.to_owned(), Watched { files, quota });
        quota
    }
}

fn file_names(version: Version) -> &'static [&'static str] {
    match version {
        Version::V1 => &["cpu.cfs_quota_us", "cpu.cfs_period_us"],
        Version::V2 => &["cpu.max"],
    }
}

fn open(dir: &Path, version: Version) -> io::Result<Vec<File>> {
    file_names(version)
        .iter()
        .map(|name| File::open(dir.join(name)))
        .collect()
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
