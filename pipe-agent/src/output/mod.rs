//! Figures for people and for programs.

#[cfg(feature = "kernel")]
pub mod checkup;
pub mod fleet;
pub mod html;
pub mod json;
pub mod plan;
pub mod prometheus;
pub mod sizing;
pub mod table;
pub mod text;
pub mod tui;

#[cfg(test)]
mod tests;
