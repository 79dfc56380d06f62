//! Plain data, with no I/O.

pub mod cause;
#[cfg(feature = "kernel")]
pub mod checkup;
pub mod cluster;
pub mod container;
pub mod counts;
pub mod filter;
pub mod focus;
pub mod histogram;
pub mod history;
pub mod identity;
pub mod metrics;
pub mod node;
mod owner;
pub mod plan;
pub mod quantity;
pub mod report;
pub mod sample;
pub mod snapshot;
pub mod usage;
