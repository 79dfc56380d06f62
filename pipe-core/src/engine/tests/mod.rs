//! The engine's tests.

mod counters;
mod properties;
mod timeline;
mod what_if;
mod window;
