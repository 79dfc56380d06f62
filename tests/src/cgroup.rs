//! Scratch cgroups under the CPU controller.

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fs, io, iter, process, thread};

use crate::wait_until;

const DEFAULT_PERIOD: Duration = Duration::from_millis(100);

/// The mount that holds the CPU controller.
pub struct Hierarchy {
    pub mount: PathBuf,
    pub version: u8,
}

impl Hierarchy {
    pub fn get() -> &'static Self {
        static FOUND: LazyLock<Hierarchy> = LazyLock::new(|| {
            let mounts = procfs::mounts().expect("cannot read /proc/mounts");
            let v1 = mounts
                .iter()
                .find(|mount| mount.fs_vfstype == "cgroup" && mount.fs_mntops.contains_key("cpu"));
            let v2 = mounts.iter().find(|mount| mount.fs_vfstype == "cgroup2");
            Hierarchy {
                mount: v1.or(v2).expect("no cgroup mount").fs_file.clone().into(),
                version: if v1.is_some() { 1 } else { 2 },
            }
        });
        &FOUND
    }
}

/// Removed once it, its clones, its children and the loads in it have all been dropped.
#[derive(Clone)]
pub struct Cgroup(Arc<Directory>);

struct Directory {
    path: PathBuf,
    parent: Option<Cgroup>,
    /// The parent's directory, where `path` goes through it.
    _shortcut: Option<fs::File>,
}

/// The bandwidth counters of `cpu.stat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuStat {
    pub periods: u64,
    pub throttled_periods: u64,
    /// By this cgroup's own quota, summed over CPUs.
    pub throttled: Duration,
}

