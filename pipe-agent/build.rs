//! Compiles the kernel programs, which the agent embeds.

#[cfg(feature = "kernel")]
fn main() {
    if let Err(error) = compile() {
        // Cargo shows these lines as errors of its own, apart from the compiler's output.
        for line in error.to_string().lines() {
            println!("cargo::error={line}");
        }
        std::process::exit(1);
    }
}

#[cfg(feature = "kernel")]
fn compile() -> Result<(), Box<dyn std::error::Error>> {
    use std::env;
    use std::path::PathBuf;

    for input in ["../pipe-ebpf", "../pipe-common"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let target_dir = env::var_os("PIPE_EBPF_TARGET_DIR").map_or(out_dir.join("ebpf"), Into::into);

    let toolchain = pipe_build::Toolchain::current()?;
    let mut cargo = toolchain.cargo_for_ebpf("build", &target_dir)?;
    let architecture = env::var("CARGO_CFG_TARGET_ARCH")?;
    if !cargo
        .env("AYA_BPF_TARGET_ARCH", architecture)
        .status()?
        .success()
    {
        return Err(toolchain.explain("cannot compile the eBPF programs").into());
    }
    for name in ["pipe-ebpf", "detail"] {
        let object = pipe_build::object_path(&target_dir).with_file_name(name);
        std::fs::copy(object, out_dir.join(format!("{name}.o")))?;
    }
    Ok(())
}

#[cfg(not(feature = "kernel"))]
fn main() {}
