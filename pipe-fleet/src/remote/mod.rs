//! `kubectl pipe profile` and `top`: samples from the agents on a target's nodes.

mod agent;
mod flags;
pub mod profile;
mod streams;
mod target;
pub mod top;
