//! Tests against real Kubernetes parts and a real Prometheus. Run them with `cargo xtask cluster`.
