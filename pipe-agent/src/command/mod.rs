//! One file per subcommand: arguments and wiring only.

#[cfg(feature = "kernel")]
pub mod agent;
mod completions;
mod digest;
pub mod kubectl;
mod progress;
mod record;
mod report;
mod run;
mod stop;
mod view;
