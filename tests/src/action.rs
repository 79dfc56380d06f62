//! A row's `actions`, and taking one as a user would.

use std::fmt;
use std::fs;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{Cgroup, Hierarchy, Row, cpuset};

#[derive(Clone, Debug, Deserialize)]
pub struct Action {
    pub kind: String,
    pub summary: String,
    pub writes: Vec<Write>,
    pub command: Option<String>,
    pub expected_wait_ratio: Option<f64>,
    pub expected_stall_p99_seconds: Option<f64>,
    pub costs: Vec<Cost>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Write {
    pub cgroup: String,
    pub file: String,
    pub value: String,
}

/// What an action is predicted to do to another row.
#[derive(Clone, Debug, Deserialize)]
pub struct Cost {
    pub cgroup: String,
    pub expected_wait_ratio: f64,
}

impl Row<'_> {
    #[track_caller]
    pub fn actions(self) -> Vec<Action> {
        Vec::deserialize(&self["actions"])
            .unwrap_or_else(|error| panic!("cannot read the actions ({error}) of {:#}", self.0))
    }
}

impl Action {
    /// Makes the writes in their order. It makes none if any is for a cgroup outside `scratch`.
    pub fn take(&self, scratch: &Cgroup) -> Result<()> {
        for write in &self.writes {
            let path = Path::new(&write.cgroup).join(&write.file);
            let climbs = path.components().any(|it| it == Component::ParentDir);
            ensure!(
                path.starts_with(scratch.path()) && !climbs,
                "{write} is outside the test's cgroups"
            );
        }
        for write in &self.writes {
            let mount = match write.file.starts_with("cpuset.") {
                true => cpuset::mount(),
                false => &Hierarchy::get().mount,
            };
            let dir = mount.join(write.cgroup.trim_start_matches('/'));
            fs::write(dir.join(&write.file), &write.value)
                .with_context(|| format!("the kernel refuses {write}"))?;
        }
        Ok(())
    }

    /// Its last write to one of these files of that cgroup.
    pub fn write_to(&self, cgroup: &Cgroup, files: &[&str]) -> Option<&Write> {
        let path = cgroup.path();
        (self.writes.iter()).rfind(|write| write.cgroup == path && files.contains(&&*write.file))
    }
}

impl fmt::Display for Write {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}={}", self.cgroup, self.file, self.value)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let writes: Vec<_> = self.writes.iter().map(Write::to_string).collect();
        write!(formatter, "{} [{}]", self.kind, writes.join(", "))
    }
}
