//! The flags of every command that attaches to the kernel.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use pipe_core::model::node::HookMode;

use crate::node::detail::Wanted;
use crate::node::live::{MAX_CGROUPS, Settings};
use crate::node::pods::Runtimes;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Attaching")]
pub struct Attach {
    /// How throttling is observed; auto takes the first that the kernel grants
    #[arg(long, env = "PIPE_HOOKS", value_name = "MODE", default_value = "auto")]
    #[arg(value_parser = hooks())]
    hooks: Hooks,

    /// Waits this long are timed one by one, up to a cap per CPU per second; 0 times all, with no cap
    #[arg(long, env = "PIPE_EVENT_THRESHOLD", value_name = "DURATION")]
    #[arg(default_value = "1ms", value_parser = humantime::parse_duration)]
    event_threshold: Duration,

    /// How many cgroups are told apart; the rest are summed in "other"
    #[arg(
        long,
        env = "PIPE_MAX_CGROUPS",
        value_name = "N",
        default_value_t = 4096
    )]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_CGROUPS)))]
    max_cgroups: u16,

    /// Host cgroups deeper than this count under their ancestor at this depth; containers never do
    #[arg(long, env = "PIPE_CGROUP_DEPTH", value_name = "N")]
    cgroup_depth: Option<usize>,

    /// The size of the ring buffer, rounded up to a power of two [default: by the number of CPUs]
    #[arg(long, env = "PIPE_RING_BUFFER_SIZE", value_name = "BYTES")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 30))]
    ring_buffer_size: Option<u32>,

    /// The running kernel's type information
    #[arg(long, env = "PIPE_BTF", value_name = "PATH")]
    #[arg(default_value = "/sys/kernel/btf/vmlinux")]
    btf: PathBuf,

    /// The host's cgroup mounts: v1, v2 or hybrid
    #[arg(long, env = "PIPE_CGROUP_ROOT", value_name = "PATH")]
    #[arg(default_value = "/sys/fs/cgroup")]
    cgroup_root: PathBuf,

    /// Holds the kubelet's pods/ and containers/, which give names without an API server
    #[arg(long, env = "PIPE_LOG_ROOT", value_name = "PATH")]
    #[arg(default_value = "/var/log")]
    log_root: PathBuf,

    /// Docker's data-root, which gives its containers' names
    #[arg(long, env = "PIPE_DOCKER_ROOT", value_name = "PATH")]
    #[arg(default_value = "/var/lib/docker")]
    docker_root: PathBuf,

    /// Podman's graph root, which gives its containers' names
    #[arg(long, env = "PIPE_PODMAN_ROOT", value_name = "PATH")]
    #[arg(default_value = "/var/lib/containers/storage")]
    podman_root: PathBuf,

    /// Watch this node's pods; without it, no API server is contacted
    #[arg(long, env = "PIPE_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
}

#[derive(Clone, Copy, Debug)]
struct Hooks(Option<HookMode>);

fn hooks() -> impl TypedValueParser<Value = Hooks> {
    let names = ["auto"]
        .into_iter()
        .chain(HookMode::ALL.map(HookMode::name));
    PossibleValuesParser::new(names)
        .map(|name| Hooks(HookMode::ALL.into_iter().find(|mode| mode.name() == name)))
}

impl Attach {
    pub fn settings_with(&self, detail: Wanted) -> Settings {
        Settings {
            detail,
            ..self.settings()
        }
    }

    pub fn settings(&self) -> Settings {
        Settings {
            hooks: self.hooks.0,
            event_threshold: self.event_threshold,
            ring_buffer_bytes: self.ring_buffer_size,
            max_cgroups: self.max_cgroups,
            cgroup_depth: self.cgroup_depth,
            btf: self.btf.clone(),
            cgroup_root: self.cgroup_root.clone(),
            log_root: self.log_root.clone(),
            runtimes: Runtimes {
                docker_root: self.docker_root.clone(),
                podman_root: self.podman_root.clone(),
            },
            detail: Wanted::Nothing,
            node_name: self.node_name.clone().filter(|name| !name.is_empty()),
        }
    }
}
