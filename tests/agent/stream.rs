//! The look-back and the live stream of `serve`.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use pipe_tests::{Background, Cgroup, Load, Report, Server, Signal, agent, free_port};

use crate::recordings::report;

#[test]
fn the_look_back_holds_a_spike_that_is_over_and_says_how_much_it_got() {
    let port = free_port();
    let server = Server::start(&["--stream-port", &port.to_string()]);
    let web = Cgroup::scratch().child("web").with_limit(0.1);
    Load::spin(1)
        .parked_in(&web)
        .run_for(Duration::from_secs(2));
    server.fresh_scrape();

    let url = format!("http://127.0.0.1:{port}/api/v1/stream?since=10m");
    let mut answer = ureq::get(url).config().proxy(None).build().call().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, answer.body_mut().read_to_vec().unwrap()).unwrap();

    let run = report(&file, &["-o=json"]);
    assert_eq!(Report::parse(&run.stdout).row(&web)["verdict"], "throttled");
    assert!(answer.headers().contains_key("pipe-look-back-seconds"));
    assert!(run.stderr.contains("s of the 10m asked for"), "{run:?}");
    assert!(!run.stderr.contains("cut short"), "{run:?}");
}

#[test]
fn the_stream_is_only_on_its_own_port_of_127_0_0_1() {
    let port = free_port();
    let server = Server::start(&["--stream-port", &port.to_string()]);
    assert_eq!(server.get("/api/v1/stream").0, 404);
    // A listener on every address would answer on this loopback address too.
    let elsewhere = TcpStream::connect((Ipv4Addr::new(127, 0, 0, 2), port));
    assert_eq!(elsewhere.unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn profile_reads_the_look_back_through_a_socket_that_only_root_can_open() {
    let dir = tempfile::tempdir().unwrap();
    let (socket, port) = (dir.path().join("run/stream.sock"), free_port());
    let by_socket = format!("--stream-socket={}", socket.display());
    let by_port = format!("--stream-port={port}");
    let run = |args: &[&str]| Background::spawn(&mut agent(args)).wait();
    let absent = run(&["profile", "--since=1m", &by_socket]);
    assert!(
        absent.stderr.contains("only a running `serve` keeps one"),
        "{absent:?}"
    );

    // The next agent takes the place of one that was killed, but not of one that runs.
    Server::start(&[&by_socket]).stop(Signal::KILL);
    let server = Server::start(&[&by_socket, &by_port]);
    let second = run(&["serve", "--listen=127.0.0.1:0", &by_socket]);
    assert!(
        second.stderr.contains("choose another --stream-socket"),
        "{second:?}"
    );
    assert_eq!(
        socket.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    let from = humantime::format_rfc3339(SystemTime::now() - Duration::from_secs(1));
    let web = Cgroup::scratch().child("web").with_limit(0.1);
    let load = Load::spin(1).parked_in(&web);
    load.run_for(Duration::from_secs(1));
    web.settle();
    let from = format!("--from={from}");
    let ways = [
        ["--since=1h", &by_socket],
        [&from, &by_socket],
        ["--since=1m", &by_port],
    ];
    let spawn = |way| Background::spawn(agent(&["profile", "-o=json"]).args(way));
    for run in ways.map(spawn).map(Background::wait) {
        let report = Report::parse(&run.stdout);
        let (waited, kernel) = (
            report.row(&web).number("wait.seconds"),
            load.schedstat().wait,
        );
        pipe_tests::assert_within(0.01, "wait", waited, kernel.as_secs_f64());
        assert_eq!(report.row(&web)["verdict"], "throttled");
    }
    assert!(server.stop(Signal::TERM).status.success() && !socket.exists());
}

#[test]
fn the_unit_serves_the_socket_that_profile_reads() {
    let unit = include_str!("../../deploy/pipe-agent.service");
    let value = |key| {
        unit.lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap()
    };
    let socket = value("Environment=PIPE_STREAM_SOCKET=");
    assert!(socket.starts_with(&format!("/run/{}/", value("RuntimeDirectory="))));
    let help = Background::spawn(&mut agent(&["profile", "--help"])).wait();
    assert!(help.stdout.contains(&format!("{socket}]")), "{help:?}");
}
