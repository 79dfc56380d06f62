//! Checks that no crate reaches a library that its job excludes, however indirectly.

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::cargo;

/// The core does no I/O, a view knows neither kernel nor cluster, and the fleet tools run on laptops.
const FORBIDDEN: [(&str, &[&str]); 3] = [
    ("pipe-core", &["aya", "kube", "tokio", "ratatui"]),
    ("pipe-view", &["aya", "kube"]),
    ("pipe-fleet", &["aya"]),
];

pub fn check(sh: &Shell) -> Result<()> {
    for (package, forbidden) in FORBIDDEN {
        let tree = cargo::command(sh, "tree")
            .args(["--locked", "--all-features", "--edges=normal,build"])
            .args(["--prefix=none", "--package", package])
            .read()?;
        for name in tree.lines().filter_map(|line| line.split(' ').next()) {
            // `kube-client` is as much kube as `kube` is.
            let family = name.split('-').next().unwrap_or(name);
            ensure!(
                !forbidden.contains(&family),
                "{package} must not depend on {name}; \
                 `cargo tree --package {package} --invert {name}` shows how it does"
            );
        }
    }
    Ok(())
}
