//! Guest tests that CI's slice has no time for.

mod cpus_8;
mod sched_ext;
mod smt;
mod starving;
mod starving_start;
