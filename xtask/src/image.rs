//! Container images, written without a container engine.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

/// The same files always give the same archive.
pub const REPRODUCIBLE: [&str; 6] = [
    "--sort=name",
    "--mtime=@0",
    "--owner=0",
    "--group=0",
    "--numeric-owner",
    "--mode=u+rw,go=rX",
];

/// An image of one layer.
pub struct Image<'a> {
    /// `REPOSITORY:TAG`, spelled in full as containerd wants it.
    pub name: &'a str,
    /// A directory that holds its whole file system.
    pub root: &'a Path,
    pub entrypoint: &'a [&'a str],
    pub default_arguments: &'a [&'a str],
}

impl Image<'_> {
    /// Writes an OCI archive that is also a Docker archive.
    pub fn write(&self, sh: &Shell, archive: &Path) -> Result<()> {
        let archive = sh.current_dir().join(archive);
        let root = sh.current_dir().join(self.root);
        let (_, tag) = self.name.rsplit_once(':').context("an image needs a tag")?;
        let layout = tempfile::tempdir()?;
        let _inside = sh.push_dir(layout.path());

        let files = cmd!(sh, "tar --create {REPRODUCIBLE...} --directory {root} .").output()?;
        let layer = add_blob(sh, "layer.v1.tar", &files.stdout)?;
        let config = json!({
            "os": "linux",
            "architecture": architecture(),
            "config": {"Entrypoint": self.entrypoint, "Cmd": self.default_arguments},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = add_blob(sh, "config.v1+json", config.to_string().as_bytes())?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type("manifest.v1+json"),
            "config": config,
            "layers": [layer],
        });
        let mut manifest = add_blob(sh, "manifest.v1+json", manifest.to_string().as_bytes())?;
        manifest["annotations"] = json!({
            "io.containerd.image.name": self.name,
            "org.opencontainers.image.ref.name": tag,
        });

        let index = json!({"schemaVersion": 2, "manifests": [manifest]});
        let for_docker = json!([{
            "Config": blob_path(&config),
            "RepoTags": [self.name],
            "Layers": [blob_path(&layer)],
        }]);
        sh.write_file(
            "oci-layout",
            json!({"imageLayoutVersion": "1.0.0"}).to_string(),
        )?;
        sh.write_file("index.json", index.to_string())?;
        sh.write_file("manifest.json", for_docker.to_string())?;
        let entries = ["blobs", "index.json", "manifest.json", "oci-layout"];
        cmd!(
            sh,
            "tar --create {REPRODUCIBLE...} --file {archive} {entries...}"
        )
        .quiet()
        .run()?;
        Ok(())
    }
}

/// This machine's, as OCI and Debian spell it.
pub fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Stores the content under its digest, and returns its descriptor.
fn add_blob(sh: &Shell, kind: &str, content: &[u8]) -> Result<Value> {
    let sum = cmd!(sh, "sha256sum").stdin(content).read()?;
    let digest = format!("sha256:{}", sum.trim_end_matches([' ', '-']));
    let descriptor =
        json!({"mediaType": media_type(kind), "digest": digest, "size": content.len()});
    sh.write_file(blob_path(&descriptor), content)?;
    Ok(descriptor)
}

fn blob_path(descriptor: &Value) -> String {
    let digest = descriptor["digest"].as_str().unwrap_or_default();
    format!("blobs/{}", digest.replace(':', "/"))
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}
