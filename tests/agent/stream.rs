//! The look-back and the live stream of `serve`.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use pipe_tests::{Cgroup, Load, Report, Server, free_port};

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
