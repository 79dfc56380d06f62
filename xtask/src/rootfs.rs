//! Putting this machine's programs in the file system of a guest or an image.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Copies `program`, stripped, to the absolute path `at` inside `root`, with its shared libraries.
pub fn add_program(sh: &Shell, program: &Path, root: &Path, at: &str) -> Result<()> {
    let place = |path: &str| -> Result<_> {
        let path = root.join(path.trim_start_matches('/'));
        sh.create_dir(path.parent().context("a program needs a name")?)?;
        Ok(path)
    };
    let stripped = place(at)?;
    cmd!(sh, "strip -o {stripped} {program}").quiet().run()?;
    // ldd fails on a static program, which needs nothing more.
    let libraries = cmd!(sh, "ldd {program}")
        .ignore_status()
        .ignore_stderr()
        .read()?;
    for library in libraries
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
    {
        sh.copy_file(library, place(library)?)?;
    }
    Ok(())
}
