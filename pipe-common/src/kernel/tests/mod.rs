//! The kernel programs' logic against a naive model of the scheduler.

mod figures;
mod memory;
mod node;
mod properties;
mod scenarios;
mod structures;
