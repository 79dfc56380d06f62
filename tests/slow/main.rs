//! Tests that take minutes. `cargo xtask full` runs them.

mod accuracy;
mod churn;
mod incident;
mod install;
mod languages;
mod soak;
mod survival;
mod wakeups;
mod what_if;
