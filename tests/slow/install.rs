//! The agent works where users put it, with no checkout beside it.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use pipe_tests::{Cgroup, Load, Profile, assert_within, binary};
use serde_json::Value;
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn from_the_tarball() {
    let home = home();
    run(as_user("tar", home.path())
        .arg("-xf")
        .arg(dist(".tar.gz"))
        .arg("--strip-components=1"));
    assert_profiles(&home.path().join("pipe-agent"));
    let version = run(as_user(home.path().join("kubectl-pipe"), home.path()).arg("--version"));
    assert!(version.contains(VERSION), "{version}");
    assert!(home.path().join("pipe-agent.service").is_file());
}

#[test]
fn as_the_krew_manifest_describes_the_tarball() {
    let (home, tarball) = (home(), dist(".tar.gz"));
    let manifest = fs::read_to_string(tarball.with_file_name("pipe.yaml")).unwrap();
    let manifest: Value = serde_saphyr::from_str(&manifest).unwrap();
    let platform = &manifest["spec"]["platforms"][0];
    let sum = run(Command::new("sha256sum").arg(&tarball));
    assert_eq!(platform["sha256"], sum[..64]);
    // Krew refuses an archive that holds anything else, such as a link.
    let listed = run(Command::new("tar").arg("-tvf").arg(&tarball));
    assert!(
        listed.lines().all(|it| it.starts_with(['d', '-'])),
        "{listed}"
    );
    let files = platform["files"].as_array().expect("no files").iter();
    run(as_user("tar", home.path())
        .args(["--strip-components=1", "-xf"])
        .arg(&tarball)
        .args(files.map(|file| file["from"].as_str().unwrap())));
    let plugin = home.path().join(platform["bin"].as_str().unwrap());
    assert!(run(as_user(plugin, home.path()).arg("--version")).contains(VERSION));
}

#[test]
fn from_the_image_which_needs_nothing_else() {
    let (layout, root) = (home(), home());
    run(as_user("tar", layout.path())
        .arg("-xf")
        .arg(dist(".oci.tar")));
    let blob = |descriptor: &Value| {
        let digest = descriptor["digest"].as_str().expect("no digest");
        let path = layout.path().join("blobs").join(digest.replace(':', "/"));
        let sum = run(Command::new("sha256sum").arg(&path));
        assert_eq!(format!("sha256:{}", &sum[..64]), digest);
        assert_eq!(path.metadata().unwrap().len(), descriptor["size"]);
        path
    };
    let json = |path: PathBuf| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let manifest = json(blob(
        &json(layout.path().join("index.json"))["manifests"][0],
    ));
    let config = json(blob(&manifest["config"]));
    run(as_user("tar", root.path())
        .arg("-xf")
        .arg(blob(&manifest["layers"][0])));

    let files = run(Command::new("find").arg(root.path()).args(["-type", "f"]));
    assert!(!files.contains(".so"), "the agent is not static: {files}");
    let entrypoint = config["config"]["Entrypoint"][0]
        .as_str()
        .expect("no entry point");
    let version = run(Command::new("chroot")
        .arg(root.path())
        .args([entrypoint, "--version"]));
    assert!(version.contains(VERSION), "{version}");
    assert_profiles(&root.path().join(entrypoint.trim_start_matches('/')));
}

/// Installs the last commit, not the working tree.
#[test]
fn with_cargo_install() {
    let home = home();
    let mut install = as_user("cargo", home.path());
    install
        .args(["install", "--locked", "pipe-agent", "--root", "."])
        .arg(format!("--git=file://{}", checkout().display()))
        // Only so that the dependencies are not compiled again.
        .arg(format!("--target-dir={}", target_dir().display()));
    run(&mut install);
    assert_profiles(&home.path().join("bin/pipe-agent"));
}

fn assert_profiles(agent: &Path) {
    let web = Cgroup::scratch().child("web").with_limit(0.3);
    let load = Load::spin(1).parked_in(&web);
    let mut command = Command::new(agent);
    let profile = Profile::spawn(command.args(["profile", "-o", "json"]).current_dir("/"));
    load.run_for(Duration::from_secs(2));
    let waited = profile.finish().row(&web).number("wait.seconds");
    assert_within(0.01, "wait", waited, load.schedstat().wait.as_secs_f64());
}

fn dist(suffix: &str) -> PathBuf {
    let files = run(as_user("cargo", checkout()).args(["xtask", "dist"]));
    let file = files.lines().find(|file| file.ends_with(suffix));
    file.unwrap_or_else(|| panic!("no {suffix} in {files}"))
        .into()
}

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn target_dir() -> PathBuf {
    binary("pipe-load").ancestors().nth(2).unwrap().to_owned()
}

/// An empty directory outside the checkout that belongs to the checkout's owner.
fn home() -> TempDir {
    let home = tempfile::tempdir().unwrap();
    let owner = checkout().metadata().unwrap();
    std::os::unix::fs::chown(&home, Some(owner.uid()), Some(owner.gid())).unwrap();
    home
}

/// As the checkout's owner, so that root leaves no files there, and without what the checkout's
/// cargo put in the environment.
fn as_user(program: impl AsRef<Path>, dir: &Path) -> Command {
    let owner = checkout().metadata().unwrap();
    let mut command = Command::new(program.as_ref());
    command.current_dir(dir).uid(owner.uid()).gid(owner.gid());
    for (name, _) in env::vars() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "PIPE_"]
            .iter()
            .any(|start| name.starts_with(start))
        {
            command.env_remove(name);
        }
    }
    command
}

fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
