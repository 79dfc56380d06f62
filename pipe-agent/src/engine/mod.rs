//! Samples in, figures per container out. No I/O and no clock, so a replay gives the same result.
//!
//! [`Window`] sums a stretch of time for a report.

mod counts;
mod directory;
mod fold;
mod quota;
mod tally;
mod window;

pub use window::Window;
