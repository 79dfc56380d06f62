//! How the kernel programs are compiled on stable Rust, and where the two tools for that are kept.
//! The agent's build script and `cargo xtask` both go by this.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

/// The workspace's `rust-version`. Cargo refuses an older Rust. A newer one may work, but nothing
/// promises it: the build turns on unstable features with `RUSTC_BOOTSTRAP`, and bpf-linker must
/// know the compiler's LLVM.
pub const TESTED_RUST: &str = env!("CARGO_PKG_RUST_VERSION");
pub const BPF_LINKER_VERSION: &str = "0.13.0";
pub const TARGET: &str = "bpfel-unknown-none";

/// Functions that the verifier checks once, by themselves, instead of at every call. All but the
/// last are from the list in `pipe_common::kernel::global_functions`.
const GLOBAL_FUNCTIONS: &[&str] = &[
    "pipe_blame",
    "pipe_blame_exactly",
    "pipe_cgroup_index",
    "pipe_count",
    "pipe_count_aside",
    "pipe_count_shared",
    "pipe_count_shares",
    "pipe_cross_slices",
    "pipe_extrapolate",
    "pipe_fill_history",
    "pipe_holder_at",
    "pipe_log_episode",
    "pipe_place_thread",
    "pipe_share",
    "pipe_split",
    "pipe_throttle_point",
];

/// The per-user cache of tools, kernels and other downloads.
pub fn cache_dir() -> PathBuf {
    env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"))
        .join("pipe")
}

/// The Rust compiler in use.
pub struct Toolchain {
    pub version: String,
    pub sysroot: PathBuf,
}

impl Toolchain {
    pub fn current() -> io::Result<Self> {
        let version = ask_rustc("--version")?;
        Ok(Self {
            version: version.split(' ').nth(1).unwrap_or_default().to_owned(),
            sysroot: ask_rustc("--print=sysroot")?.into(),
        })
    }

    /// Adds the likely cause and its remedy to a failure, if this is not the tested Rust.
    pub fn explain(&self, failure: &str) -> String {
        let version = &self.version;
        if version.starts_with(&format!("{TESTED_RUST}.")) && !version.contains('-') {
            return failure.to_owned();
        }
        format!(
            "{failure}\n\
             This is Rust {version}, but the eBPF build is tested only with Rust {TESTED_RUST}, \
             and relies on unstable features that can change in any release.\n\
             Run `rustup toolchain install {TESTED_RUST}`, then `cargo +{TESTED_RUST} xtask setup` \
             in a checkout of Pipe, and repeat your command with `cargo +{TESTED_RUST}`."
        )
    }

    /// Where bpf-linker is installed. It links to this compiler's LLVM, so it serves no other.
    pub fn linker_root(&self) -> PathBuf {
        let rust = &self.version;
        cache_dir().join(format!("bpf-linker-{BPF_LINKER_VERSION}-rust-{rust}"))
    }

    /// Where `rust-src` is installed when rustup cannot add it.
    pub fn source_root(&self) -> PathBuf {
        cache_dir().join(format!("rust-src-{}", self.version))
    }

    pub fn linker(&self) -> Option<PathBuf> {
        let path = env::var_os("PATH").unwrap_or_default();
        std::iter::once(self.linker_root().join("bin"))
            .chain(env::split_paths(&path))
            .map(|dir| dir.join("bpf-linker"))
            .find(|linker| linker.is_file())
    }

    /// The source of `core`, which has no prebuilt eBPF form.
    pub fn library_source(&self) -> Option<PathBuf> {
        [self.sysroot.clone(), self.source_root()]
            .map(|root| root.join("lib/rustlib/src/rust/library"))
            .into_iter()
            .find(|library| library.join("core").is_dir())
    }

    /// `cargo SUBCOMMAND` on the kernel programs. A build leaves them at [`object_path`].
    pub fn cargo_for_ebpf(&self, subcommand: &str, target_dir: &Path) -> io::Result<Command> {
        let missing = |tool| {
            io::Error::other(self.explain(&format!(
                "cannot compile the eBPF programs: {tool} is missing; \
                 run `cargo xtask setup` in a checkout of Pipe"
            )))
        };
        let linker = self.linker().ok_or_else(|| missing("bpf-linker"))?;
        let library = self.library_source().ok_or_else(|| missing("rust-src"))?;

        let mut flags = vec![
            format!("-Clinker={}", linker.display()),
            "-Ctarget-cpu=v3".to_owned(),
            "-Clink-arg=--btf".to_owned(),
        ];
        flags.extend(
            GLOBAL_FUNCTIONS
                .iter()
                .map(|name| format!("-Clink-arg=--export={name}")),
        );

        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo
            .args([subcommand, "--package=pipe-ebpf", "--profile=ebpf"])
            .args(["-Zbuild-std=core", "--target", TARGET, "--target-dir"])
            .arg(target_dir)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            // Under `cargo clippy`, a build script would otherwise lint where it should compile.
            .env_remove("RUSTC_WORKSPACE_WRAPPER");
        Ok(cargo)
    }
}

pub fn object_path(target_dir: &Path) -> PathBuf {
    target_dir.join(TARGET).join("ebpf/pipe-ebpf")
}

fn ask_rustc(question: &str) -> io::Result<String> {
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let answer = Command::new(rustc).arg(question).output()?.stdout;
    Ok(String::from_utf8_lossy(&answer).trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explained(version: &str) -> String {
        let (version, sysroot) = (version.to_owned(), PathBuf::new());
        Toolchain { version, sysroot }.explain("it failed")
    }

    #[test]
    fn a_failure_under_another_rust_names_both_versions_and_the_remedy() {
        assert_eq!(explained(&format!("{TESTED_RUST}.1")), "it failed");
        for suffix in ["0.0", ".0-nightly"] {
            let other = format!("{TESTED_RUST}{suffix}");
            let text = explained(&other);
            assert!(text.contains(&format!("This is Rust {other},")));
            assert!(text.contains(&format!("rustup toolchain install {TESTED_RUST}`")));
        }
    }

    #[test]
    fn the_image_is_built_with_the_tested_rust() {
        let dockerfile = include_str!("../../deploy/Dockerfile");
        assert!(dockerfile.contains(&format!("FROM rust:{TESTED_RUST}-")));
    }
}
