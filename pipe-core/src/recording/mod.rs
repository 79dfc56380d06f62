//! The format of recordings, on disk and on the wire. `docs/recordings.md` is its specification.
//!
//! Nothing here serializes a model type directly, so the model can change and the format cannot.

mod columns;
mod continuity;
mod decoder;
mod detail;
pub mod encoder;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod frame;
pub mod look_back;
mod message;
mod sample;
mod scheduling;
#[cfg(test)]
mod tests;
mod wire;

pub use continuity::FrameCounts;
pub use decoder::{Decoder, Error};
pub use encoder::Writer;
pub use message::{Message, NodeIndex};
