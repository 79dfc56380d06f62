//! Where samples come from.

#[cfg(feature = "kernel")]
pub mod cgroup;
#[cfg(feature = "kernel")]
pub mod checkup;
pub mod fleet;
#[cfg(feature = "kernel")]
pub mod kernel;
#[cfg(feature = "kernel")]
pub mod live;
#[cfg(feature = "kernel")]
pub mod pods;
pub mod remote;
pub mod replay;
