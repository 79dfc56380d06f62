//! A whole cluster, as its Prometheus and its API server see it.

pub mod cluster;
pub mod history;
mod objects;
pub mod peaks;
mod pod;
pub mod prometheus;
pub mod usage;
