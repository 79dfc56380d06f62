//! Plain data, with no I/O.

pub mod action;
pub mod advice;
pub mod cause;
pub mod container;
pub mod counts;
pub mod excerpt;
pub mod filter;
pub mod focus;
pub mod histogram;
pub mod history;
pub mod identity;
pub mod metrics;
pub mod node;
mod owner;
pub mod quantity;
pub mod report;
pub mod sample;
pub mod scale;
pub mod scheduling;
pub mod snapshot;
pub mod stall;
pub mod trial;
pub mod weight;
