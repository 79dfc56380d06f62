//! What Pipe knows and concludes, with no I/O and no clock, so a replay gives what the live run gave.
//!
//! Data flows one way. A source makes a [`Sample`](model::sample::Sample) each second, the [`engine`]
//! sums samples into a snapshot, and [`analysis`] judges the snapshot, with the help of a model of
//! the scheduler. [`recording`] turns samples into bytes and back.
//!
//! This crate is internal to Pipe, and its API may change in any release.

pub mod analysis;
pub mod engine;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod model;
pub mod recording;
mod scheduler;
