//! Figures for people and for programs.

pub mod json;
pub mod prometheus;
pub mod table;
pub mod text;
