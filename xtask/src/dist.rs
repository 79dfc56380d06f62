//! What users install: a tarball for hosts and laptops, its Krew manifest, and an image for clusters.

use anyhow::Result;
use serde_json::{Value, json};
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
    for binary in cargo::BINARIES {
        rootfs::add_program(sh, &release.join(binary), &root, &format!("/{binary}"))?;
    }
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
    let sum = cmd!(sh, "sha256sum {tarball}").read()?;
    // A name that cannot resolve, for a manifest that is used with `krew install --archive`.
    let site = (sh.var("PIPE_RELEASE_URL")).unwrap_or("https://releases.invalid".to_owned());
    let uri = format!("{}/{tarball}", site.trim_end_matches('/'));
    let manifest = krew_manifest(&name, &uri, &sum[..64]);
    sh.write_file("pipe.yaml", format!("{manifest:#}\n"))?;
    sh.write_file(
        "SHA256SUMS",
        cmd!(sh, "sha256sum {tarball} {archive}").output()?.stdout,
    )?;
    for file in sh.read_dir(&dist)? {
        println!("{}", file.display());
    }
    Ok(())
}

/// It names only the platform that was built. `folder` is the one inside the tarball.
fn krew_manifest(folder: &str, uri: &str, sha256: &str) -> Value {
    let files = ["kubectl-pipe", LICENSES[0], LICENSES[1]];
    json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "pipe"},
        "spec": {
            "version": format!("v{VERSION}"),
            "shortDescription": "Show why containers wait for a CPU",
            "description": "Profiles CPU throttling and run-queue latency, advises requests and \
                            limits, and moves pods off hot nodes.",
            "caveats": "It needs Pipe's agent on the cluster's nodes.",
            "platforms": [{
                "selector": {"matchLabels": {"os": "linux", "arch": architecture()}},
                "uri": uri,
                "sha256": sha256,
                "files": files.map(|file| json!({"from": format!("{folder}/{file}"), "to": "."})),
                "bin": "kubectl-pipe",
            }],
        },
    })
}
