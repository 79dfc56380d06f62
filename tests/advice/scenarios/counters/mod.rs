//! The scenarios that the kernel's counters can decide. They need no exact clock, so they also run
//! on cgroup v2 in an emulated guest.

mod limits;
mod neighbors;
mod what_if;
