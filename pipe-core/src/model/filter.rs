//! Which rows are shown.

use std::path::{Path, PathBuf};

use super::container::Container;
use super::identity::Owner;

/// A path may be pasted with its mount. These are fixed, since a recording is read anywhere.
const MOUNTS: [&str; 4] = [
    "/",
    "/sys/fs/cgroup",
    "/sys/fs/cgroup/cpu",
    "/sys/fs/cgroup/cpu,cpuacct",
];

/// A row is shown if it passes every field that is set. Culprits are still found among everything
/// on the node.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub namespace: Option<String>,
    pub pod: Option<String>,
    /// This cgroup and those below it.
    pub cgroup: Option<PathBuf>,
}

impl Filter {
    pub fn matches(&self, container: &Container) -> bool {
        let name = container.pod_name();
        let is = |wanted: &Option<String>, actual| wanted.is_none() || wanted.as_ref() == actual;
        is(&self.namespace, name.map(|name| &name.namespace))
            && is(&self.pod, name.map(|name| &name.pod))
            && (self.cgroup.as_deref()).is_none_or(|subtree| overlaps(subtree, container))
    }
}

fn overlaps(subtree: &Path, container: &Container) -> bool {
    if container.is_other() {
        return subtree == Path::new(Container::OTHER) || subtree == Path::new("/");
    }
    let subtree = super::identity::text(subtree.as_os_str().as_encoded_bytes());
    let subtree = Path::new("/").join(subtree);
    let root = Path::new(&container.cgroup);
    let below_a_mount = |mount| Some(Path::new("/").join(subtree.strip_prefix(mount).ok()?));
    MOUNTS.into_iter().filter_map(below_a_mount).any(|subtree| {
        // A cgroup nested in a container has no row but the container's.
        root.starts_with(&subtree) || (container.owner != Owner::Host && subtree.starts_with(root))
    })
}
