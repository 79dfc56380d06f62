//! Plain data, with no I/O.

pub mod focus;
pub mod histogram;
pub mod identity;
pub mod node;
pub mod quantity;
pub mod sample;
