//! The binaries as a user runs them, on this machine. They need root.

mod ancestors;
mod cgroup_root;
mod completions;
mod demo;
mod errors;
mod failed_reads;
mod fast_switching;
mod http;
mod kernel_objects;
mod made_up;
mod map_sizes;
mod odd_names;
mod page;
mod pipes;
mod profile;
mod ranges;
mod recordings;
mod stacks;
mod steady_counters;
mod stream;
mod survival;
mod threads;
mod top;

/// Runs loads that share a CPU until they have taken turns, however busy the machine is.
fn contend(loads: &[pipe_tests::Load]) {
    loads.iter().for_each(pipe_tests::Load::start);
    pipe_tests::wait_until("each load to have run", || {
        (loads.iter()).all(|load| load.schedstat().cpu.as_millis() >= 100)
    });
    pipe_tests::Load::park_all(loads);
}
