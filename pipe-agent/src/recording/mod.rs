//! The format of recordings, on disk and on the wire. `docs/recordings.md` is its specification.
//!
//! Nothing here serializes a model type directly, so the model can change and the format cannot.

mod columns;
mod decoder;
pub mod encoder;
pub mod frame;
#[cfg(feature = "kernel")]
pub mod look_back;
mod sample;
#[cfg(test)]
pub mod tests;
mod wire;

pub use decoder::{Decoder, Entry, Error};
pub use encoder::{NodeIndex, Writer};
