//! The listeners of `serve`: one for `/metrics`, `/healthz` and `/readyz`, and those of the stream.

mod connections;
mod queue;
mod routes;
pub mod socket;
pub mod stream;
mod wishes;

pub use connections::{Connection, Listener};
pub use routes::{Exporter, listen};
