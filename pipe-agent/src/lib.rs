//! Pipe's two programs. Their command lines are the interface; nothing else is exported.

// The default build finds what is really unused.
#![cfg_attr(not(feature = "kernel"), allow(dead_code, unused_imports))]

mod action;
mod analysis;
mod command;
#[cfg(feature = "kernel")]
mod demo;
mod engine;
#[cfg(feature = "kernel")]
mod http;
mod model;
mod output;
mod recording;
mod source;

#[cfg(feature = "kernel")]
pub use command::agent::main as pipe_agent;
pub use command::kubectl::main as kubectl_pipe;
