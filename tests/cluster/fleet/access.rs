//! Reaching a Prometheus that asks for credentials, and what is said when that fails.

use std::fs;

use anyhow::{Result, ensure};
use pipe_tests::cluster::{Network, certificates, start_server};
use pipe_tests::{Stub, free_port};
use serde_json::json;

use super::{assert_fails, kubectl_pipe};

/// What `fleet` says once it has got through to a Prometheus that holds nothing.
const REACHED: &str = "Prometheus has no recent";

#[test]
fn credentials_are_sent_and_doubtful_answers_are_refused() -> Result<()> {
    let (network, dir) = (Network::new()?, tempfile::tempdir()?);
    fs::write(dir.path().join("token"), "\u{feff}made-up\r\n")?;
    network.enter(|| {
        let gateway = Stub::start(|request| {
            let mut empty = json!({"status": "success", "data": {"result": []}});
            let sent = ["authorization", "x-scope-orgid"].map(|name| request.header(name));
            match request.target.split('/').nth(1) {
                Some("login") => return (200, "<html>".to_owned()),
                Some("partial") => empty["warnings"] = json!(["a store is down"]),
                _ if sent != [Some("Bearer made-up"), Some("shop")] => return (401, String::new()),
                _ => {}
            }
            (200, empty.to_string())
        });
        let credentials = [
            "--prometheus-token-file=token",
            "--prometheus-header=X-Scope-OrgID: shop",
        ];
        for (path, flags, status, message) in [
            ("", &credentials[..], 1, REACHED),
            (
                "",
                &credentials[..1],
                1,
                "401 Unauthorized; give credentials",
            ),
            ("/login", &[], 1, "not as Prometheus does"),
            ("/partial", &[], 1, "a store is down"),
            (
                "",
                &["--prometheus-token-file=missing"],
                1,
                "cannot use missing",
            ),
            ("", &["--prometheus-ca=token"], 1, "no PEM certificate"),
            ("", &["--prometheus-header=shop"], 2, "Name: value"),
            ("", &["--target-utilization=0"], 2, "from 1 to 100"),
            ("", &["--window=0s"], 2, "a second"),
        ] {
            let url = format!("--prometheus={}{path}", gateway.url());
            let mut fleet = kubectl_pipe(&network, &["fleet", &url]);
            assert_fails(fleet.current_dir(&dir).args(flags), status, message);
        }
        Ok(())
    })
}

#[test]
fn a_private_authority_is_trusted_only_when_named() -> Result<()> {
    let (network, dir) = (Network::new()?, tempfile::tempdir()?);
    certificates::create_authority(dir.path())?;
    certificates::issue(dir.path(), "server", "/CN=prometheus", "127.0.0.1")?;
    let tls = json!({"tls_server_config": {"cert_file": "server.crt", "key_file": "server.key"}});
    fs::write(dir.path().join("web.yml"), tls.to_string())?;
    fs::write(dir.path().join("prometheus.yml"), "{}")?;
    let address = format!("127.0.0.1:{}", network.enter(|| Ok(free_port()))?);
    let fleet = || {
        kubectl_pipe(
            &network,
            &["fleet", &format!("--prometheus=https://{address}")],
        )
    };
    assert_fails(&mut fleet(), 1, "cannot query Prometheus");

    let _prometheus = start_server(
        (network.command("prometheus").current_dir(&dir))
            .args(["--config.file=prometheus.yml", "--web.config.file=web.yml"])
            .args(["--storage.tsdb.path=data", "--web.listen-address", &address]),
        || {
            let trusting = fleet()
                .arg("--prometheus-ca")
                .arg(dir.path().join("ca.crt"))
                .output()?;
            let said = String::from_utf8(trusting.stderr)?;
            ensure!(said.contains(REACHED), "{said}");
            Ok(())
        },
    )?;
    assert_fails(&mut fleet(), 1, "--prometheus-ca");
    Ok(())
}

#[test]
fn a_saved_plan_takes_no_flag_that_would_shape_one() -> Result<()> {
    let network = Network::new()?;
    for (flags, message) in [
        (&[][..], "--prometheus"),
        (&["--apply=p", "--undo"], "cannot be used with"),
        (&["--apply=p", "--max-moves=1"], "cannot be used with"),
        (
            &["--apply=p", "--node-selector=pool=a"],
            "cannot be used with",
        ),
        (
            &["--apply=p", "--prometheus=http://127.0.0.1:1"],
            "cannot be used with",
        ),
    ] {
        assert_fails(
            kubectl_pipe(&network, &["rebalance"]).args(flags),
            2,
            message,
        );
    }
    Ok(())
}
