//! What a container's cgroup directory tells about it.

use std::cmp::Reverse;
use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::Stat;

use super::path::{Place, place};
use crate::node::failures::if_present;

/// Bounds the search for the main process in a container with very many.
const MAX_PROCESSES: usize = 256;

/// At most the true age, as the kernel may stamp the directory anew. `None` once it is gone.
pub fn age(dir: &Path) -> io::Result<Option<Duration>> {
    let modified = if_present(dir.metadata().and_then(|it| it.modified()))?;
    Ok(modified.map(|time| time.elapsed().unwrap_or_default()))
}

/// Of the containers beside `dir` that belong to this pod, the oldest that has no name.
pub fn oldest_unnamed(
    dir: &Path,
    uid: &str,
    is_named: impl Fn(&str) -> bool,
) -> io::Result<Option<String>> {
    let siblings = children(dir.parent().unwrap_or(dir))?;
    let unnamed = siblings.iter().filter_map(|sibling| {
        let path = sibling.path();
        let Place::Pod(pod) = place(path.to_str()?) else {
            return None;
        };
        let id = pod
            .container_id
            .filter(|id| pod.uid == uid && !is_named(id))?;
        // Cgroups are numbered in the order of their creation.
        Some((sibling.ino(), id.to_owned()))
    });
    Ok(unnamed.min().map(|(_, id)| id))
}

/// The name of the process that has used most CPU or, of equals, of the oldest. So a shell that
/// only starts the real program gives way to it.
/// crun and systemd keep it one level down.
pub fn main_process(dir: &Path) -> io::Result<Option<String>> {
    let below: Vec<_> = children(dir)?.iter().map(DirEntry::path).collect();
    let mut pids = String::new();
    for cgroup in [dir].into_iter().chain(below.iter().map(|it| &**it)) {
        match if_present(fs::read_to_string(cgroup.join("cgroup.procs"))) {
            // A threaded cgroup lists no processes; its parent has them.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
            list => pids.extend(list?),
        }
    }
    let mut processes = Vec::new();
    for pid in pids.lines().take(MAX_PROCESSES) {
        let stat = if_present(fs::read(format!("/proc/{pid}/stat")))?;
        processes.extend(stat.and_then(|stat| Stat::from_read(&stat[..]).ok()));
    }
    let rank = |stat: &Stat| (Reverse(stat.utime + stat.stime), stat.starttime, stat.pid);
    Ok(processes.into_iter().min_by_key(rank).map(|stat| stat.comm))
}

fn children(dir: &Path) -> io::Result<Vec<DirEntry>> {
    let entries = if_present(dir.read_dir().and_then(Iterator::collect))?;
    let mut entries: Vec<DirEntry> = entries.unwrap_or_default();
    entries.retain(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(entries)
}
