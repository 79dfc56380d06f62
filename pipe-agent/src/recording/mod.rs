//! The format of recordings, on disk and on the wire. `docs/recordings.md` is its specification.
//!
//! Nothing here serializes a model type directly, so the model can change and the format cannot.

mod columns;
mod decoder;
mod encoder;
mod frame;
#[cfg(feature = "kernel")]
mod look_back;
mod sample;
#[cfg(feature = "kernel")]
pub mod stream;
#[cfg(test)]
pub mod tests;
mod wire;

pub use decoder::{Decoder, Entry, Error};
pub use encoder::{NodeIndex, Writer};
