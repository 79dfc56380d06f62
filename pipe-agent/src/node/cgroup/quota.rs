//! The CPU quotas that the kernel enforces now.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pipe_core::model::identity::Limit;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::hierarchy::{Hierarchy, Version};

/// Quota and period.
type Quota = Option<(Duration, Duration)>;

/// Descriptors left for everything else that the agent opens.
const RESERVED_FILES: u64 = 512;

/// Reading a quota takes microseconds, but for every cgroup every second it would be the agent's
/// largest cost. So each refresh reads this many, or more if a round would take too many.
const READS_PER_REFRESH: usize = 50;
const REFRESHES_PER_ROUND: usize = 15;

struct Watched {
    /// Kept open where the limit on descriptors allows, as reading one again costs a fraction of
    /// opening it. Either fails once the cgroup is removed.
    files: Option<Vec<File>>,
    quota: Quota,
}

#[derive(Default)]
pub struct Changes {
    pub quota_changed: bool,
    /// Cgroups whose files have gone.
    pub unreadable: Vec<PathBuf>,
}

pub struct Quotas {
    hierarchy: Hierarchy,
    watched: FxHashMap<PathBuf, Watched>,
    /// The same, in the order in which they are due.
    turns: VecDeque<PathBuf>,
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
            watched: FxHashMap::default(),
            turns: VecDeque::new(),
        }
    }

    /// Reads again some or `all` of the quotas that [`Self::limit`] has needed.
    pub fn refresh(&mut self, all: bool) -> Changes {
        let due = match all {
            true => self.turns.len(),
            false => READS_PER_REFRESH.max(self.turns.len().div_ceil(REFRESHES_PER_ROUND)),
        };
        let mut changes = Changes::default();
        for _ in 0..due.min(self.turns.len()) {
            let Some(dir) = self.turns.pop_front() else {
                break;
            };
            let Some(watched) = self.watched.get_mut(&dir) else {
                continue;
            };
            let quota = match &watched.files {
                Some(files) => read(files),
                None => open(&dir, self.hierarchy.version).and_then(|files| read(&files)),
            };
            if let Ok(quota) = quota {
                changes.quota_changed |= std::mem::replace(&mut watched.quota, quota) != quota;
                self.turns.push_back(dir);
            } else {
                self.watched.remove(&dir);
                changes.unreadable.push(dir);
            }
        }
        changes
    }

    /// Drops what is known of a directory, because another cgroup now has its name.
    pub fn forget(&mut self, dir: &Path) {
        if self.watched.remove(dir).is_some() {
            self.turns.retain(|other| other != dir);
        }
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
        self.turns.push_back(dir.to_owned());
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
