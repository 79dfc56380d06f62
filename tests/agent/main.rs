//! The binaries as a user runs them, on this machine. They need root.

mod demo;
mod errors;
mod http;
mod kernel_objects;
mod odd_names;
mod profile;
mod steady_counters;
mod survival;
