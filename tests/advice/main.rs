//! Takes Pipe's advice. A test builds a scene, profiles it, makes the writes of the first action,
//! and measures again with the kernel's counters and the load's own clock.
//!
//! `cargo xtask test` runs `random::fixed` and `scenarios::counters::limits`, and `cargo xtask full`
//! runs everything.

mod random;
mod scenarios;
mod stage;
