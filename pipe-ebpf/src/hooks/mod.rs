//! The programs, one file for each family of hooks.

mod migrate;
mod switch;
mod throttle;
mod walk;
