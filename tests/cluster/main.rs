//! Tests against real Kubernetes parts and a real Prometheus. Run them with `cargo xtask cluster`.

mod alerts;
mod api_server_failure;
mod chart;
mod dashboards;
mod fleet;
mod made_up_node;
mod naming;
mod plugin;
mod real_node;
mod scraping;
mod systemd;
