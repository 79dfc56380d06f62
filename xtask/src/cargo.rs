//! Running cargo, and finding what it built.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell};

use crate::setup;

pub const BINARIES: [&str; 2] = ["pipe-agent", "kubectl-pipe"];

pub fn command<'a>(sh: &'a Shell, subcommand: &str) -> Cmd<'a> {
    // `cargo run` set these for xtask. Some build scripts watch them, and would run again each
    // time that a build by hand followed one by xtask.
    env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        .fold(sh.cmd("cargo").arg(subcommand), Cmd::env_remove)
}

pub fn target_dir(sh: &Shell) -> Result<PathBuf> {
    let metadata = command(sh, "metadata").args(["--no-deps", "--format-version=1"]);
    let metadata: Value = serde_json::from_str(&metadata.read()?)?;
    let dir = metadata["target_directory"].as_str();
    Ok(dir.context("cargo names no target directory")?.into())
}

/// Builds the static release binaries, and returns their directory.
pub fn build_release(sh: &Shell) -> Result<PathBuf> {
    setup::run(sh)?;
    for binary in BINARIES {
        // A flag for the last step alone, so that `cargo install` can share the dependencies.
        command(sh, "rustc")
            .args([
                "--release",
                "--locked",
                "--package=pipe-agent",
                "--bin",
                binary,
            ])
            .args(["--", "-Ctarget-feature=+crt-static"])
            .run()?;
    }
    Ok(target_dir(sh)?.join("release"))
}

/// Builds a black-box suite with the debug binaries that it runs, and returns its executable.
/// Those binaries are two directories above it.
pub fn build_suite(sh: &Shell, suite: &str) -> Result<PathBuf> {
    setup::run(sh)?;
    suite_built_by(command(sh, "build"), suite)
}

/// The same, for a `cargo build` with options of its own.
pub fn suite_built_by(build: Cmd, suite: &str) -> Result<PathBuf> {
    let build = build
        .args(["--locked", "--workspace", "--bins", "--test", suite])
        .arg("--message-format=json-render-diagnostics");
    // Unlike `read`, this lets the compiler's progress through.
    let output = Command::from(build).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "cannot build the suite {suite}");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten()
        .filter(|message| message["target"]["kind"][0] == "test")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no executable for the suite {suite}"))
}
