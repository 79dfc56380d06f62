//! What users install: a tarball for hosts and laptops, and an image for clusters.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::image::{Image, REPRODUCIBLE, architecture};
use crate::{cargo, rootfs};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LICENSES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];

pub fn run(sh: &Shell) -> Result<()> {
    let release = cargo::build_release(sh)?;
    let dist = cargo::target_dir(sh)?.join("dist");
    sh.remove_path(&dist)?;
    sh.create_dir(&dist)?;
    let staging = tempfile::tempdir()?;
    let staging = staging.path();

    let name = format!("pipe-{VERSION}-linux-{}", architecture());
    let folder = sh.create_dir(staging.join(&name))?;
    for binary in cargo::BINARIES {
        sh.copy_file(release.join(binary), &folder)?;
    }
    for file in LICENSES.iter().chain(&["deploy/pipe-agent.service"]) {
        sh.copy_file(file, &folder)?;
    }
    let tarball = format!("{name}.tar.gz");
    let path = dist.join(&tarball);
    cmd!(
        sh,
        "tar --create --gzip {REPRODUCIBLE...} --file {path} --directory {staging} {name}"
    )
    .quiet()
    .run()?;

    // The same image as deploy/Dockerfile makes.
    let root = staging.join("image");
    rootfs::add_program(sh, &release.join("pipe-agent"), &root, "/pipe-agent")?;
    for license in LICENSES {
        sh.copy_file(license, &root)?;
    }
    let image = Image {
        name: &format!("localhost/pipe-agent:{VERSION}"),
        root: &root,
        entrypoint: &["/pipe-agent"],
        default_arguments: &["serve"],
    };
    let archive = format!("pipe-agent-{VERSION}-linux-{}.oci.tar", architecture());
    image.write(sh, &dist.join(&archive))?;

    let _inside = sh.push_dir(&dist);
    sh.write_file(
        "SHA256SUMS",
        cmd!(sh, "sha256sum {tarball} {archive}").output()?.stdout,
    )?;
    for file in sh.read_dir(&dist)? {
        println!("{}", file.display());
    }
    Ok(())
}
