//! Servers that are busy, broken or endless, which no real one can be told to be.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use pipe_tests::cluster::Network;
use pipe_tests::{Background, Stub};
use serde_json::json;

use super::{assert_fails, kubectl_pipe};

const EMPTY: &str = r#"200 OK||{"status": "success", "data": {"result": []}}"#;
const NO_POD: &str = r#"404 ||{"message": "no such pod", "reason": "NotFound", "code": 404}"#;

/// Gives the answers in turn, and the last one from then on. Each is `STATUS|HEADER|BODY`, or a
/// word for a way to fail. Returns its URL, and the times at which it was asked.
fn server(answers: &'static [&str]) -> Result<(String, Arc<Mutex<Vec<Instant>>>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    let times = Arc::new(Mutex::new(Vec::new()));
    let asked = times.clone();
    thread::spawn(move || {
        for (turn, stream) in listener.incoming().flatten().enumerate() {
            times.lock().unwrap().push(Instant::now());
            thread::spawn(move || answer(stream, answers[turn.min(answers.len() - 1)]));
        }
    });
    Ok((url, asked))
}

fn answer(mut stream: TcpStream, answer: &str) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).for_each(drop);
    match answer.split('|').collect::<Vec<_>>()[..] {
        [status, header, body] => {
            let header = if header.is_empty() {
                "Server: x"
            } else {
                header
            };
            write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\n{header}\r\n\r\n{body}"
            )
        }
        ["endless"] => {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            loop {
                stream.write_all(&[b' '; 1 << 16])?;
            }
        }
        ["silent"] => io::copy(&mut stream, &mut io::sink()).map(drop),
        _ => Ok(()),
    }
}

/// The answers, what the plugin must say, and how often it must have asked if that is certain.
type Case = (&'static [&'static str], &'static str, Option<usize>);

fn try_all(cases: &[Case], arguments: impl Fn(&str) -> Result<Vec<String>> + Sync) -> Result<()> {
    let network = Network::new()?;
    network.enter(|| {
        let mut runs = Vec::new();
        for (answers, ..) in cases {
            let (url, asked) = server(answers)?;
            let mut command = kubectl_pipe(&network, &[]);
            command.args(arguments(&url)?);
            command.args((answers[0] == "silent").then_some("--request-timeout=4s"));
            // Nothing listens there, and loopback is never proxied.
            command.env("HTTP_PROXY", "http://127.0.0.1:1");
            runs.push((Background::spawn(&mut command), asked));
        }
        for ((run, asked), (answers, message, times)) in runs.into_iter().zip(cases) {
            let (run, asked) = (run.wait(), asked.lock().unwrap());
            assert_eq!(run.status.code(), Some(1), "{run:?}");
            let words = message.split('…');
            assert!(
                words.into_iter().all(|it| run.stderr.contains(it)),
                "{answers:?}: {run:?}"
            );
            assert!(
                times.is_none_or(|times| times == asked.len()),
                "{answers:?}: {run:?}"
            );
            if answers[0].contains("Retry-After: 2|") {
                assert!(asked[1] - asked[0] >= Duration::from_secs(2));
            }
        }
        Ok(())
    })
}

