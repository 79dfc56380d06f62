//! Samples of the machine that the agent runs on.

use std::path::PathBuf;
use std::time::Duration;

use crate::model::node::{HookMode, Node};
use crate::model::sample::Sample;

#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` takes the best mode that the kernel grants.
    pub hooks: Option<HookMode>,
    pub event_threshold: Duration,
    /// `None` sizes the ring buffer by the number of CPUs.
    pub ring_buffer_bytes: Option<u32>,
    /// From 1 to [`MAX_CGROUPS`].
    pub max_cgroups: u16,
    pub btf: PathBuf,
    pub cgroup_root: PathBuf,
    pub log_root: PathBuf,
    pub node_name: Option<String>,
}

pub const MAX_CGROUPS: u16 = 16_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this build has no kernel programs yet")]
    NoPrograms,
}

pub struct Live {
    node: Node,
}

impl Live {
    /// Attaches to the kernel. The first sample starts when this returns.
    pub async fn attach(_settings: &Settings) -> Result<Self, Error> {
        Err(Error::NoPrograms)
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Whether samples list the waits still going on, which costs a walk over all threads.
    pub fn list_unfinished_waits(&mut self, _wanted: bool) {}

    /// Waits for the current second to end. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Sample, Error> {
        Err(Error::NoPrograms)
    }

    /// The rest of the run, up to now, with the waits still going on. Detaches from the kernel.
    pub fn finish(self) -> Result<Sample, Error> {
        Err(Error::NoPrograms)
    }
}
