//! Where the CPU controller is mounted, and which cgroups it has.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use pipe_core::model::identity::{CgroupId, text};

const HOST_ROOT: CgroupId = CgroupId(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no cgroup hierarchy with the CPU controller is mounted at {0}; give --cgroup-root the \
         folder that holds the host's cgroup mounts"
    )]
    NoCpuController(PathBuf),
    #[error(
        "{0} shows only the agent's own cgroup; mount the host's /sys/fs/cgroup into the \
         container and name it with --cgroup-root"
    )]
    OwnCgroupOnly(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1 = 1,
    V2 = 2,
}

#[derive(Clone, Debug)]
pub struct Hierarchy {
    pub mount: PathBuf,
    pub version: Version,
}

impl Hierarchy {
    /// `root` holds the cgroup mounts: v1, v2 or hybrid.
    pub fn find(root: &Path) -> Result<Self, Error> {
        let controllers = fs::read_to_string(root.join("cgroup.controllers")).unwrap_or_default();
        let hierarchy = if controllers.split_whitespace().any(|name| name == "cpu") {
            Self {
                mount: root.to_owned(),
                version: Version::V2,
            }
        } else {
            let mut mounts = ["cpu", "cpu,cpuacct", "cpuacct,cpu", ""]
                .map(|name| root.join(name))
                .into_iter();
            let mount = mounts.find(|mount| mount.join("cpu.shares").exists());
            Self {
                mount: mount.ok_or(Error::NoCpuController(root.to_owned()))?,
                version: Version::V1,
            }
        };
        if hierarchy.is_own_cgroup() {
            return Err(Error::OwnCgroupOnly(root.to_owned()));
        }
        Ok(hierarchy)
    }

    /// Whether the mount shows all of the host's cgroups. That of a node in a container does not.
    pub fn is_whole(&self) -> bool {
        fs::metadata(&self.mount).is_ok_and(|mount| CgroupId(mount.ino()) == HOST_ROOT)
    }

    fn is_own_cgroup(&self) -> bool {
        let processes = fs::read_to_string(self.mount.join("cgroup.procs")).unwrap_or_default();
        let own = std::process::id().to_string();
        !self.is_whole() && processes.lines().any(|process| process == own)
    }

    /// The directory of every cgroup, the newest branches first. Those that vanish meanwhile are
    /// left out.
    pub fn walk(&self) -> impl Iterator<Item = (CgroupId, PathBuf)> {
        let mut pending = vec![self.mount.clone()];
        std::iter::from_fn(move || {
            let (metadata, dir) = std::iter::from_fn(|| pending.pop())
                .find_map(|dir| Some((fs::metadata(&dir).ok()?, dir)))?;
            // Most cgroups have no children, and listing their dozens of files is the main cost.
            if metadata.nlink() != 2 {
                let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
                let mut children: Vec<_> = entries
                    .filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()))
                    .collect();
                children.sort_unstable_by_key(DirEntryExt::ino);
                pending.extend(children.iter().map(fs::DirEntry::path));
            }
            Some((CgroupId(metadata.ino()), dir))
        })
    }

    pub fn still_has(cgroup: CgroupId, dir: &Path) -> bool {
        fs::metadata(dir).is_ok_and(|metadata| CgroupId(metadata.ino()) == cgroup)
    }

    /// The path below the mount of a cgroup's directory.
    pub fn path_of(&self, dir: &Path) -> String {
        let below = dir.strip_prefix(&self.mount).unwrap_or(dir);
        format!("/{}", text(below.as_os_str().as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let file = root.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, content).unwrap();
        }
        root
    }

    #[test]
    fn finds_the_cpu_controller_in_either_version() {
        let unified = root_with(&[("cgroup.controllers", "cpuset cpu io\n")]);
        assert_eq!(
            Hierarchy::find(unified.path()).unwrap().version,
            Version::V2
        );

        let hybrid = root_with(&[
            ("unified/cgroup.controllers", ""),
            ("cpu,cpuacct/cpu.shares", ""),
        ]);
        let found = Hierarchy::find(hybrid.path()).unwrap();
        assert_eq!(
            (found.version, found.mount),
            (Version::V1, hybrid.path().join("cpu,cpuacct"))
        );

        let without = root_with(&[("cgroup.controllers", "cpuset io\n")]);
        assert!(matches!(
            Hierarchy::find(without.path()),
            Err(Error::NoCpuController(_))
        ));
    }
}
