//! Pipe's two programs. Their command lines are the interface; nothing else is exported.

#[cfg(feature = "kernel")]
mod node;

#[cfg(feature = "kernel")]
pub use node::command::main as pipe_agent;
pub use pipe_fleet::main as kubectl_pipe;
