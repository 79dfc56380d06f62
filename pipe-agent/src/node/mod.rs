//! The profiler of one node.
//!
//! [`live`] makes a sample each second, from what the [`kernel`] programs counted, the [`cgroup`]
//! files and the names of [`pods`], and while somebody profiles, from the [`scheduling`] settings
//! and the [`detail`] of single threads.
//! Each [`command`] sends the samples somewhere: to a report, or through [`http`] to Prometheus as
//! [`metrics`] and to `kubectl pipe` as a stream.

mod cgroup;
pub mod command;
mod demo;
mod descriptors;
mod detail;
mod doctor;
mod failures;
mod http;
mod kernel;
mod live;
mod metrics;
mod pods;
mod scheduling;
