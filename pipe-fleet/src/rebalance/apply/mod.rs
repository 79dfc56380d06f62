//! The only code that changes a cluster: it carries out a reviewed plan.

mod eviction;
pub mod exclusive;
pub mod lease;
pub mod run;
mod snapshot;
pub mod taints;
