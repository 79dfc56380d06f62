//! The CPU quotas that the kernel enforces now.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pipe_core::model::identity::Limit;
use rustc_hash::{FxHashMap, FxHashSet};

use super::hierarchy::{Hierarchy, Version};
use crate::node::descriptors;
use crate::node::failures::{Failure, is_absent};

/// Quota and period.
type Quota = Option<(Duration, Duration)>;

/// Reading a quota takes microseconds, but for every cgroup every second it would be the agent's
/// largest cost. So each refresh reads this many, or more if a round would take too many.
const READS_PER_REFRESH: usize = 50;
const REFRESHES_PER_ROUND: usize = 30;

struct Watched {
    /// Kept open where the limit on descriptors allows, as reading one again costs a fraction of
    /// opening it. Either fails once the cgroup is removed.
    files: Option<Vec<File>>,
    /// As of the last read that succeeded.
    quota: Quota,
}

/// A quota could not be read, so nothing is known of the limit.
pub struct Unread;

#[derive(Default)]
pub struct Changes {
    /// Whether [`Quotas::limit`] may now answer differently for some cgroup.
    pub any: bool,
    /// Directories whose quota files have gone.
    pub vanished: FxHashSet<PathBuf>,
}

pub struct Quotas {
    hierarchy: Hierarchy,
    watched: FxHashMap<PathBuf, Watched>,
    /// The same, in the order in which they are due.
    turns: VecDeque<PathBuf>,
    most_kept_open: usize,
    changes: Changes,
}

impl Quotas {
    pub fn new(hierarchy: Hierarchy) -> Self {
        Self {
            most_kept_open: descriptors::for_quotas() / file_names(hierarchy.version).len(),
            hierarchy,
            watched: FxHashMap::default(),
            turns: VecDeque::new(),
            changes: Changes::default(),
        }
    }

    /// The tightest quota on a cgroup's directory and those above it. They are watched from now on.
    pub fn limit(&mut self, dir: &Path) -> Result<Option<Limit>, Unread> {
        let mut quotas = Vec::new();
        for dir in self.hierarchy.lineage(dir) {
            quotas.extend(self.quota(dir)?.map(|quota| (dir, quota)));
        }
        let cores = |(quota, period): &(Duration, Duration)| quota.div_duration_f64(*period);
        let tightest = (quotas.into_iter()).min_by(|a, b| cores(&a.1).total_cmp(&cores(&b.1)));
        Ok(tightest.map(|(set_on, (quota, period))| Limit {
            quota,
            period,
            set_on: self.hierarchy.path_of(set_on),
        }))
    }

    /// Reads again the watched quotas whose turn it is, or `all`.
    pub fn refresh(&mut self, all: bool) {
        let due = match all {
            true => self.turns.len(),
            false => READS_PER_REFRESH.max(self.turns.len().div_ceil(REFRESHES_PER_ROUND)),
        };
        for _ in 0..due.min(self.turns.len()) {
            if let Some(dir) = self.turns.pop_front() {
                self.read_again(&dir);
                self.turns.push_back(dir);
            }
        }
        self.drop_unwatched_turns();
    }

