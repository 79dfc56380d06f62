//! The CPU controller's files, on cgroup v1 and v2.

mod hierarchy;
mod quota;
mod walk;

pub use self::hierarchy::{Error, Hierarchy, Version};
pub use self::quota::Quotas;
pub use self::walk::Found;
