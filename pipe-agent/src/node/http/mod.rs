//! The listeners of `serve`: one for `/metrics`, `/healthz` and `/readyz`, and one for the stream.

mod connections;
mod queue;
mod routes;
pub mod stream;

pub use routes::{Exporter, listen};
