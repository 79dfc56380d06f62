//! Carries out a reviewed plan.

mod eviction;
pub mod exclusive;
pub mod history;
pub mod run;
mod snapshot;
pub mod taints;
