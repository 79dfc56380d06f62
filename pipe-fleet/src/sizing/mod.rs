//! `kubectl pipe advise`: the CPU request and limit that each workload should have.

pub mod advice;
pub mod advisor;
pub mod command;
mod fit;
pub mod history;
mod need;
pub mod past;
mod patch;
mod peaks;
mod print;
mod query;
pub mod rollout;
pub mod step;
pub mod survey;
#[cfg(test)]
mod tests;
pub mod words;
pub mod workload;
