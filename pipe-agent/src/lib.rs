//! Pipe's two programs. Their command lines are the interface; nothing else is exported.

mod model;
mod source;
