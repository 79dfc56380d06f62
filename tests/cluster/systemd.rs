//! The systemd unit, installed as docs/install-host.md says, in a guest.

mod full {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::process::Command;

    use anyhow::{Context, Result, ensure};
    use pipe_tests::binary;
    use pipe_tests::cluster::{Machine, Network, PATIENCE, deploy, retry, stdout};

    /// Its quota runs out in every period.
    const SPINNER: &str =
        "[Service]\nCPUQuota=10%\nExecStart=busybox sh -c 'while :; do :; done'\n";

    #[test]
    fn the_unit_starts_at_boot_and_measures_another_service() -> Result<()> {
        let (network, root) = (Network::new()?, tempfile::tempdir()?);
        let at = |path: &str| root.path().join(path);
        let wanted = at("etc/systemd/system/multi-user.target.wants");
        for dir in [&wanted, &at("etc/default"), &at("usr/local/bin")] {
            fs::create_dir_all(dir)?;
        }
        let agent = at("usr/local/bin/pipe-agent");
        stdout(
            Command::new("strip")
                .arg("-o")
                .args([agent, binary("pipe-agent")]),
        )?;
        fs::write(at("etc/default/pipe-agent"), "PIPE_LISTEN=0.0.0.0:19473\n")?;
        for (name, unit) in [
            (
                "pipe-agent.service",
                &*fs::read_to_string(deploy("pipe-agent.service"))?,
            ),
            ("spinner.service", SPINNER),
        ] {
            fs::write(at("etc/systemd/system").join(name), unit)?;
            symlink(format!("../{name}"), wanted.join(name))?;
        }
        fs::write(
            at("etc/systemd/journald.conf"),
            "[Journal]\nForwardToConsole=yes\n",
        )?;

        let mut machine = Machine::boot(&network, root.path(), "multi-user.target")?;
        let spinner = r#"{cgroup="/system.slice/spinner.service"}"#;
        retry(2 * PATIENCE, || {
            machine.qemu.assert_running();
            let metrics =
                network.get(&format!("http://{}:19473/metrics", Machine::ADDRESS), &[])?;
            let value = |series: &str| -> Result<f64> {
                let value = metrics.lines().find_map(|line| line.strip_prefix(series));
                Ok(value
                    .with_context(|| format!("no {series}"))?
                    .trim()
                    .parse()?)
            };
            ensure!(value(&format!("pipe_throttled_wall_seconds_total{spinner}"))? > 1.0);
            ensure!(value(&format!("pipe_cpu_limit_cores{spinner}"))? == 0.1);
            ensure!(
                metrics.contains(r#"hooks="fentry""#),
                "it fell back to other hooks"
            );
            Ok(())
        })
        .with_context(|| machine.qemu.stdout())?;
        let console = machine.qemu.stdout();
        ensure!(!console.contains("pipe-agent.service: Failed"), "{console}");
        Ok(())
    }
}
