//! Tests and benchmarks on this machine: built as the user, run as root.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::{cargo, host, setup, vm};

/// Needs no root: the tools that `setup` installs go into the user's own folders.
pub fn unit(sh: &Shell, filter: Option<&str>) -> Result<()> {
    setup::run(sh)?;
    cargo::command(sh, "test")
        .args(["--locked", "--workspace", "--no-fail-fast"])
        .args(["--lib", "--bin=pipe-bench"])
        .args(filter)
        .run()?;
    Ok(())
}

pub fn test(sh: &Shell, filter: Option<&str>) -> Result<()> {
    setup::run(sh)?;
    host::install(sh, &[("tmux", "tmux"), ("chromium", "chromium")])?;
    let mut failed = Vec::new();
    if unit(sh, filter).is_err() {
        failed.push("the unit tests");
    }
    let arguments = [&["--skip", vm::GUEST_ONLY], filter.as_slice()].concat();
    for suite in ["harness", "kernel", "agent"] {
        if let Err(error) = run(sh, suite, &arguments) {
            eprintln!("{error:#}");
            failed.push(suite);
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// Runs a black-box suite as root, one test at a time because each needs the CPUs to itself.
pub fn run(sh: &Shell, suite: &str, arguments: &[&str]) -> Result<()> {
    let executable = cargo::build_suite(sh, suite)?;
    let _as_cargo_would = sh.push_dir("tests");
    host::as_root(sh, executable)
        .arg("--test-threads=1")
        .args(arguments)
        .env("CARGO_MANIFEST_DIR", sh.current_dir())
        .run()?;
    Ok(())
}

pub fn bench(sh: &Shell, arguments: &[OsString]) -> Result<()> {
    host::install(
        sh,
        &[("runqlat", "libbpf-tools"), ("hackbench", "rt-tests")],
    )?;
    let bench = build_release_with_loads(sh)?.join("pipe-bench");
    Ok(host::as_root(sh, bench).args(arguments).run()?)
}

pub fn soak(sh: &Shell, duration: humantime::Duration) -> Result<()> {
    let _binaries = sh.push_env("PIPE_TEST_BIN_DIR", build_release_with_loads(sh)?);
    let _duration = sh.push_env("PIPE_TEST_SOAK", duration.to_string());
    run(sh, "slow", &["soak::", "--nocapture"])
}

fn build_release_with_loads(sh: &Shell) -> Result<PathBuf> {
    let dir = cargo::build_release(sh)?;
    cargo::command(sh, "build")
        .args(["--release", "--locked", "--package=pipe-tests", "--bins"])
        .run()?;
    Ok(dir)
}
