//! What the demo runs.

pub struct Experiment {
    pub title: String,
    pub lesson: &'static str,
    pub services: Vec<Role>,
}

/// A service with one thread on each of the experiment's CPUs.
pub struct Role {
    pub name: &'static str,
    /// In cgroup v2's units: 100 is the default.
    pub weight: u32,
    pub limit_cores: Option<f64>,
}

pub fn experiments(cpus: usize) -> [Experiment; 3] {
    let weighted = |name, weight| Role {
        name,
        weight,
        limit_cores: None,
    };
    let limit = cpus as f64 / 2.0;
    [
        Experiment {
            title: "Two services with equal shares on the same CPUs".to_owned(),
            lesson: "Each waits for the other about as long as it runs, and nothing is throttled.",
            services: vec![weighted("equal-a", 100), weighted("equal-b", 100)],
        },
        Experiment {
            title: "One of them with half the shares".to_owned(),
            lesson: "Shares, which a Kubernetes request sets, decide who waits when CPUs are short.",
            services: vec![weighted("full-shares", 100), weighted("half-shares", 50)],
        },
        Experiment {
            title: format!(
                "Twice as many threads as a limit allows: {cpus} under a limit of {limit}"
            ),
            lesson: "Most requests are quick, but those that meet a freeze wait for the next period.",
            services: vec![Role {
                limit_cores: Some(limit),
                ..weighted("limited", 100)
            }],
        },
    ]
}
