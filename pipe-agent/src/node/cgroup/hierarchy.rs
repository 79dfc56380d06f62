//! Where the CPU controller is mounted, and which cgroups it has.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use pipe_core::model::identity::{CgroupId, text};

use super::walk::Walk;
use crate::node::failures::if_present;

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
    #[error("cannot read {0}")]
    Unreadable(PathBuf, #[source] io::Error),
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
        let list = root.join("cgroup.controllers");
        let controllers = if_present(fs::read_to_string(&list))
            .map_err(|error| Error::Unreadable(list, error))?
            .unwrap_or_default();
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

    pub fn walk(&self) -> Walk {
        Walk::from(&self.mount)
    }

    /// Whether the directory is still that of this cgroup.
    pub fn still_has(cgroup: CgroupId, dir: &Path) -> io::Result<bool> {
        let metadata = if_present(fs::metadata(dir))?;
        Ok(metadata.is_some_and(|metadata| CgroupId(metadata.ino()) == cgroup))
    }

    /// Whether a path below the mount is known to name no cgroup.
    pub fn lacks(&self, path: &str) -> bool {
        let dir = self.mount.join(path.trim_start_matches('/'));
        matches!(dir.try_exists(), Ok(false))
    }

    /// A cgroup's directory and those of its ancestors, up to the mount.
    pub fn lineage<'a>(&self, dir: &'a Path) -> impl Iterator<Item = &'a Path> + use<'a> {
        dir.ancestors().take(self.depth_of(dir) + 1)
    }

    /// 0 for the mount itself.
    pub fn depth_of(&self, dir: &Path) -> usize {
        let below = dir.strip_prefix(&self.mount);
        below.map_or(0, |below| below.components().count())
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
