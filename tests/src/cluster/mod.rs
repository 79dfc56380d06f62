//! Real Kubernetes parts and a real Prometheus, each test's in a network namespace of its own.
//! `cargo xtask cluster` puts their programs on `PATH`.

pub mod certificates;
pub mod chart;
mod control_plane;
mod machine;
mod network;
mod node;
mod prometheus;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

pub use control_plane::{API_ADDRESS, ControlPlane};
pub use machine::Machine;
pub use network::Network;
pub use node::{BUSYBOX, CgroupDriver, Node};
pub use prometheus::{Flavor, Prometheus, PrometheusSetup, Series};

use crate::Background;

/// Long enough for a busy machine; no test that passes waits for it.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A file or folder below the checkout's `deploy/`.
pub fn deploy(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .with_file_name("deploy")
        .join(path)
}

/// A file or folder that `cargo xtask cluster` has prepared.
pub fn from_xtask(variable: &str) -> Result<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    path.with_context(|| format!("{variable} is not set; run `cargo xtask cluster --full`"))
}

/// Tries until `attempt` succeeds, and gives its last error once `limit` has passed.
pub fn retry<T>(limit: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < limit => {
                let pause = started.elapsed() / 20;
                std::thread::sleep(pause.clamp(Duration::from_millis(100), Duration::from_secs(2)));
            }
            result => return result.with_context(|| format!("still so after {limit:?}")),
        }
    }
}

/// Starts a server, and waits until `probe` succeeds.
pub fn start_server<T>(command: &mut Command, probe: impl Fn() -> Result<T>) -> Result<Background> {
    let mut server = Background::spawn(command);
    retry(PATIENCE, || {
        server.assert_running();
        probe()
    })
    .with_context(|| server.stderr())?;
    Ok(server)
}

/// The standard output of a command that must succeed.
pub fn stdout(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}; is this `cargo xtask cluster`?"))?;
    let printed = String::from_utf8(output.stdout)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{printed}{complaint}"
    );
    Ok(printed)
}

/// `text`, as a command's standard input.
pub fn input(text: &str) -> Result<Stdio> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    Ok(file.reopen()?.into())
}