#[test]
fn prometheus_is_asked_again_or_the_real_cause_is_named() -> Result<()> {
    const REACHED: &str = "error: Prometheus has no recent";
    let cases: [Case; 15] = [
        (&["429 |Retry-After: 2|slow down", EMPTY], REACHED, None),
        (&["502 ||<html>", "504 ||", "hang up", EMPTY], REACHED, None),
        (&[r#"200 ||{"data": {"res"#, EMPTY], REACHED, None),
        (&["200 |Content-Length: 99|{", EMPTY], REACHED, None),
        (
            &["503 ||no healthy\nupstream"],
            "error: Prometheus, or…503 Service Unavailable: no healthy upstream",
            Some(4),
        ),
        (
            &["429 |Retry-After: 3600|over quota"],
            "over quota",
            Some(1),
        ),
        (&["400 ||no org id"], "400 Bad Request: no org id", Some(1)),
        (
            &[r#"403 ||{"message": "Missing Authentication Token"}"#],
            "Missing Authentication",
            Some(1),
        ),
        (
            &[r#"503 ||{"errorType": "timeout", "error": "query timed out"}"#],
            "query timed out",
            Some(1),
        ),
        (
            &[r#"200 ||{"isPartial": true, "data": {"result": []}}"#],
            "incomplete",
            Some(1),
        ),
        (
            &[r#"206 ||{"data": {"result": []}}"#],
            "incomplete",
            Some(1),
        ),
        (
            &[r#"200 |M3-Results-Limited: series|{"data": {"result": []}}"#],
            "incomplete",
            Some(1),
        ),
        (
            &[
                r#"200 ||{"warnings": ["PromQL info: x"], "isPartial": false, "data": {"result": []}}"#,
            ],
            REACHED,
            None,
        ),
        (&["endless"], "over 128 MiB", Some(1)),
        (
            &["silent"],
            "waiting for Prometheus…did not answer within 4s",
            Some(1),
        ),
    ];
    try_all(&cases, |url| {
        Ok(vec!["fleet".into(), format!("--prometheus={url}")])
    })
}

#[test]
fn so_is_the_api_server() -> Result<()> {
    let cases: [Case; 6] = [
        (
            &["429 |Retry-After: 2|slow down", NO_POD],
            "no such pod",
            Some(2),
        ),
        (&["502 ||<html>", "hang up", NO_POD], "no such pod", Some(3)),
        (
            &["504 ||upstream timed out"],
            "504 Gateway Timeout: upstream timed out",
            Some(4),
        ),
        (&["403 ||by the firewall"], "by the firewall", Some(1)),
        (&["endless"], "over 128 MiB", Some(1)),
        (&["silent"], "did not answer within 4s", Some(1)),
    ];
    let dir = tempfile::tempdir()?;
    try_all(&cases, |url| {
        let file = dir.path().join(url.replace('/', ""));
        let config = json!({
            "current-context": "c", "clusters": [{"name": "c", "cluster": {"server": url}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        });
        std::fs::write(&file, config.to_string())?;
        Ok(vec![
            "profile".into(),
            "cart".into(),
            format!("--kubeconfig={}", file.display()),
        ])
    })
}

#[test]
fn impossible_figures_give_no_advice() -> Result<()> {
    let (network, dir) = (Network::new()?, tempfile::tempdir()?);
    network.enter(|| {
        let pod = json!({
            "metadata": {"namespace": "shop", "ownerReferences": [
                {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "1", "controller": true},
            ]},
            "spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "2"}}}]},
        });
        let api = Stub::start(move |request| {
            let pods = Vec::from_iter(request.target.contains("/pods").then_some(&pod));
            (200, json!({"items": pods}).to_string())
        });
        let kubeconfig = dir.path().join("kubeconfig");
        std::fs::write(&kubeconfig, api.kubeconfig())?;
        for (function, value, is_advised) in [
            ("nothing", "", true),
            ("count_over_time", "-5", false),
            ("quantile_over_time", "-1", false),
            ("quantile_over_time", "NaN", false),
            ("quantile_over_time", "+Inf", false),
            ("quantile_over_time", "1e300", false),
        ] {
            let prometheus = Stub::start(move |request| {
                let value = match &request.target {
                    query if query.contains(function) => value,
                    query if query.contains("count_over_time") => "1e300",
                    _ => "0.1",
                };
                let labels = json!({"namespace": "shop", "workload_type": "statefulset",
                                    "workload": "web", "container": "app"});
                let result = json!([{"metric": labels, "value": [0, value]}]);
                (200, json!({"data": {"result": result}}).to_string())
            });
            let mut advise = kubectl_pipe(&network, &["advise", "--prometheus", &prometheus.url()]);
            advise.env("KUBECONFIG", &kubeconfig);
            if value == "-5" {
                assert_fails(&mut advise, 1, "has no recent");
                continue;
            }
            let row = &super::json_of(&mut advise)?["containers"][0];
            assert_eq!(row["advised_request_cores"].is_number(), is_advised, "{row}");
            assert_eq!(row["notes"].to_string().contains("no advice"), !is_advised);
        }
        Ok(())
    })
}
