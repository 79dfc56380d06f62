//! The listener of `serve`: `/metrics`, `/healthz` and `/readyz`.

mod connections;
mod routes;

pub use connections::{listen, serve};
pub use routes::Exporter;
