//! `kubectl pipe fleet`: how far apart the most and the least used nodes of a pool are.

pub mod band;
pub mod command;
pub mod print;
pub mod query;
pub mod usage;
