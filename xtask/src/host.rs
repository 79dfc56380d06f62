//! The machine that the tasks run on: its privileges and its programs.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

/// A shell in the workspace's root.
pub fn shell() -> Result<Shell> {
    let sh = Shell::new()?;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
    sh.change_dir(root.context("xtask is not in a workspace")?);
    Ok(sh)
}

pub fn is_root() -> bool {
    Path::new("/proc/self")
        .metadata()
        .is_ok_and(|me| me.uid() == 0)
}

/// The words that make a command run as root with this environment; none for root.
pub fn sudo(sh: &Shell) -> Vec<String> {
    if is_root() {
        return Vec::new();
    }
    // sudo resets PATH even when it keeps the rest.
    let path = format!("PATH={}", sh.var("PATH").unwrap_or_default());
    ["sudo", "--preserve-env", "env", &path]
        .map(str::to_owned)
        .into()
}

pub fn as_root(sh: &Shell, program: impl AsRef<Path>) -> Cmd<'_> {
    match sudo(sh).split_first() {
        Some((sudo, rest)) => sh.cmd(sudo).args(rest).arg(program.as_ref()),
        None => sh.cmd(program),
    }
}

/// A program on `PATH` or in `/usr/sbin`, or a file by its absolute path.
pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain([PathBuf::from("/usr/sbin")])
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}

/// Takes (program, Debian package) pairs, and installs the packages of the missing programs.
pub fn install(sh: &Shell, needs: &[(&str, &str)]) -> Result<()> {
    let (programs, packages): (Vec<_>, Vec<_>) = needs
        .iter()
        .copied()
        .filter(|(program, _)| find(program).is_none())
        .unzip();
    if packages.is_empty() {
        return Ok(());
    }
    ensure!(
        find("apt-get").is_some(),
        "cannot install {}: this machine has no apt-get; install them with its own package manager",
        programs.join(", ")
    );
    let apt = || {
        as_root(sh, "apt-get")
            .args(["-qq", "--yes", "-o", "DPkg::Lock::Timeout=600"])
            .env("DEBIAN_FRONTEND", "noninteractive")
    };
    // One unreachable third-party source fails the update, and need not stop the installation.
    apt().arg("update").ignore_status().run()?;
    apt()
        .args(["install", "--no-install-recommends"])
        .args(packages)
        .run()?;
    Ok(())
}

/// Installs conda-forge packages in a prefix of their own.
pub fn install_from_conda_forge(sh: &Shell, prefix: &Path, arguments: &[&str]) -> Result<()> {
    cmd!(
        sh,
        "micromamba create --yes --quiet --prefix {prefix} --channel conda-forge {arguments...}"
    )
    .run()?;
    Ok(())
}
