//! One file per subcommand: arguments and wiring only.

#[cfg(feature = "kernel")]
pub mod agent;
pub mod kubectl;
mod progress;
mod run;
mod stop;
mod view;
