//! The plugin finds and enters a cluster as kubectl does. kubectl itself is the judge.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{env, fs, thread};

use anyhow::Result;
use pipe_tests::cluster::{ControlPlane, stdout};
use pipe_tests::{Background, binary};
use serde_json::{Value, json};

use super::assert_fails;

/// A proxy that tunnels. Returns its address, and the number of connections that it has carried.
fn proxy() -> Result<(String, Arc<AtomicU32>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (address, carried) = (listener.local_addr()?, Arc::new(AtomicU32::new(0)));
    let count = carried.clone();
    let tunnel = |mut client: TcpStream| -> io::Result<u64> {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let mut server = TcpStream::connect(head[0].split(' ').nth(1).unwrap_or_default())?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut client, &mut server)
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            count.fetch_add(1, SeqCst);
            thread::spawn(move || tunnel(client));
        }
    });
    Ok((address.to_string(), carried))
}

#[test]
fn kubeconfigs_proxies_and_users_are_taken_as_kubectl_takes_them() -> Result<()> {
    let plane = ControlPlane::start()?;
    plane.network().enter(|| {
        let (address, carried) = proxy()?;
        let url = format!("http://{address}");
        let mut config: Value = serde_json::from_slice(&fs::read(plane.kubeconfig())?)?;
        let write = |name, config: &Value| fs::write(plane.dir().join(name), config.to_string());
        write("users", &json!({"users": config["users"]}))?;
        write("rest", &json!({"clusters": config["clusters"], "contexts": config["contexts"], "current-context": "test"}))?;
        config["clusters"][0]["cluster"]["proxy-url"] = json!(url);
        write("proxied", &config)?;
        fs::write(plane.dir().join("empty"), "")?;

        let through = ("HTTPS_PROXY", url.as_str());
        for (variables, flags, gets_in, is_proxied) in [
            (&[("KUBECONFIG", "missing::empty:users:rest")][..], "", true, false),
            (&[("KUBECONFIG", "proxied:admin.kubeconfig")], "", true, true),
            (&[("KUBECONFIG", "admin.kubeconfig:proxied")], "", true, false),
            (&[("KUBECONFIG", "proxied"), ("NO_PROXY", "*")], "", true, true),
            (&[through], "--request-timeout=0", true, true),
            (&[("https_proxy", &address)], "--request-timeout=30", true, true),
            (&[through, ("NO_PROXY", ",example.com,")], "", true, true),
            (&[through, ("no_proxy", "localhost, 10.96.0.0/12,")], "", true, false),
            (&[("HTTP_PROXY", &url)], "", true, false),
            (&[], "--kubeconfig=missing", false, false),
            (&[], "--as=nobody", false, false),
            (&[], "--as=nobody --as-uid=7 --as-group=a --as-group=system:masters", true, false),
        ] {
            // Each looks for a pod that does not exist.
            for (program, verb) in [("kubectl".into(), "get"), (binary("kubectl-pipe"), "profile")] {
                let mut command = plane.command(&program);
                command.env_remove("NO_PROXY").env_remove("no_proxy");
                command.current_dir(plane.dir()).envs(variables.iter().copied());
                command.args([verb, "pod/none"]).args(flags.split_whitespace());
                let before = carried.load(SeqCst);
                let run = Background::spawn(&mut command).wait();
                let outcome = (run.stderr.contains(r#""none" not found"#), carried.load(SeqCst) > before);
                assert_eq!(outcome, (gets_in, is_proxied), "{program:?} {variables:?} {flags}: {run:?}");
            }
        }

        plane.create_namespace("shop")?;
        plane.kubectl(&["-n=shop", "run", "cart", "--image=x", r#"--overrides={"spec": {"nodeName": "far"}}"#])?;
        for (flags, message) in [
            ("-l run=cart", "has no pod on any node"),
            ("-l run=cart -A", "node far has no Pipe agent"),
            ("-l run=cart -A -n default", "node far has no Pipe agent"),
            ("cart -A", "cannot be found by name"),
        ] {
            let mut plugin = plane.command(binary("kubectl-pipe"));
            assert_fails(plugin.arg("profile").args(flags.split(' ')), 1, message);
        }
        Ok(())
    })
}

#[test]
fn kubectl_completes_the_plugin() -> Result<()> {
    let dir = tempfile::tempdir()?;
    for name in ["kubectl-pipe", "kubectl_complete-pipe"] {
        std::os::unix::fs::symlink(binary("kubectl-pipe"), dir.path().join(name))?;
    }
    let path = format!("{}:{}", dir.path().display(), env::var("PATH")?);
    for (typed, completed) in [
        ("reb", "rebalance"),
        ("advise --head", "--headroom"),
        ("advise -o y", "yaml"),
        ("", "top"),
    ] {
        let mut kubectl = Command::new("kubectl");
        kubectl.env("PATH", &path).env("KUBECONFIG", "/dev/null");
        let printed = stdout(kubectl.args(["__complete", "pipe"]).args(typed.split(' ')))?;
        assert_eq!(
            printed.split(['\t', '\n']).next(),
            Some(completed),
            "{printed}"
        );
        assert!(printed.ends_with(":4\n"), "{printed}");
    }
    Ok(())
}
