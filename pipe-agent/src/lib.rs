//! Pipe's two programs. Their command lines are the interface; nothing else is exported.

mod command;
mod model;
mod recording;
mod source;

pub use command::kubectl::main as kubectl_pipe;
