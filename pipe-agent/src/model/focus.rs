//! What a run was aimed at.

/// The rows that a run shows unless a filter asks for others. A recording carries it, so that a
/// report of the file shows what the run showed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Focus {
    /// As the user would say it: `deployment shop/cart`.
    pub title: String,
    /// Empty selects every row.
    pub any_of: Vec<Subject>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Pod {
        namespace: String,
        name: String,
    },
    /// Also covers pods that have been replaced since.
    Workload {
        namespace: String,
        kind: String,
        name: String,
    },
    /// A path and everything below it.
    Cgroup(String),
}
