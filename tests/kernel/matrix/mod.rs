//! What must hold on every kernel, cgroup version and hook mode.

mod threads;
mod throttling;
mod waits;
