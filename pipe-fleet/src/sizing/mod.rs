//! `kubectl pipe advise`: the CPU request and limit that each workload should have.

mod advice;
mod advisor;
pub mod command;
mod fit;
mod history;
mod peaks;
mod print;
mod query;
mod step;
#[cfg(test)]
mod tests;
