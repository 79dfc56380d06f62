//! An action as writes to cgroup files. Pipe prints them, and never makes them.

use pipe_core::model::action::{Action, Change, Edit};
use pipe_core::model::node::Node;
use serde::Serialize;

use super::cpu_list;

#[derive(Debug, PartialEq, Serialize)]
pub struct Write<'a> {
    pub cgroup: &'a str,
    pub file: &'static str,
    pub value: String,
}

/// Empty unless the whole action is such writes, since a part of it would not do what it promises.
pub fn writes<'a>(action: &'a Action, node: &Node) -> Vec<Write<'a>> {
    let writes = action.edits.iter().map(|edit| write(edit, node));
    writes.collect::<Option<_>>().unwrap_or_default()
}

pub fn write<'a>(edit: &'a Edit, node: &Node) -> Option<Write<'a>> {
    let (file, value) = match (&edit.change, node.cgroup_version) {
        (Change::Limit(it), 1) => ("cpu.cfs_quota_us", it.quota.as_micros().to_string()),
        (Change::Limit(it), _) => (
            "cpu.max",
            format!("{} {}", it.quota.as_micros(), it.period.as_micros()),
        ),
        (Change::Burst(burst), 1) => ("cpu.cfs_burst_us", burst.as_micros().to_string()),
        (Change::Burst(burst), _) => ("cpu.max.burst", burst.as_micros().to_string()),
        (Change::Weight { to, .. }, 1) => ("cpu.shares", to.to_string()),
        (Change::Weight { to, .. }, _) => ("cpu.weight", to.to_string()),
        (Change::Idle, _) => ("cpu.idle", "1".to_owned()),
        (Change::Cpuset(cpus), _) => ("cpuset.cpus", cpu_list(cpus)),
        _ => return None,
    };
    Some(Write {
        cgroup: &edit.cgroup,
        file,
        value,
    })
}

impl Write<'_> {
    /// Where the usual mounts put the file.
    pub fn path(&self, node: &Node) -> String {
        let controller = match self.file.split_once('.') {
            Some((controller, _)) if node.cgroup_version == 1 => format!("/{controller}"),
            _ => String::new(),
        };
        format!("/sys/fs/cgroup{controller}{}/{}", self.cgroup, self.file)
    }
}
