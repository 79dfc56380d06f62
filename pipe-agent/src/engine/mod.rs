//! Samples in, figures per container out. No I/O and no clock, so a replay gives the same result.
//!
//! [`Window`] sums a stretch of time for a report. [`Counters`] runs for months, for Prometheus.

mod counters;
mod directory;
mod fold;
mod quota;
mod ranking;
mod series;
mod tally;
mod window;

pub use counters::Counters;
pub use window::Window;

#[cfg(test)]
pub mod tests;
