//! Debian's kernels, kept in the per-user cache.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use super::architecture::Architecture;
use crate::debian::Archive;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kernel {
    #[value(name = "5.10")]
    V5_10,
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    #[value(name = "6.18")]
    V6_18,
    Newest,
    /// PREEMPT_RT
    #[value(name = "6.12-rt")]
    V6_12Rt,
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Kernel {
    /// Its bootable image, downloaded on first use.
    pub fn image(self, sh: &Shell, architecture: Architecture) -> Result<PathBuf> {
        let architecture = architecture.to_string();
        let flavor = match self {
            Self::V6_12Rt => format!("-rt-{architecture}"),
            _ => format!("-cloud-{architecture}"),
        };
        let dir = pipe_build::cache_dir().join("kernels");
        let image = dir.join(format!("{self}{flavor}"));
        if !image.exists() {
            let archive = Archive::open(sh, self.suites(), &architecture)?;
            let package = self.latest_package(&archive, &flavor)?;
            eprintln!("fetching {package}");
            let unpacked = tempfile::tempdir_in(sh.create_dir(&dir)?)?;
            let unpacked = unpacked.path();
            archive.unpack(&[&package], unpacked)?;
            let found = cmd!(sh, "find {unpacked} -type f -name vmlinuz* -print -quit").read()?;
            std::fs::rename(found, &image).with_context(|| format!("no kernel in {package}"))?;
        }
        Ok(image)
    }

    fn suites(self) -> &'static [&'static str] {
        match self {
            Self::V5_10 => &["bullseye"],
            Self::V6_1 => &["bookworm"],
            Self::V6_12 | Self::V6_12Rt => &["trixie"],
            Self::V6_18 => &["trixie-backports"],
            Self::Newest => &["trixie-backports", "sid"],
        }
    }

    fn latest_package(self, archive: &Archive, flavor: &str) -> Result<String> {
        // From 6.19 the image is in a package apart from the modules.
        let prefix = match self {
            Self::Newest => "linux-binary-".to_owned(),
            Self::V6_12Rt => "linux-image-6.12.".to_owned(),
            series => format!("linux-image-{series}."),
        };
        let numbers = |name: &String| -> Vec<u32> {
            name.split(|c: char| !c.is_ascii_digit())
                .flat_map(str::parse)
                .collect()
        };
        let names = archive.names_starting_with(&prefix)?.into_iter();
        names
            .filter(|name| name.ends_with(flavor) && !name.contains("unsigned"))
            .max_by_key(numbers)
            .with_context(|| format!("Debian's {:?} has no {prefix}*{flavor}", self.suites()))
    }
}
