//! The engine's tests.

mod churn;
mod counters;
mod excerpt;
mod incidents;
mod properties;
mod stall;
mod timeline;
mod what_if;
mod window;
