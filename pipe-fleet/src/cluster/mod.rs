//! The API server: connecting to it, and reading what sizing and rebalancing need.

pub mod connection;
pub mod error;
mod metadata;
pub mod model;
mod objects;
mod pod;
pub mod reader;
