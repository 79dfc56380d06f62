//! Compiles the kernel programs, which the agent embeds.

#[cfg(feature = "kernel")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::env;
    use std::path::PathBuf;

    for input in ["../pipe-ebpf", "../pipe-common"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let target_dir = env::var_os("PIPE_EBPF_TARGET_DIR").map_or(out_dir.join("ebpf"), Into::into);

    let mut cargo = pipe_build::Toolchain::current()?
        .cargo_for_ebpf("build", &target_dir)
        .map_err(|error| error.to_string())?;
    let architecture = env::var("CARGO_CFG_TARGET_ARCH")?;
    if !cargo
        .env("AYA_BPF_TARGET_ARCH", architecture)
        .status()?
        .success()
    {
        return Err("cannot compile the eBPF programs".into());
    }
    std::fs::copy(
        pipe_build::object_path(&target_dir),
        out_dir.join("pipe-ebpf.o"),
    )?;
    Ok(())
}

#[cfg(not(feature = "kernel"))]
fn main() {}
