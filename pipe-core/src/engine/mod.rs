//! Samples in, figures per container out. No I/O and no clock, so a replay gives the same result.
//!
//! [`Window`] sums a stretch of time for a report. [`Counters`] runs for months, for Prometheus.
//! [`Recent`] slides, for `top`, and [`Timeline`] keeps figures over time, for charts.
//! [`Clip`] stands before them where only a range of the samples is wanted.

mod churn;
mod clip;
mod counters;
mod culprits;
mod directory;
mod excerpt;
mod fold;
mod incidents;
mod quota;
mod ranking;
mod recent;
mod series;
mod stall;
mod tally;
mod threads;
mod timeline;
mod window;

pub use clip::{Bounds, Clip, LEEWAY};
pub use counters::Counters;
pub use recent::Recent;
pub use timeline::{Past, Timeline};
pub use window::Window;

#[cfg(test)]
mod tests;
