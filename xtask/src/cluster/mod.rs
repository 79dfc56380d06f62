//! The tests against real Kubernetes parts and a real Prometheus, and the programs that they need.

mod node;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::debian::Archive;
use crate::{cargo, host, image};

const KUBERNETES: &str = "1.34.3";
const DEBIAN: &str = "trixie";
const GRAFANA_SCHEMA: &str = "13.2.3";

#[derive(clap::Args)]
pub struct Arguments {
    /// Only the tests whose names contain this
    pub filter: Option<String>,
    /// Also try Prometheus 3 and VictoriaMetrics, the systemd unit, more nodes, and a week of control
    #[arg(long)]
    pub full: bool,
}

pub fn run(sh: &Shell, arguments: &Arguments) -> Result<()> {
    host::install(
        sh,
        &[
            ("busybox", "busybox-static"),
            ("cpio", "cpio"),
            ("ip", "iproute2"),
            ("mke2fs", "e2fsprogs"),
            ("npm", "npm"),
            ("openssl", "openssl"),
            ("qemu-system-x86_64", "qemu-system-x86"),
            ("tmux", "tmux"),
            ("xz", "xz-utils"),
        ],
    )?;
    let grafana = grafana_schema(sh)?.join("node_modules");
    // These come before the machine's own programs, which may be of any version.
    let prometheus = debian_programs(sh, "prometheus", DEBIAN, &["prometheus", "promtool"])?;
    let path = [kubernetes(sh)?, prometheus, grafana.join(".bin")];
    let inherited = sh.var("PATH")?;
    let path = (path.into_iter())
        .chain(env::split_paths(&inherited))
        .chain(["/usr/sbin".into()]);
    let _programs = sh.push_env("PATH", env::join_paths(path)?);
    let _schema = sh.push_env("PIPE_TEST_NODE_MODULES", grafana);

    let suite = cargo::build_suite(sh, "cluster")?;
    let agent = (suite.parent().context("the suite is in no build")?).with_file_name("pipe-agent");
    let images = tempfile::tempdir()?;
    node::write_images(sh, &agent, arguments.full, images.path())?;
    let _images = sh.push_env("PIPE_TEST_IMAGES", images.path());
    let _machine = sh.push_env("PIPE_TEST_MACHINE", node::machine(sh)?);

    let mut selection = Vec::from_iter(arguments.filter.as_deref());
    let mut other_servers = Vec::new();
    if arguments.full {
        for (variable, name, suite) in [
            ("PIPE_TEST_PROMETHEUS_3", "prometheus", "sid"),
            ("PIPE_TEST_VICTORIA_METRICS", "victoria-metrics", "bookworm"),
        ] {
            let program = debian_programs(sh, name, suite, &[name])?.join(name);
            other_servers.push(sh.push_env(variable, program));
        }
    } else {
        selection.extend(["--skip", "::full::"]);
    }
    // Most of these tests wait most of the time, so they fit beside the emulated node.
    host::as_root(sh, suite)
        .args(["--test-threads=4", "--show-output"])
        .args(selection)
        .run()?;
    Ok(())
}

/// The folder to put on `PATH`.
fn kubernetes(sh: &Shell) -> Result<PathBuf> {
    let programs =
        "etcd helm kubectl kubelet kube-apiserver kube-controller-manager kube-scheduler";
    let prefix = pipe_build::cache_dir().join(format!("kubernetes-{KUBERNETES}"));
    let bin = prefix.join("bin");
    if !programs.split(' ').all(|name| bin.join(name).exists()) {
        let parts =
            ["server", "client", "node"].map(|part| format!("kubernetes-{part}={KUBERNETES}"));
        let [server, client, node] = &parts;
        host::install_from_conda_forge(
            sh,
            &prefix,
            &[server, client, node, "etcd", "kubernetes-helm"],
        )
        .with_context(|| format!("install micromamba, or put these in {bin:?}: {programs}"))?;
    }
    Ok(bin)
}

/// The folder that holds the programs of these packages.
fn debian_programs(sh: &Shell, name: &str, suite: &str, packages: &[&str]) -> Result<PathBuf> {
    let root = cached(sh, &format!("{name}-{suite}"), |dir| {
        Archive::open(sh, &[suite], image::architecture())?.unpack(packages, dir)
    })?;
    Ok(root.join("usr/bin"))
}

fn grafana_schema(sh: &Shell) -> Result<PathBuf> {
    cached(sh, &format!("grafana-schema-{GRAFANA_SCHEMA}"), |dir| {
        let packages = [&format!("@grafana/schema@{GRAFANA_SCHEMA}"), "typescript@5"];
        Ok(cmd!(
            sh,
            "npm install --silent --ignore-scripts --prefix {dir} {packages...}"
        )
        .run()?)
    })
}

/// A folder of the per-user cache, which exists only once `fill` has succeeded.
fn cached(sh: &Shell, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = sh.create_dir(pipe_build::cache_dir())?;
    let dir = cache.join(name);
    if !dir.exists() {
        let draft = tempfile::tempdir_in(cache)?;
        fill(draft.path())?;
        std::fs::rename(draft.path(), &dir)?;
    }
    Ok(dir)
}
