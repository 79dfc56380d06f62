//! Pipe's figures against the kernel's own counters. `cargo xtask vm` runs `matrix` on every kernel,
//! cgroup version and hook mode, and `guest` only there.

mod ancestry;
mod blame;
mod causes;
mod cpu_slices;
mod demo;
mod guest;
mod hook_modes;
mod limits;
mod matrix;
mod quantiles;
mod ring_buffer;
mod scene;
mod scheduling;
mod waits;
