//! What must hold on every kernel, cgroup version and hook mode.

mod throttling;
mod waits;
