//! What a machine grants, as `doctor` reports it.

use pipe_core::model::node::HookMode;

#[derive(Debug, Default)]
pub struct Checkup {
    pub checks: Vec<Check>,
    /// What `--hooks auto` would take; `None` if no program can load.
    pub hooks: Option<HookMode>,
}

#[derive(Debug)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    /// Pipe runs without it, and says less.
    Limited,
    /// Pipe cannot run without it.
    Missing,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Limited => "limited",
            Self::Missing => "missing",
        }
    }
}

impl Checkup {
    pub fn is_ready(&self) -> bool {
        self.checks
            .iter()
            .all(|check| check.status != Status::Missing)
    }
}
