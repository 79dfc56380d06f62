//! Where in the tree each cgroup is, or what is known of one that is not there.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use pipe_core::model::identity::CgroupId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::node::cgroup::{Found, Hierarchy};
use crate::node::failures::Failure;

/// Only a walk of the whole tree notices a new name, or the removal of a cgroup that has no quota
/// file. One is due after this long for each cgroup in the tree, within these bounds, and after
/// this many new cgroups.
const PAUSE_PER_CGROUP: Duration = Duration::from_millis(100);
const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const ARRIVALS_PER_WALK: usize = 32;

/// The kernel stops reporting a removed cgroup within this many readings. One that it still reports
/// is alive, and was missed because it was being renamed.
const READINGS_TO_LEAVE: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// No search for it has succeeded yet.
    Unknown,
    Found(Found),
    /// It was removed, or is in a directory that the agent may not list.
    Missing {
        /// For one that was never found, its nearest ancestor that was.
        ancestor: Option<PathBuf>,
        readings: u32,
    },
    /// The mount shows only a part of the hierarchy, and it is not in that part.
    Outside,
}

impl Location {
    pub const GONE: Self = Self::Missing {
        ancestor: None,
        readings: 0,
    };

    /// The directory whose name and limit it goes by.
    pub fn dir(&self) -> Option<&Path> {
        match self {
            Self::Found(found) => Some(found.dir()),
            Self::Missing { ancestor, .. } => ancestor.as_deref(),
            Self::Unknown | Self::Outside => None,
        }
    }

    /// Called once in each reading. Says whether to search for the cgroup in this one.
    pub fn is_wanted(&mut self) -> bool {
        match self {
            Self::Unknown => true,
            Self::Missing { readings, .. } => {
                *readings += 1;
                *readings == READINGS_TO_LEAVE
            }
            Self::Found(_) | Self::Outside => false,
        }
    }
}

pub struct Locator {
    hierarchy: Hierarchy,
    is_whole: bool,
    walk_due_at: Instant,
    arrivals_since_walk: usize,
}

impl Locator {
    pub fn new(hierarchy: Hierarchy) -> Self {
        Self {
            is_whole: hierarchy.is_whole(),
            hierarchy,
            walk_due_at: Instant::now() + SHORTEST_PAUSE,
            arrivals_since_walk: 0,
        }
    }

    /// Walks the tree, once for all the `wanted`. It stops when it has found them, unless a walk of
    /// the whole tree is due.
    pub fn search(&mut self, mut wanted: FxHashSet<CgroupId>) -> Search {
        self.arrivals_since_walk += wanted.len();
        let is_due =
            self.arrivals_since_walk >= ARRIVALS_PER_WALK || Instant::now() >= self.walk_due_at;
        let (mut found, mut has_failed) = (FxHashMap::default(), false);
        let mut walk = self.hierarchy.walk();
        let is_complete = loop {
            if wanted.is_empty() && !is_due {
                break false;
            }
            match walk.next() {
                Some(Ok((id, place))) => {
                    wanted.remove(&id);
                    found.insert(id, place);
                }
                Some(Err(error)) => {
                    // Trying again would not help with a directory that is closed to the agent.
                    has_failed |= error.cause.kind() != ErrorKind::PermissionDenied;
                    Failure::CgroupTree.report(error);
                }
                None => break !has_failed,
            }
        };
        if is_complete {
            let pause = PAUSE_PER_CGROUP * found.len() as u32;
            self.walk_due_at = Instant::now() + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            self.arrivals_since_walk = 0;
        }
        Search {
            found,
            is_complete,
            is_whole: self.is_whole,
        }
    }

    #[cfg(test)]
    pub fn make_walk_due(&mut self) {
        self.walk_due_at = Instant::now();
    }
}

pub struct Search {
    found: FxHashMap<CgroupId, Found>,
    /// Only then does it mean anything that a cgroup was not found.
    is_complete: bool,
    is_whole: bool,
}

impl Search {
    /// Where a cgroup is now, if the search shows that it is no longer at `known`. `ancestors` gives
    /// the nearest first.
    pub fn news(
        &self,
        cgroup: CgroupId,
        known: &Location,
        ancestors: impl FnOnce() -> Vec<CgroupId>,
    ) -> Option<Location> {
        match (self.found.get(&cgroup), known) {
            (Some(found), Location::Found(known)) if found == known => None,
            (Some(found), _) => {
                if let Found::Below(dir) = found {
                    Failure::CgroupPath.report(format_args!(
                        "a cgroup's path is too long to use, so it counts under {dir:?}"
                    ));
                }
                Some(Location::Found(found.clone()))
            }
            (None, _) if !self.is_complete => None,
            (None, Location::Found(_)) => Some(Location::GONE),
            (None, Location::Unknown) => Some(self.never_found(cgroup, &ancestors())),
            (None, Location::Missing { .. } | Location::Outside) => None,
        }
    }

    fn never_found(&self, cgroup: CgroupId, ancestors: &[CgroupId]) -> Location {
        let ancestor = ancestors.iter().find_map(|id| self.found.get(id));
        if ancestor.is_none() && !self.is_whole {
            return Location::Outside;
        }
        let id = cgroup.0;
        Failure::CgroupGone.report(format_args!("cgroup {id} was gone before it could be read"));
        Location::Missing {
            ancestor: ancestor.map(|found| found.dir().to_owned()),
            readings: 0,
        }
    }
}