    /// Reads the quotas on and above these directories out of turn.
    pub fn reread<'a>(&mut self, dirs: impl IntoIterator<Item = &'a Path>) {
        for dir in self.lineages(dirs) {
            self.read_again(dir);
        }
        self.drop_unwatched_turns();
    }

    /// The same where the open files may be those of other cgroups, which had the names before.
    pub fn reopen<'a>(&mut self, dirs: impl IntoIterator<Item = &'a Path>) {
        for dir in self.lineages(dirs) {
            if let Some(watched) = self.watched.get_mut(dir) {
                watched.files = None;
                self.read_again(dir);
            }
        }
        self.drop_unwatched_turns();
    }

    /// Closes every file that the limits of these directories do not need.
    pub fn keep_only<'a>(&mut self, dirs: impl IntoIterator<Item = &'a Path>) {
        let needed = self.lineages(dirs);
        self.watched.retain(|dir, _| needed.contains(&**dir));
        self.drop_unwatched_turns();
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// The directories and all their ancestors, each once.
    fn lineages<'a>(&self, dirs: impl IntoIterator<Item = &'a Path>) -> FxHashSet<&'a Path> {
        let mut all = FxHashSet::default();
        for dir in dirs {
            // Above one that is there already, all are.
            _ = self.hierarchy.lineage(dir).all(|dir| all.insert(dir));
        }
        all
    }

    fn quota(&mut self, dir: &Path) -> Result<Quota, Unread> {
        if let Some(watched) = self.watched.get(dir) {
            return Ok(watched.quota);
        }
        match self.open(dir) {
            Ok(watched) => {
                let quota = watched.quota;
                self.watched.insert(dir.to_owned(), watched);
                self.turns.push_back(dir.to_owned());
                Ok(quota)
            }
            // The root of a v2 hierarchy has no such file. Nor has a cgroup that was just removed,
            // but that one may well have had a quota.
            Err(error) if is_absent(&error) => dir.exists().then_some(None).ok_or(Unread),
            Err(error) => {
                report(dir, &error);
                Err(Unread)
            }
        }
    }

    fn read_again(&mut self, dir: &Path) {
        let outcome = match self.watched.get_mut(dir) {
            None => return,
            Some(Watched {
                files: Some(files),
                quota,
            }) => read(files).map(|now| std::mem::replace(quota, now) != now),
            Some(&mut Watched { quota, .. }) => self.open(dir).map(|now| {
                let has_changed = now.quota != quota;
                self.watched.insert(dir.to_owned(), now);
                has_changed
            }),
        };
        match outcome {
            Ok(has_changed) => self.changes.any |= has_changed,
            Err(error) if is_absent(&error) => {
                self.watched.remove(dir);
                self.changes.any = true;
                self.changes.vanished.insert(dir.to_owned());
            }
            Err(error) => report(dir, &error),
        }
    }

    fn open(&self, dir: &Path) -> io::Result<Watched> {
        let names = file_names(self.hierarchy.version).iter();
        let files = names.map(|name| File::open(dir.join(name)));
        let files = files.collect::<io::Result<Vec<_>>>()?;
        Ok(Watched {
            quota: read(&files)?,
            files: (self.watched.len() < self.most_kept_open).then_some(files),
        })
    }

    fn drop_unwatched_turns(&mut self) {
        if self.turns.len() != self.watched.len() {
            self.turns.retain(|dir| self.watched.contains_key(dir));
        }
    }
}

fn report(dir: &Path, error: &io::Error) {
    Failure::Limit.report(format_args!(
        "cannot read the CPU limit of {dir:?}: {error}; the last one known stands until it can be"
    ));
}

fn file_names(version: Version) -> &'static [&'static str] {
    match version {
        Version::V1 => &["cpu.cfs_quota_us", "cpu.cfs_period_us"],
        Version::V2 => &["cpu.max"],
    }
}

/// The quota and then the period, in microseconds, in one file or two. No limit is `max` or `-1`.
fn read(files: &[File]) -> io::Result<Quota> {
    let mut numbers = Vec::new();
    for file in files {
        let mut buffer = [0; 64];
        let length = file.read_at(&mut buffer, 0)?;
        for word in String::from_utf8_lossy(&buffer[..length]).split_whitespace() {
            if matches!(word, "max" | "-1") {
                return Ok(None);
            }
            let microseconds = word.parse().map_err(io::Error::other)?;
            numbers.push(Duration::from_micros(microseconds));
        }
    }
    match numbers[..] {
        [quota, period] => Ok(Some((quota, period))),
        _ => Err(io::Error::other("expected a quota and a period")),
    }
}