impl Cgroup {
    /// A parent with a unique name, for one test's cgroups.
    pub fn scratch() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        let name = format!("pipe-test-{}-{serial}", process::id());
        Self::create(&Hierarchy::get().mount, name.as_bytes(), None, None)
    }

    /// On cgroup v2, a cgroup holds either children or processes.
    pub fn child(&self, name: impl AsRef<[u8]>) -> Self {
        Self::create(self.dir(), name.as_ref(), Some(self.clone()), None)
    }

    /// A cgroup this many levels down, whose path may be longer than system calls accept. It is
    /// reached through a descriptor, so it has no [`Self::path`].
    pub fn descendant(&self, name: &str, levels: usize) -> Self {
        (0..levels).fold(self.clone(), |parent, _| {
            let open = fs::File::open(parent.dir()).expect("cannot open the cgroup");
            let inside = PathBuf::from(format!("/proc/self/fd/{}", open.as_raw_fd()));
            Self::create(&inside, name.as_bytes(), Some(parent), Some(open))
        })
    }

    fn create(
        inside: &Path,
        name: &[u8],
        parent: Option<Self>,
        shortcut: Option<fs::File>,
    ) -> Self {
        let path = inside.join(OsStr::from_bytes(name));
        fs::create_dir(&path)
            .unwrap_or_else(|error| panic!("cannot create {path:?} (this needs root): {error}"));
        let cgroup = Self(Arc::new(Directory {
            path,
            parent,
            _shortcut: shortcut,
        }));
        if is_v2() {
            write(&inside.join("cgroup.subtree_control"), "+cpu");
        }
        cgroup
    }

    pub fn dir(&self) -> &Path {
        &self.0.path
    }

    /// Its path below the mount, as the agent spells it.
    pub fn path(&self) -> String {
        let mount = Hierarchy::get().mount.as_os_str().len();
        self.dir().as_os_str().as_bytes()[mount..]
            .utf8_chunks()
            .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
            .collect()
    }

    pub fn id(&self) -> u64 {
        fs::metadata(self.dir()).expect("the cgroup is gone").ino()
    }

    pub fn with_limit(self, cores: f64) -> Self {
        self.set_limit(cores);
        self
    }

    pub fn with_quota(self, quota: Duration, period: Duration) -> Self {
        self.set_quota(quota, period);
        self
    }

    /// Unused quota that may be saved up. Needs Linux 5.14.
    pub fn with_burst(self, burst: Duration) -> Self {
        self.write(
            by_version("cpu.cfs_burst_us", "cpu.max.burst"),
            burst.as_micros(),
        );
        self
    }

    /// In cgroup v2's units on both versions: 100 is the default.
    pub fn with_weight(self, weight: u32) -> Self {
        let (file, value) = by_version(("cpu.shares", weight * 1024 / 100), ("cpu.weight", weight));
        self.write(file, value);
        self
    }

    /// A quota over the default period of 100 ms.
    pub fn set_limit(&self, cores: f64) {
        let quota = (DEFAULT_PERIOD.as_micros() as f64 * cores).round();
        self.set_quota(Duration::from_micros(quota as u64), DEFAULT_PERIOD);
    }

    pub fn set_quota(&self, quota: Duration, period: Duration) {
        let (quota, period) = (quota.as_micros(), period.as_micros());
        if is_v2() {
            self.write("cpu.max", format!("{quota} {period}"));
        } else {
            self.write("cpu.cfs_period_us", period);
            self.write("cpu.cfs_quota_us", quota);
        }
    }

    pub fn remove_limit(&self) {
        let (file, none) = by_version(("cpu.cfs_quota_us", "-1"), ("cpu.max", "max"));
        self.write(file, none);
    }

    /// Moves a process here, with all its threads.
    pub fn adopt(&self, pid: u32) {
        self.write("cgroup.procs", pid);
    }

    pub fn stat(&self) -> CpuStat {
        let stat = self.read("cpu.stat");
        CpuStat {
            periods: field(&stat, "nr_periods"),
            throttled_periods: field(&stat, "nr_throttled"),
            throttled: throttled(&stat),
        }
    }

    /// From `cpu.stat.local`: time stopped by its own quota or an ancestor's. `None` before Linux 6.6.
    pub fn throttled_locally(&self) -> Option<Duration> {
        let stat = fs::read_to_string(self.dir().join("cpu.stat.local")).ok()?;
        Some(throttled(&stat))
    }

    /// With its loads parked, waits until its last throttle episode has ended and been counted.
    /// The kernel stops a quota's period timer only then.
    pub fn settle(&self) {
        let stats = || self.lineage().map(Self::stat).collect::<Vec<_>>();
        let longest = self.lineage().map(Self::period).max().unwrap_or_default();
        wait_until("the period timers to stop", || {
            let before = stats();
            thread::sleep(longest * 2);
            stats() == before
        });
    }

    /// Where the kernel budgets real-time tasks by cgroup, grants this one 300 ms a second.
    pub(crate) fn admit_real_time(&self) {
        if let Some(parent) = &self.0.parent {
            parent.admit_real_time();
        }
        let budget = self.dir().join("cpu.rt_runtime_us");
        if budget.exists() {
            // A removed cgroup gives its budget back a little later.
            wait_until("a real-time budget", || {
                fs::write(&budget, "300000").is_ok()
            });
        }
    }

    /// Itself and its ancestors, up to the scratch cgroup.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |cgroup| cgroup.0.parent.as_ref())
    }

    /// Its own quota ÷ period.
    pub fn limit(&self) -> Option<f64> {
        let text = self.read(by_version("cpu.cfs_quota_us", "cpu.max"));
        let quota = Duration::from_micros(text.split_whitespace().next()?.parse().ok()?);
        Some(quota.div_duration_f64(self.period()))
    }

    fn period(&self) -> Duration {
        let text = self.read(by_version("cpu.cfs_period_us", "cpu.max"));
        let micros = text.split_whitespace().last().and_then(|n| n.parse().ok());
        Duration::from_micros(micros.expect("no period"))
    }

    pub fn read(&self, file: &str) -> String {
        let path = self.dir().join(file);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"))
    }

    pub fn write(&self, file: &str, value: impl Display) {
        write(&self.dir().join(file), value);
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

pub(crate) fn remove(path: &Path) {
    // Killed threads take a moment to leave. A panic here could abort the other clean-ups.
    for _ in 0..2000 {
        match fs::remove_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                thread::sleep(Duration::from_millis(5));
            }
            _ => return,
        }
    }
    eprintln!("cannot remove {path:?}: it is still in use");
}

fn is_v2() -> bool {
    Hierarchy::get().version == 2
}

fn by_version<T>(v1: T, v2: T) -> T {
    if is_v2() { v2 } else { v1 }
}

pub(crate) fn write(path: &Path, value: impl Display) {
    fs::write(path, value.to_string())
        .unwrap_or_else(|error| panic!("cannot write {value} to {path:?}: {error}"));
}

fn throttled(stat: &str) -> Duration {
    let (name, nanos) = by_version(("throttled_time", 1), ("throttled_usec", 1000));
    Duration::from_nanos(field(stat, name) * nanos)
}

fn field(stat: &str, name: &str) -> u64 {
    stat.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
        .unwrap_or_else(|| panic!("no {name} in {stat:?}"))
}
