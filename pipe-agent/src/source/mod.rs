//! Where samples come from.

#[cfg(feature = "kernel")]
pub mod live;
#[cfg(feature = "kernel")]
pub mod pods;
