//! Confining a scratch cgroup to some CPUs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::cgroup::{remove, write};
use crate::{Cgroup, Hierarchy};

/// On cgroup v1 it is a second cgroup with the same path, in the cpuset hierarchy. Drop it after
/// the processes that it adopted.
pub struct Cpuset {
    cgroup: Cgroup,
    dir: PathBuf,
}

impl Cpuset {
    pub fn confine(cgroup: &Cgroup, cpus: &[usize]) -> Self {
        let mut dir = mount().to_owned();
        for name in cgroup.path().split('/').skip(1) {
            let parent = dir.clone();
            dir.push(name);
            if Hierarchy::get().version == 2 {
                write(&parent.join("cgroup.subtree_control"), "+cpuset");
            } else if fs::create_dir(&dir).is_ok() {
                // A new cpuset has no CPUs and no memory, and so admits no process.
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    let inherited = fs::read_to_string(parent.join(file));
                    write(&dir.join(file), inherited.expect("cannot read a cpuset"));
                }
            }
        }
        let cpus: Vec<_> = cpus.iter().map(usize::to_string).collect();
        write(&dir.join("cpuset.cpus"), cpus.join(","));
        let cgroup = cgroup.clone();
        Self { cgroup, dir }
    }

    /// Confines a process that was put in `cgroup`, if that is this one's cgroup or lies below it.
    pub fn adopt_if_above(&self, cgroup: &Cgroup, pid: u32) {
        if Hierarchy::get().version == 1 && cgroup.dir().starts_with(self.cgroup.dir()) {
            write(&self.dir.join("cgroup.procs"), pid);
        }
    }
}

impl Drop for Cpuset {
    fn drop(&mut self) {
        if Hierarchy::get().version == 1 {
            remove(&self.dir);
            for ancestor in self.dir.ancestors().skip(1).take_while(|it| *it != mount()) {
                // It stays for as long as another cpuset lies below it.
                let _ = fs::remove_dir(ancestor);
            }
        }
    }
}

/// The mount that holds the cpuset controller.
pub(crate) fn mount() -> &'static Path {
    static FOUND: LazyLock<PathBuf> = LazyLock::new(|| {
        if Hierarchy::get().version == 2 {
            return Hierarchy::get().mount.clone();
        }
        let mut mounts = procfs::mounts().into_iter().flatten();
        let found =
            mounts.find(|it| it.fs_vfstype == "cgroup" && it.fs_mntops.contains_key("cpuset"));
        found.expect("no cpuset mount").fs_file.into()
    });
    &FOUND
}
