//! What a machine grants to Pipe, and what it lacks.

mod checkup;
pub mod examine;
pub mod print;
