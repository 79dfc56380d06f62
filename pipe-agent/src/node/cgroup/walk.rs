//! A walk through the tree of cgroups, which is the only way from a cgroup's id to its path.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use pipe_core::model::identity::CgroupId;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, openat, statat};

use crate::node::failures::is_absent;

/// System calls refuse paths of 4,096 bytes, and the names of a cgroup's files need room too.
const LONGEST_DIR: usize = 4096 - 32;

/// Where a cgroup was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    At(PathBuf),
    /// Its path is too long to use. This is its nearest ancestor whose path is not.
    Below(PathBuf),
}

impl Found {
    pub fn dir(&self) -> &Path {
        let (Self::At(dir) | Self::Below(dir)) = self;
        dir
    }
}

/// A directory whose cgroups the walk had to leave out.
#[derive(Debug, thiserror::Error)]
#[error("cannot list the cgroups in {dir:?}: {cause}")]
pub struct Unlisted {
    dir: PathBuf,
    pub cause: io::Error,
}

/// Gives every cgroup, the newest branches first. Those that vanish meanwhile are left out.
pub struct Walk {
    pending: Vec<Step>,
}

enum Step {
    Identify(Place),
    List(Place),
}

struct Place {
    found: Found,
    /// For a path that is too long: the parent directory, and the name in it.
    in_parent: Option<(Rc<OwnedFd>, PathBuf)>,
}

impl Walk {
    pub(super) fn from(mount: &Path) -> Self {
        let root = Place {
            found: Found::At(mount.to_owned()),
            in_parent: None,
        };
        Self {
            pending: vec![Step::Identify(root)],
        }
    }

    fn identify(&mut self, place: &Place) -> io::Result<CgroupId> {
        let (base, path) = place.address();
        let stat = statat(base, path, AtFlags::empty())?;
        // Most cgroups have no children, and listing their dozens of files is the main cost.
        if stat.st_nlink != 2 {
            self.pending.push(Step::List(Place {
                found: place.found.clone(),
                in_parent: place.in_parent.clone(),
            }));
        }
        Ok(CgroupId(stat.st_ino))
    }

    fn list(&mut self, parent: &Place) -> io::Result<()> {
        let (base, path) = parent.address();
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut listing = Dir::new(openat(base, path, flags, Mode::empty())?)?;
        let mut children = Vec::new();
        for entry in &mut listing {
            let entry = entry?;
            let is_child = !matches!(entry.file_name().to_bytes(), b"." | b"..");
            if is_child && entry.file_type() == FileType::Directory {
                children.push(entry);
            }
        }
        children.sort_unstable_by_key(|child| child.ino());

        let mut kept_open = None;
        for child in children {
            let name = OsStr::from_bytes(child.file_name().to_bytes());
            let place = match &parent.found {
                Found::At(dir) if dir.as_os_str().len() + name.len() < LONGEST_DIR => Place {
                    found: Found::At(dir.join(name)),
                    in_parent: None,
                },
                found => {
                    if kept_open.is_none() {
                        kept_open = Some(Rc::new(listing.fd()?.try_clone_to_owned()?));
                    }
                    Place {
                        found: Found::Below(found.dir().to_owned()),
                        in_parent: kept_open.clone().map(|parent| (parent, name.into())),
                    }
                }
            };
            self.pending.push(Step::Identify(place));
        }
        Ok(())
    }
}

impl Iterator for Walk {
    type Item = Result<(CgroupId, Found), Unlisted>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (outcome, place) = match self.pending.pop()? {
                Step::Identify(place) => (self.identify(&place).map(Some), place),
                Step::List(place) => (self.list(&place).map(|()| None), place),
            };
            match outcome {
                Ok(Some(id)) => return Some(Ok((id, place.found))),
                Err(cause) if !is_absent(&cause) => {
                    let dir = place.found.dir().to_owned();
                    return Some(Err(Unlisted { dir, cause }));
                }
                _ => {}
            }
        }
    }
}

impl Place {
    fn address(&self) -> (BorrowedFd<'_>, &Path) {
        match &self.in_parent {
            Some((parent, name)) => (parent.as_fd(), name),
            None => (CWD, self.found.dir()),
        }
    }
}
