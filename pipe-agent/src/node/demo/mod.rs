//! Three experiments that show what Pipe tells apart, on services made for the purpose.

pub mod cgroup;
pub mod experiments;
pub mod service;
