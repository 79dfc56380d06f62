//! What a container's cgroup directory tells about it.

use std::fs::DirEntry;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;
use std::time::Duration;

use procfs::process::Process;

use super::path::{Place, place};

/// Bounds the search for the main process in a container with very many.
const MAX_PROCESSES: usize = 256;

/// At most the true age, as the kernel may stamp the directory anew. `None` once it is gone.
pub fn age(dir: &Path) -> Option<Duration> {
    let modified = dir.metadata().ok()?.modified().ok()?;
    Some(modified.elapsed().unwrap_or_default())
}

/// Of the containers beside `dir` that belong to this pod, the oldest that has no name.
pub fn oldest_unnamed(dir: &Path, uid: &str, is_named: impl Fn(&str) -> bool) -> Option<String> {
    let unnamed = children(dir.parent()?).filter_map(|sibling| {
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
    unnamed.min().map(|(_, id)| id)
}

/// The name of the oldest process. crun and systemd keep it one level down.
pub fn main_process(dir: &Path) -> Option<String> {
    let cgroups = std::iter::once(dir.to_owned()).chain(children(dir).map(|child| child.path()));
    let lists: Vec<_> = cgroups
        .filter_map(|cgroup| std::fs::read_to_string(cgroup.join("cgroup.procs")).ok())
        .collect();
    (lists.iter().flat_map(|list| list.lines()))
        .take(MAX_PROCESSES)
        .filter_map(|pid| Process::new(pid.parse().ok()?).ok()?.stat().ok())
        .min_by_key(|stat| (stat.starttime, stat.pid))
        .map(|stat| stat.comm)
}

fn children(dir: &Path) -> impl Iterator<Item = DirEntry> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
}
