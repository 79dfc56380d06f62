//! Figures for people and for programs.

#[cfg(feature = "kernel")]
pub mod checkup;
pub mod json;
pub mod prometheus;
pub mod table;
pub mod text;

#[cfg(test)]
mod tests;
