use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::{Network, from_xtask, stdout};
use crate::Background;

pub(super) const GATEWAY: &str = "192.168.77.1";

/// Debian with systemd in QEMU, on two CPUs and cgroup v2.
pub struct Machine {
    /// Its standard output is the machine's console.
    pub qemu: Background,
    _dir: TempDir,
}

impl Machine {
    pub const ADDRESS: &str = "192.168.77.2";

    /// Lays `files` over its root, and returns while systemd starts `unit`.
    pub fn boot(network: &Network, files: &Path, unit: &str) -> Result<Self> {
        network.ip("tuntap add tap0 mode tap")?;
        network.ip(&format!("address add {GATEWAY}/24 dev tap0"))?;
        network.ip("link set tap0 up")?;
        fs::write(files.join("etc/machine-id"), "1".repeat(32))?;
        fs::write(files.join("etc/passwd"), "root:x:0:0::/root:/bin/false\n")?;
        fs::write(files.join("etc/hosts"), "127.0.0.1 localhost\n")?;
        let dir = TempDir::new()?;
        let disk = dir.path().join("files.tar");
        let entries = files.read_dir()?.map(|entry| Ok(entry?.file_name()));
        let mut tar = Command::new("tar");
        tar.current_dir(files)
            .args(["--create", "--file"])
            .arg(&disk);
        stdout(tar.args(entries.collect::<Result<Vec<_>>>()?))?;

        let kernel_arguments = format!(
            "console=ttyS0 quiet panic=-1 mitigations=off ADDRESS={} GATEWAY={GATEWAY} UNIT={unit}",
            Self::ADDRESS
        );
        let qemu = Background::spawn(
            network
                .command("qemu-system-x86_64")
                .current_dir(from_xtask("PIPE_TEST_MACHINE")?)
                // A newer CPU has vector instructions, which Go prefers and QEMU is slow at.
                .args(["-accel", "tcg,thread=single", "-cpu", "Nehalem"])
                .args(["-smp", "2", "-m", "2048", "-no-reboot", "-nodefaults"])
                .args(["-display", "none", "-serial", "stdio"])
                .args(["-kernel", "vmlinuz", "-initrd", "initramfs"])
                .args(["-append", &kernel_arguments])
                .args(["-drive", "file=root.img,format=raw,if=virtio,snapshot=on"])
                .arg("-drive")
                .arg(format!("file={},format=raw,if=virtio", disk.display()))
                .args([
                    "-nic",
                    "tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci",
                ]),
        );
        Ok(Self { qemu, _dir: dir })
    }
}
