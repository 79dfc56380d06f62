//! `kubectl pipe`: Pipe's tools for a cluster. They read the API server and Prometheus, and never
//! touch a kernel.
//!
//! Each feature has a folder with its data, its logic, its printing and its command:
//!
//! | Folder | Commands |
//! |---|---|
//! | `remote` | `profile` and `top`, from the agents' streams |
//! | `width` | `fleet` |
//! | `sizing` | `advise` |
//! | `rebalance` | `rebalance` |
//! | `control` | `control`, which runs the last two in a loop |
//!
//! This crate is internal to Pipe, and its API may change in any release.

mod cli;
mod clock;
mod cluster;
mod complete;
mod control;
mod flags;
mod patience;
mod prometheus;
mod rebalance;
mod remote;
mod sizing;
mod width;

pub use cli::main;
