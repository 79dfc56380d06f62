//! Where samples come from.

#[cfg(feature = "kernel")]
pub mod cgroup;
#[cfg(feature = "kernel")]
pub mod checkup;
#[cfg(feature = "kernel")]
pub mod kernel;
#[cfg(feature = "kernel")]
pub mod live;
#[cfg(feature = "kernel")]
pub mod pods;
