//! A pass of `kubectl pipe control` over a very large cluster in which every request is wrong, and
//! how fast its webhook answers meanwhile. Two small servers stand in for the API server and
//! Prometheus, so their own time is left out.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pipe_tests::cluster::{PATIENCE, retry};
use pipe_tests::{Background, Stub, StubRequest, free_port, http_get};
use procfs::process::Process;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use crate::large_cluster::{
    NAMESPACES, PODS_PER_NODE, api_server, first_pod, namespace_of, plugin, workloads,
};
use crate::targets::Targets;

const CONTAINERS: [&str; 2] = ["app", "proxy"];
const BETWEEN_REVIEWS: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// The number of nodes, each with ten pods
    #[arg(long, default_value_t = 8000)]
    nodes: usize,
}

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    let written = Arc::new(Mutex::new(Written::default()));
    let kept = written.clone();
    let (api, _) = api_server(arguments.nodes, move |request| answer(request, &kept));
    let (prometheus, dir) = (prometheus(arguments.nodes), tempfile::tempdir()?);
    std::fs::write(dir.path().join("kubeconfig"), api.kubeconfig())?;
    let ([status, webhook], (times, mut clock)) = (
        [(); 2].map(|()| format!("127.0.0.1:{}", free_port())),
        std::io::pipe()?,
    );
    let mut command = plugin();
    command
        .current_dir(&dir)
        .args([
            "control",
            "--kubeconfig=kubeconfig",
            "--clock-from-stdin",
            "--webhook=pipe",
        ])
        .args([
            "--prometheus",
            &prometheus.url(),
            "--listen",
            &status,
            "--webhook-listen",
            &webhook,
        ]);
    let controller = Background::spawn_reading(&mut command, times);
    retry(PATIENCE, || {
        ensure!(
            http_get(&format!("http://{status}/readyz"))?.0 == 200,
            "{}",
            controller.stderr()
        );
        Ok(())
    })?;

    let mut reviewer = Reviewer::connect(&webhook, &written.lock().unwrap().configuration)?;
    let (started, mut latencies) = (Instant::now(), Vec::new());
    writeln!(
        clock,
        "{}",
        humantime::format_rfc3339(std::time::SystemTime::now())
    )?;
    while !controller.stdout().ends_with("pass: ended\n") {
        for _ in 0..10 {
            latencies.push(reviewer.review()?);
            sleep(BETWEEN_REVIEWS);
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    let resizes = written.lock().unwrap().resizes;
    ensure!(
        resizes > 0 && !controller.stderr().contains("failed"),
        "{}",
        controller.stderr()
    );
    let peak = Process::new(controller.pid().cast_signed())?
        .status()?
        .vmhwm
        .context("it has ended")?;
    latencies.sort();
    let [median, p99] = [50, 99].map(|percent| latencies[latencies.len() * percent / 100]);
    println!(
        "control: a pass over {} nodes and {} pods, with {resizes} resizes, took {seconds:.1} s and {} MiB\n  \
         {} reviews meanwhile: median {median:.1?}, p99 {p99:.1?}",
        arguments.nodes,
        arguments.nodes * PODS_PER_NODE,
        peak >> 10,
        latencies.len()
    );
    targets.at_most("the time of a pass", seconds, 30.0, " s");
    targets.at_most(
        "the controller's memory",
        peak as f64 / 1024.0,
        512.0,
        " MiB",
    );
    targets.at_most("the webhook's p99", p99.as_secs_f64() * 1e3, 10.0, " ms");
    Ok(())
}

#[derive(Default)]
struct Written {
    configuration: Value,
    lease: Option<String>,
    resizes: usize,
}

/// What `control` asks for beyond `rebalance`.
fn answer(request: &StubRequest, written: &Mutex<Written>) -> Option<(u16, String)> {
    let (is_read, asks) = (request.method == "GET", |part| {
        request.target.contains(part)
    });
    let list = |items: Vec<Value>| {
        json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string()
    };
    if asks("watch=true") {
        sleep(Duration::from_hours(1));
    }
    let mut written = written.lock().unwrap();
    let body = if asks("/leases") {
        written.lease = if is_read {
            written.lease.take()
        } else {
            Some(request.body.clone())
        };
        written.lease.clone()?
    } else if asks("/mutatingwebhookconfigurations") {
        if !is_read {
            written.configuration = serde_json::from_str(&request.body).unwrap();
        } else if written.configuration.is_null() {
            written.configuration = json!({"metadata": {"name": "pipe"}, "webhooks": [{"clientConfig": {"url": "https://127.0.0.1"}}]});
        }
        written.configuration.to_string()
    } else if !is_read {
        written.resizes += usize::from(asks("/resize"));
        "{}".to_owned()
    } else if request.target == "/api/v1" {
        json!({"groupVersion": "v1", "resources": [{"name": "pods/resize"}]}).to_string()
    } else if asks("/namespaces?") {
        list(
            (0..NAMESPACES)
                .map(|at| json!({"metadata": {"name": namespace_of(at)}}))
                .collect(),
        )
    } else if asks("/configmaps?") {
        let record = json!({"millicores": {"app": 400, "proxy": 400}}).to_string();
        let metadata =
            json!({"namespace": namespace_of(0), "name": "pipe-requests", "resourceVersion": "1"});
        list(vec![
            json!({"metadata": metadata, "data": {"deployment.app0": record}}),
        ])
    } else if ["/nodes?", "/pods?", "/deployments?", "/resourcequotas?"]
        .into_iter()
        .any(asks)
    {
        return None;
    } else {
        list(Vec::new())
    };
    Some((200, body))
}

/// Every container requests half a core. Half of the workloads use far less, and half more.
fn prometheus(nodes: usize) -> Stub {
    let answer = |series: Vec<(Value, f64)>| {
        let series = series
            .into_iter()
            .map(|(labels, value)| json!({"metric": labels, "value": [0, value.to_string()]}));
        json!({"status": "success", "data": {"result": Vec::from_iter(series)}}).to_string()
    };
    let by_workload = |value: &dyn Fn(usize) -> f64| {
        let each = (0..workloads(nodes)).flat_map(|at| CONTAINERS.map(|container| {
            let labels = json!({"namespace": namespace_of(at), "workload_type": "deployment", "workload": format!("app{at}"), "container": container});
            (labels, value(at))
        }));
        answer(each.collect())
    };
    let waiting = (0..nodes * PODS_PER_NODE).flat_map(|at| {
        CONTAINERS.map(|container| {
            let namespace = namespace_of(at % workloads(nodes));
            (
                json!({"namespace": namespace, "pod": format!("pod-{at}"), "container": container}),
                0.012_345_678_9,
            )
        })
    });
    let answers = [
        ("topk", answer(Vec::new())),
        (
            "idle",
            answer(
                (0..nodes)
                    .map(|at| (json!({"node": format!("node-{at}")}), 1.0))
                    .collect(),
            ),
        ),
        ("pipe_wait_seconds", answer(waiting.collect())),
        ("count_over_time", by_workload(&|_| 7.0 * 24.0 * 3600.0)),
        ("throttled", by_workload(&|_| 0.0)),
        (
            "",
            by_workload(&|at| {
                if (at / NAMESPACES).is_multiple_of(2) {
                    0.1
                } else {
                    0.6
                }
            }),
        ),
    ];
    Stub::start(move |request| {
        let found = answers
            .iter()
            .find(|(word, _)| request.target.contains(word));
        (200, found.expect("the last matches all").1.clone())
    })
}

/// Asks as the API server does, over one connection that stays open.
struct Reviewer {
    stream: BufReader<StreamOwned<ClientConnection, TcpStream>>,
    request: String,
}

impl Reviewer {
    fn connect(address: &str, configuration: &Value) -> Result<Self> {
        let bundle = configuration["webhooks"][0]["clientConfig"]["caBundle"].as_str();
        let bundle = BASE64_STANDARD.decode(bundle.context("no certificate")?)?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(&bundle)?)?;
        #[expect(deprecated, reason = "the plugin uses ring too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;

        let mut pod: Value = serde_json::from_str(&first_pod())?;
        (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
        let body = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "1", "operation": "CREATE", "namespace": namespace_of(0), "userInfo": {}, "object": pod,
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
        }}).to_string();
        Ok(Self {
            stream: BufReader::new(StreamOwned::new(
                ClientConnection::new(config, "127.0.0.1".try_into()?)?,
                socket,
            )),
            request: format!(
                "POST / HTTP/1.1\r\nHost: pipe\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            ),
        })
    }

    fn review(&mut self) -> Result<Duration> {
        let started = Instant::now();
        self.stream.get_mut().write_all(self.request.as_bytes())?;
        let head = self
            .stream
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|it| !it.is_empty());
        let length = head
            .filter_map(|it| it.strip_prefix("content-length: ")?.parse().ok())
            .last();
        let mut body = vec![0; length.context("no answer")?];
        self.stream.read_exact(&mut body)?;
        let body = String::from_utf8(body)?;
        ensure!(
            body.contains("JSONPatch"),
            "the pod was not changed: {body}"
        );
        Ok(started.elapsed())
    }
}
