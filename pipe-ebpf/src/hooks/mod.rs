//! The programs, one file for each family of hooks.

mod migrate;
mod switch;
mod task_iter;
mod throttle;
