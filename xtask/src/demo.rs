//! The shortest way from a fresh checkout to something to look at.

use anyhow::Result;
use xshell::Shell;

use crate::{cargo, host, setup};

pub fn run(sh: &Shell) -> Result<()> {
    eprintln!(
        "The first run builds a linker and the agent, which takes about five minutes on two cores.\n\
         Later runs take under half a minute. The experiments then run as root."
    );
    setup::run(sh)?;
    // The kernel programs are optimized in every profile, so a debug agent measures the same.
    // `--workspace` picks the features that the tests use, which can then reuse this build.
    cargo::command(sh, "build")
        .args(["--locked", "--workspace", "--bin=pipe-agent"])
        .run()?;
    let agent = cargo::target_dir(sh)?.join("debug/pipe-agent");
    Ok(host::as_root(sh, agent).arg("demo").run()?)
}
