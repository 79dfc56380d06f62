//! Packages of any Debian suite, downloaded and unpacked without installing them or needing root.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use xshell::{Cmd, Shell, cmd};

use crate::host;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// An apt with sources and state of its own, which takes nothing for installed.
pub struct Archive<'a> {
    sh: &'a Shell,
    state: TempDir,
    architecture: &'a str,
}

impl<'a> Archive<'a> {
    /// Fetches the suites' package lists, from `PIPE_DEBIAN_MIRROR` if that is set.
    pub fn open(sh: &'a Shell, suites: &[&str], architecture: &'a str) -> Result<Self> {
        ensure!(
            host::find("apt-get").is_some(),
            "cannot fetch Debian's packages: this machine has no apt-get; use a Debian container"
        );
        host::install(sh, &[(KEYRING, "debian-archive-keyring")])?;
        let mirror = sh.var("PIPE_DEBIAN_MIRROR");
        let mirror = mirror.as_deref().unwrap_or("http://deb.debian.org/debian");
        let source =
            |suite| format!("deb [signed-by={KEYRING} target=Packages] {mirror} {suite} main\n");

        let state = tempfile::tempdir()?;
        let _inside = sh.push_dir(state.path());
        sh.write_file(
            "sources.list",
            suites.iter().map(source).collect::<String>(),
        )?;
        sh.write_file("status", "")?;
        for dir in ["sources.list.d", "lists/partial", "cache/archives/partial"] {
            sh.create_dir(dir)?;
        }
        let archive = Self {
            sh,
            state,
            architecture,
        };
        eprintln!("fetching the package lists of {}", suites.join(", "));
        archive
            .apt("apt-get")
            .args(["-qq", "--error-on=any", "update"])
            .run()?;
        Ok(archive)
    }

    pub fn names_starting_with(&self, prefix: &str) -> Result<Vec<String>> {
        let names = self.apt("apt-cache").args(["pkgnames", prefix]).read()?;
        Ok(names.lines().map(str::to_owned).collect())
    }

    /// Unpacks these packages alone.
    pub fn unpack(&self, packages: &[&str], into: &Path) -> Result<()> {
        let downloads = tempfile::tempdir()?;
        let _inside = self.sh.push_dir(downloads.path());
        self.apt("apt-get")
            .args(["-qq", "download"])
            .args(packages)
            .run()?;
        let sh = self.sh;
        sh.create_dir(into)?;
        for package in sh.read_dir(downloads.path())? {
            cmd!(sh, "dpkg-deb --extract {package} {into}")
                .quiet()
                .run()?;
        }
        Ok(())
    }

    /// These packages and all that they depend on.
    pub fn with_dependencies(&self, packages: &[&str]) -> Result<Vec<String>> {
        let plan = self
            .apt("apt-get")
            .args(["--simulate", "--no-install-recommends", "install"])
            .args(packages)
            .read()?;
        let name = |line: &str| Some(line.strip_prefix("Inst ")?.split(' ').next()?.to_owned());
        Ok(plan.lines().filter_map(name).collect())
    }

    fn apt(&self, program: &str) -> Cmd<'a> {
        let places = [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "sources.list.d"),
            ("State::Lists", "lists"),
            ("State::status", "status"),
            ("Cache", "cache"),
        ];
        let place = |(option, name)| {
            let path: PathBuf = self.state.path().join(name);
            format!("-oDir::{option}={}", path.display())
        };
        self.sh
            .cmd(program)
            .args(places.map(place))
            .arg(format!("-oAPT::Architecture={}", self.architecture))
            .arg(format!("-oAPT::Architectures={}", self.architecture))
            // Its unprivileged helper could not reach the private directories.
            .arg("-oAPT::Sandbox::User=root")
            .quiet()
    }
}
