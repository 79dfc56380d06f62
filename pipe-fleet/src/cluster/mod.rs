//! The API server: connecting to it, reading what sizing and rebalancing need, and foreseeing what
//! its admission and its scheduler will make of a new pod.

pub mod admission;
pub mod connection;
pub mod error;
pub mod kubeconfig;
pub mod lease;
pub mod mark;
pub mod metadata;
pub mod mirror;
pub mod model;
pub mod objects;
pub mod pod;
pub mod reader;
mod resources;
pub mod rules;
pub mod scheduler;
mod transport;
mod workload;
