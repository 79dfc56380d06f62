//! The flags that choose rows.

use std::path::PathBuf;

use pipe_core::model::filter::Filter;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Filter")]
pub struct FilterFlags {
    /// Show only the pods of this namespace
    #[arg(short, long)]
    namespace: Option<String>,

    /// Show only the pods of this name
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,

    /// Show only this cgroup and those below it; the path starts below the mount
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
}

impl From<FilterFlags> for Filter {
    fn from(flags: FilterFlags) -> Self {
        Self {
            namespace: flags.namespace,
            pod: flags.pod,
            cgroup: flags.cgroup,
        }
    }
}
