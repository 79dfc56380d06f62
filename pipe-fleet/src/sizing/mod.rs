//! `kubectl pipe advise`: the CPU request and limit that each workload should have.

mod advice;
mod advisor;
pub mod command;
mod fit;
mod history;
mod need;
mod patch;
mod peaks;
mod print;
mod query;
mod rollout;
mod step;
mod survey;
#[cfg(test)]
mod tests;
mod words;
mod workload;
