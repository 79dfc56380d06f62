//! Formatting, the crates' layers, clippy and shellcheck, with warnings denied.

use anyhow::{Result, ensure};
use pipe_build::Toolchain;
use xshell::{Shell, cmd};

use crate::{cargo, host, layers, setup};

const DENY_WARNINGS: [&str; 2] = ["--", "-Dwarnings"];

pub fn run(sh: &Shell) -> Result<()> {
    setup::run(sh)?;
    host::install(sh, &[("shellcheck", "shellcheck")])?;
    cargo::command(sh, "fmt").args(["--all", "--check"]).run()?;
    layers::check(sh)?;

    let scripts = cmd!(sh, "git ls-files *.sh .ci/run").read()?;
    sh.cmd("shellcheck").args(scripts.lines()).run()?;

    clippy(sh, &["--workspace", "--all-targets"])?;

    let toolchain = Toolchain::current()?;
    let status = toolchain
        .cargo_for_ebpf("clippy", &cargo::target_dir(sh)?.join("ebpf"))?
        .args(DENY_WARNINGS)
        .current_dir(sh.current_dir())
        .status()?;
    ensure!(
        status.success(),
        toolchain.explain("clippy rejects the eBPF programs")
    );
    Ok(())
}

/// `kubectl-pipe` without the `kernel` feature. That checks most dependencies a second time.
pub fn laptop(sh: &Shell) -> Result<()> {
    clippy(
        sh,
        &[
            "--package=pipe-agent",
            "--no-default-features",
            "--bin=kubectl-pipe",
        ],
    )
}

fn clippy(sh: &Shell, targets: &[&str]) -> Result<()> {
    let clippy = cargo::command(sh, "clippy").arg("--locked");
    Ok(clippy.args(targets).args(DENY_WARNINGS).run()?)
}
