//! How a row compares with its baseline, as JSON.

use pipe_core::model::comparison::{self, Compared};
use serde::Serialize;

#[derive(Serialize)]
pub struct Change {
    outcome: &'static str,
    same_load: bool,
    stall_p99_seconds: Figure,
    wait_seconds_per_second: Figure,
    throttled_seconds_per_second: Figure,
    interrupted_seconds_per_second: Option<Figure>,
    cpu_cores: Load,
    neighbor_cpu_cores: Load,
}

#[derive(Serialize)]
struct Figure {
    before: f64,
    after: f64,
    outcome: &'static str,
}

#[derive(Serialize)]
struct Load {
    before: f64,
    after: f64,
    differs: bool,
}

impl Change {
    pub fn new(compared: &Compared) -> Self {
        let figure = |it: comparison::Figure| Figure {
            before: rounded(it.before),
            after: rounded(it.after),
            outcome: it.outcome.name(),
        };
        let load = |it: comparison::Load| Load {
            before: rounded(it.before),
            after: rounded(it.after),
            differs: it.differs,
        };
        Self {
            outcome: compared.outcome.name(),
            same_load: compared.is_same_load(),
            stall_p99_seconds: figure(compared.stall),
            wait_seconds_per_second: figure(compared.waited),
            throttled_seconds_per_second: figure(compared.throttled),
            interrupted_seconds_per_second: compared.interrupted.map(figure),
            cpu_cores: load(compared.cores),
            neighbor_cpu_cores: load(compared.neighbor_cores),
        }
    }
}

/// To the nanosecond.
fn rounded(seconds: f64) -> f64 {
    (seconds * 1e9).round() / 1e9
}
