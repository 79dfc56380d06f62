//! The routes of `serve`, also with clients that misbehave.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use pipe_tests::{Cgroup, Footprint, Load, Scrape, Server};

fn get(server: &Server, header: &str, value: &str) -> ureq::http::Response<ureq::Body> {
    let request = ureq::get(format!("http://{}/metrics", server.address)).header(header, value);
    request.config().proxy(None).build().call().unwrap()
}

#[test]
fn routes_and_formats() {
    let server = Server::start(&[]);
    for (route, status) in [("/healthz", 200), ("/readyz", 200), ("/other", 404)] {
        assert_eq!(server.get(route).0, status, "{route}");
    }
    let scrape = server.scrape();
    assert_eq!(scrape.value("pipe_agent_info", &[]), Some(1.0));
    scrape.assert_totals_kept();
    assert!(scrape.select("pipe_lost_events_total", &[]).len() > 1);

    let protobuf = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited";
    for (accept, expected) in [
        ("*/*".to_owned(), "text/plain"),
        (format!("{protobuf},text/plain;q=0.5"), "application/vnd"),
        (format!("text/plain;q=0.5,{protobuf};q=0.2"), "text/plain"),
    ] {
        let response = get(&server, "accept", &accept);
        let sent = response.headers()["content-type"].to_str().unwrap();
        assert!(sent.starts_with(expected), "{sent} for {accept}");
    }

    let compressed = get(&server, "accept-encoding", "gzip").into_body();
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(compressed.into_reader()));
    let scrape = Scrape::parse(text.unwrap());
    assert_eq!(scrape.value("pipe_agent_info", &[]), Some(1.0));
}

#[test]
fn idle_slow_and_oversized_requests_cost_little_and_lock_nobody_out() {
    // Enough series that a scrape does not fit in a socket's buffers.
    let scratch = Cgroup::scratch();
    let loads: Vec<_> = (0..40)
        .map(|serial| scratch.child(format!("{serial:0>200}")))
        .map(|cgroup| Load::sleeper(Duration::from_secs(3600)).started_in(&cgroup))
        .collect();
    let server = Server::start(&[]);
    Load::run_all_for(&loads, Duration::from_millis(100));
    server.scrape_when("a large scrape", |scrape| scrape.text.len() > 600_000);
    let before = Footprint::of(server.process.pid()).resident;

    let connect = |request: &[u8]| {
        let mut socket = TcpStream::connect(server.address).unwrap();
        // The agent may hang up at any point.
        let _ = socket.write_all(request);
        socket
    };
    let oversized = format!("GET /metrics HTTP/1.1\r\nx: {}", "a".repeat(1 << 20));
    let endless_body = "POST /metrics HTTP/1.1\r\ncontent-length: 9999999999\r\n\r\n";
    let mut clients = Vec::new();
    for (count, request) in [
        (300, ""),
        (300, &oversized[..15_000]),
        (100, "GET /metrics HTTP/1.1\r\n\r\n"),
        (20, &oversized),
        (20, endless_body),
    ] {
        clients.extend((0..count).map(|_| connect(request.as_bytes())));
        assert_eq!(server.get("/healthz").0, 200);
        assert_eq!(server.scrape().value("pipe_agent_info", &[]), Some(1.0));
        let growth = Footprint::of(server.process.pid()).resident - before;
        println!(
            "measured: {growth:.1} MiB more with {} clients",
            clients.len()
        );
        assert!(growth < 16.0);
    }

    let mut answer = [0; 12];
    let mut refused = connect(&oversized.as_bytes()[..16 << 10]);
    refused.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 431");
}
