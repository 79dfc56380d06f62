//! What each kernel program does. `pipe-ebpf` unpacks the kernel's arguments and calls these.

pub mod migrate;
pub mod switch;
pub mod task_iter;
pub mod throttle;
