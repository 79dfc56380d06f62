//! Tests that take minutes. `cargo xtask full` runs them.

mod accuracy;
mod churn;
mod install;
mod soak;
mod survival;
mod what_if;
