//! What a reading needs to be told about cgroups. The kernel programs know them only by number.

use pipe_core::model::identity::CgroupId;

/// Decides which cgroups are measured by themselves, and which are summed in `other`.
pub trait Registry {
    /// Called once in each reading, before the other methods, with every cgroup that the kernel
    /// programs have seen: those that hold an index, and those that have none. `ancestors` gives
    /// the nearest few of an indexed cgroup, from its parent up, even if it has been removed.
    fn update(
        &mut self,
        indexed: &[CgroupId],
        unindexed: &[CgroupId],
        ancestors: impl Fn(CgroupId) -> Vec<CgroupId>,
    );

    /// Whether a cgroup should have an index from now on.
    fn admission(&self, cgroup: CgroupId) -> Admission;

    /// Whether this sample may mention the cgroup. That stays true after it has lost its admission,
    /// until the last figures under its index have been read.
    fn is_described(&self, cgroup: CgroupId) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It keeps its index, or gets one.
    Admitted,
    /// It exists, but `--max-cgroups` others come first. It may be admitted later.
    PastLimit,
    /// It seems to have been removed. If it runs again after all, the kernel reports it as new.
    Gone,
    /// The cgroup mount does not show it.
    Never,
}
