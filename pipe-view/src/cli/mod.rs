//! The parts of the command line that `pipe-agent` and `kubectl pipe` share.

pub mod budget;
pub mod completions;
pub mod digest;
pub mod filter;
pub mod progress;
pub mod record;
mod replay;
pub mod report;
pub mod run;
mod spool;
pub mod stop;
mod sums;
pub(crate) mod trial;
pub mod view;
mod when;
