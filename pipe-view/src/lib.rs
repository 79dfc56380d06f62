//! A report for people and for programs: the table, the JSON, the page and `top`. [`cli`] has the
//! flags that choose among them, and what else both of Pipe's programs do around a command.
//!
//! This crate is internal to Pipe, and its API may change in any release.

mod advice;
pub mod cli;
mod contents;
mod html;
mod json;
mod outlook;
mod stacks;
mod table;
#[cfg(test)]
mod tests;
pub mod text;
mod threads;
pub mod tui;
mod words;
