//! Which cgroup keeps a thread to some of the CPUs.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use pipe_core::model::scheduling::{Cpus, Cpuset};

use super::{text, thread};
use crate::node::cgroup::{Hierarchy, Version};

pub struct Cpusets {
    cpu_mount: PathBuf,
    /// `None` if the controller is not mounted.
    hierarchy: Option<Hierarchy>,
}

impl Cpusets {
    pub fn new(cpu: Hierarchy, cgroup_root: &Path) -> Self {
        let version = cpu.version;
        let mount = [cpu.mount.clone(), cgroup_root.join("cpuset")]
            .into_iter()
            .find(|mount| mount.join(effective_cpus(version)).exists());
        Self {
            cpu_mount: cpu.mount,
            hierarchy: mount.map(|mount| Hierarchy { mount, version }),
        }
    }

    /// The cpuset of a thread that `dir` lists, or `None` if it has all of the root's CPUs.
    pub fn of(&self, thread_id: u32, dir: &Path) -> io::Result<Option<Cpuset>> {
        let Some(hierarchy) = &self.hierarchy else {
            return Ok(None);
        };
        if hierarchy.mount == self.cpu_mount {
            return narrowest(hierarchy, dir);
        }
        // `/proc` spells the path from the agent's cgroup namespace, which need not match the mount.
        // Runtimes give a container the same path in every hierarchy, so that is the second guess.
        let spelled = thread::cpuset_path(thread_id)?;
        let guesses = [
            Path::new(&spelled).strip_prefix("/"),
            dir.strip_prefix(&self.cpu_mount),
        ];
        let id = thread_id.to_string();
        let lists_thread = |dir: &PathBuf| {
            text::read(dir.join("tasks")).is_ok_and(|tasks| tasks.lines().any(|line| line == id))
        };
        let found = (guesses.into_iter().flatten())
            .filter(|below| !below.starts_with(".."))
            .map(|below| hierarchy.mount.join(below))
            .find(lists_thread);
        narrowest(hierarchy, &found.ok_or(ErrorKind::NotFound)?)
    }
}

/// Climbs from `inner` until a cgroup has other CPUs than the one below it.
fn narrowest(hierarchy: &Hierarchy, inner: &Path) -> io::Result<Option<Cpuset>> {
    let mut below: Option<(&Path, Cpus)> = None;
    for dir in (inner.ancestors()).take_while(|dir| dir.starts_with(&hierarchy.mount)) {
        // On cgroup v2, the file exists only as far down as the controller is enabled.
        let Some(list) = text::read_if_present(dir.join(effective_cpus(hierarchy.version)))? else {
            continue;
        };
        let here = text::cpus(&list)?;
        if let Some((child, cpus)) = below.filter(|(_, cpus)| *cpus != here) {
            return Ok(Some(Cpuset {
                path: hierarchy.path_of(child),
                inner_path: hierarchy.path_of(inner),
                // A partition's CPUs are taken out of its parent's.
                parent_cpus: &here | &cpus,
                cpus,
            }));
        }
        below = Some((dir, here));
    }
    Ok(None)
}

fn effective_cpus(version: Version) -> &'static str {
    match version {
        Version::V1 => "cpuset.effective_cpus",
        Version::V2 => "cpuset.cpus.effective",
    }
}
