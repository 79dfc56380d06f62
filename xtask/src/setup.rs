//! The two tools that compile the eBPF programs on stable Rust.

use anyhow::{Context, Result};
use pipe_build::{BPF_LINKER_VERSION, Toolchain};
use xshell::{Shell, cmd};

use crate::{cargo, host};

pub fn run(sh: &Shell) -> Result<()> {
    let toolchain = Toolchain::current().context("cannot run rustc")?;
    install(sh, &toolchain).with_context(|| toolchain.explain("cannot install the eBPF tools"))
}

fn install(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    if toolchain.library_source().is_none() {
        install_source(sh, toolchain)?;
    }
    if toolchain.linker().is_none() {
        install_linker(sh, toolchain)?;
    }
    Ok(())
}

fn install_source(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    if cmd!(sh, "rustup component add rust-src").run().is_ok() {
        return Ok(());
    }
    eprintln!("rustup cannot add rust-src; taking it from conda-forge");
    let package = format!("rust-src={}", toolchain.version);
    host::install_from_conda_forge(sh, &toolchain.source_root(), &["--no-deps", &package]).context(
        "cannot install rust-src; install rustup or micromamba, or your Rust's own package",
    )
}

/// Links it to the compiler's own LLVM, which therefore matches and needs no system package.
fn install_linker(sh: &Shell, toolchain: &Toolchain) -> Result<()> {
    let libraries = toolchain.sysroot.join("lib");
    let llvm = sh.read_dir(&libraries)?.into_iter().find_map(|path| {
        let name = path.file_name()?.to_str()?;
        Some(
            name.strip_prefix("libLLVM-")?
                .strip_suffix(".so")?
                .to_owned(),
        )
    });
    let llvm = llvm.context(
        "cannot build bpf-linker: this Rust has no LLVM library of its own; \
         use rustup's Rust, or put a bpf-linker on PATH",
    )?;
    let major = llvm.split('-').next().unwrap_or_default();
    let libraries = libraries.display();
    let flags = [
        format!("-Lnative={libraries}"),
        format!("-Clink-arg=-lLLVM-{llvm}"),
        format!("-Clink-arg=-Wl,-rpath,{libraries}"),
    ];
    cargo::command(sh, "install")
        .args(["bpf-linker", "--locked", "--version", BPF_LINKER_VERSION])
        // LLVM does the work, so optimizing the rest would only make this slower.
        .args(["--no-default-features", "--debug"])
        .arg(format!("--features=llvm-{major},no-llvm-linking"))
        .arg("--root")
        .arg(toolchain.linker_root())
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .run()
        .with_context(|| format!("cannot build bpf-linker {BPF_LINKER_VERSION} for LLVM {major}"))
}
