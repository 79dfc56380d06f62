//! The emulated machine that joins a test's cluster, and the images that it runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::{DEBIAN, KUBERNETES, cached};
use crate::debian::Archive;
use crate::image::Image;
use crate::{host, rootfs};

/// Raise this when the machine is to be built differently, so that no cache holds an old one.
const REVISION: u32 = 2;

/// In the order of loading.
const MODULES: &str = "virtio_blk failover net_failover virtio_net overlay veth";

/// A folder with `vmlinuz`, `initramfs` and `root.img`. Each test brings its own configuration.
pub fn machine(sh: &Shell) -> Result<PathBuf> {
    cached(
        sh,
        &format!("node-{KUBERNETES}-{DEBIAN}-{REVISION}"),
        |dir| {
            let archive = Archive::open(sh, &[DEBIAN], "amd64")?;
            write_kernel(sh, &archive, dir)?;
            write_root(sh, &archive, &dir.join("root.img"))
        },
    )
}

/// The agent under the chart's default name, and a busybox that also serves as the pause image.
/// The plugin, which the controller needs, makes each node slower to start.
pub fn write_images(sh: &Shell, agent: &Path, with_plugin: bool, dir: &Path) -> Result<()> {
    let agent_name = concat!("localhost/pipe-agent:", env!("CARGO_PKG_VERSION"));
    for (name, program, at, default_arguments) in [
        (agent_name, agent, "/pipe-agent", &["serve"][..]),
        (
            "localhost/busybox:test",
            &busybox()?,
            "/busybox",
            &["sleep", "365d"],
        ),
    ] {
        let root = tempfile::tempdir()?;
        rootfs::add_program(sh, program, root.path(), at)?;
        if with_plugin && program == agent {
            let plugin = agent.with_file_name("kubectl-pipe");
            rootfs::add_program(sh, &plugin, root.path(), "/kubectl-pipe")?;
        }
        let image = Image {
            name,
            root: root.path(),
            entrypoint: &[at],
            default_arguments,
        };
        image.write(sh, &dir.join(format!("{}.tar", &at[1..])))?;
    }
    Ok(())
}

fn write_kernel(sh: &Shell, archive: &Archive, dir: &Path) -> Result<()> {
    let packages = archive.with_dependencies(&["linux-image-cloud-amd64"])?;
    let is_kernel = |name: &&String| name.starts_with("linux-image-6");
    let package = packages.iter().find(is_kernel).context("no kernel")?;
    let (unpacked, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (unpacked, root) = (unpacked.path(), root.path());
    archive.unpack(&[package], unpacked)?;
    let find = |name: &str| cmd!(sh, "find {unpacked} -type f -name {name} -print -quit").read();
    sh.copy_file(find("vmlinuz*")?, dir.join("vmlinuz"))?;

    let _inside = sh.push_dir(root);
    for (order, module) in MODULES.split(' ').enumerate() {
        let packed = find(&format!("{module}.ko.xz"))?;
        let code = cmd!(sh, "xz --decompress --stdout {packed}").output()?;
        sh.write_file(format!("modules/{order}-{module}.ko"), code.stdout)?;
    }
    rootfs::add_program(sh, &busybox()?, root, "/bin/busybox")?;
    sh.write_file("init", include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), PermissionsExt::from_mode(0o755))?;
    let initramfs = dir.join("initramfs");
    cmd!(
        sh,
        "cpio --create --quiet --format=newc --owner=0:0 -O {initramfs}"
    )
    .stdin(cmd!(sh, "find .").read()?)
    .quiet()
    .run()?;
    Ok(())
}

fn write_root(sh: &Shell, archive: &Archive, disk: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    let root = root.path();
    let wanted = [
        "base-files",
        "systemd",
        "mount",
        "containerd",
        "runc",
        "busybox-static",
    ];
    let packages = archive.with_dependencies(&wanted)?;
    archive.unpack(&Vec::from_iter(packages.iter().map(String::as_str)), root)?;

    let plugins = tempfile::tempdir()?;
    archive.unpack(&["containernetworking-plugins"], plugins.path())?;
    let plugin_dir = sh.create_dir(root.join("usr/lib/cni"))?;
    for plugin in ["ptp", "host-local", "loopback"] {
        sh.copy_file(plugins.path().join("usr/lib/cni").join(plugin), &plugin_dir)?;
    }
    let kubelet = cmd!(sh, "which kubelet").read()?;
    sh.copy_file(kubelet, root.join("usr/bin"))?;
    fs::set_permissions(root, PermissionsExt::from_mode(0o755))?;
    let mke2fs = host::find("mke2fs").context("mke2fs is missing")?;
    Ok(cmd!(
        sh,
        "{mke2fs} -q -t ext4 -O ^has_journal -d {root} {disk} 3G"
    )
    .run()?)
}

fn busybox() -> Result<PathBuf> {
    host::find("busybox").context("busybox is missing")
}
