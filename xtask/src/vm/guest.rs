//! One boot of an emulated machine that runs some tests.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::Arguments;
use super::plan::Boot;
use crate::host;

const TIMED_OUT: Option<i32> = Some(124);

pub struct Outcome {
    pub console: String,
    pub took: Duration,
    timed_out: bool,
}

/// Packs busybox, the debug binaries, the suite and each boot's list of tests.
pub fn write_initramfs(
    sh: &Shell,
    arguments: &Arguments,
    suite: &Path,
    boots: &[Boot],
    archive: &Path,
) -> Result<()> {
    host::install(sh, &[("cpio", "cpio")])?;
    let root = tempfile::tempdir()?;
    let root = root.path();
    (arguments.arch).provide(sh, &arguments.suite, suite, root)?;

    let _inside = sh.push_dir(root);
    sh.write_file("init", include_str!("init.sh"))?;
    for executable in [root, &root.join("init")] {
        fs::set_permissions(executable, PermissionsExt::from_mode(0o755))?;
    }
    for boot in boots {
        sh.write_file(format!("tests/{}", boot.name), boot.tests.join("\n"))?;
    }
    cmd!(
        sh,
        "cpio --create --quiet --format=newc --owner=0:0 -O {archive}"
    )
    .stdin(cmd!(sh, "find .").read()?)
    .quiet()
    .run()?;
    Ok(())
}

pub fn run(
    boot: &Boot,
    kernel: &Path,
    initramfs: &Path,
    log: &Path,
    arguments: &Arguments,
) -> Result<Outcome> {
    let Boot { name, cell, .. } = boot;
    let Arguments { arch, timeout, .. } = arguments;
    let command_line = format!(
        "console={} quiet panic=-1 mitigations=off CGROUP={} PIPE_HOOKS={} TESTS=/tests/{name}",
        arch.console(),
        cell.cgroup,
        cell.hooks
    );
    let console = File::create(log)?;
    let start = Instant::now();
    let status = Command::new("timeout")
        .args(["--foreground", &timeout.as_secs().max(1).to_string()])
        .args(arch.qemu())
        .args(["-accel", accelerator(&arguments.suite)])
        .args(boot.machine.qemu_arguments())
        .arg("-no-reboot")
        .args(["-nodefaults", "-display", "none", "-serial", "stdio"])
        .args(["-append", &command_line, "-kernel"])
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .stderr(console.try_clone()?)
        .stdout(console)
        .status()
        .context("cannot run QEMU")?;
    Ok(Outcome {
        console: String::from_utf8_lossy(&fs::read(log)?).replace('\r', ""),
        took: start.elapsed(),
        timed_out: status.code() == TIMED_OUT,
    })
}

/// With a host thread for each CPU, a guest can crash while its kernel patches its own code. But CPUs
/// that take turns on one thread hold each other up, so advice to use a second one gains too little.
fn accelerator(suite: &str) -> &'static str {
    match suite {
        "advice" => "tcg,thread=multi",
        _ => "tcg,thread=single",
    }
}

impl Outcome {
    pub fn passed(&self) -> bool {
        self.told("passed").next().is_some()
    }

    pub fn verdict(&self) -> &'static str {
        match (self.passed(), self.timed_out) {
            (true, _) => "ok",
            (false, true) => "TIMEOUT",
            (false, false) => "FAILED",
        }
    }

    pub fn release(&self) -> Option<&str> {
        self.told("release ").next()
    }

    /// What tests measured, each after its test's name, and the kernel's warnings.
    pub fn notes(&self) -> Vec<String> {
        let mut test = "";
        let mut notes = Vec::new();
        for line in self.console.lines() {
            if let Some((name, _)) = line
                .strip_prefix("test ")
                .and_then(|l| l.split_once(" ..."))
            {
                test = name;
            }
            if let Some((_, figure)) = line.split_once("measured:") {
                notes.push(format!("{test}:{figure}"));
            }
        }
        notes.extend(
            self.told("kernel ")
                .map(|warning| format!("kernel {warning}")),
        );
        notes
    }

    fn told(&self, what: &'static str) -> impl Iterator<Item = &str> {
        let lines = self.console.lines();
        lines.filter_map(move |line| line.strip_prefix("guest: ")?.strip_prefix(what))
    }
}
