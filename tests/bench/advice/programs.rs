//! The real servers, each on a Unix socket and on CPU 1.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use pipe_tests::{Background, Cgroup, Delays, wait_until};
use tempfile::TempDir;

use super::client::Traffic;

pub const SERVER_CPU: usize = 1;

/// In each server's own folder.
const SOCKET: &str = "socket";

/// A page and a sort each take a millisecond or so.
const PAGE: Traffic = Traffic {
    request: "GET /page.html HTTP/1.1\r\nHost: shop\r\nAccept-Encoding: gzip\r\n\r\n",
    answer: "HTTP/1.1 200 OK\r\n",
};
const SORT: Traffic = Traffic {
    request: "SORT prices STORE sorted\r\n",
    answer: ":2000\r\n",
};

const NGINX: &str = "
    user root root; daemon off; master_process off; pid nginx.pid; error_log stderr;
    events {}
    http {
        access_log off; gzip on; gzip_comp_level 6; keepalive_requests 1000000;
        client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
        uwsgi_temp_path tmp; scgi_temp_path tmp;
        server { listen unix:socket; root .; }
    }";

const NODE: &str = "
    const cart = Array.from({ length: 500 }, (_, id) => ({ id, name: `item ${id}`, price: id / 7 }));
    require('http').createServer((_, response) => {
        const copy = JSON.parse(JSON.stringify(cart));
        response.end(`${copy.reduce((sum, item) => sum + item.price, 0)}\\n`);
    }).listen('socket');";

pub struct Server {
    _process: Background,
    socket: PathBuf,
    traffic: Traffic,
    _folder: TempDir,
}

impl Server {
    /// Keeps a list of 2,000 numbers.
    pub fn redis(cgroup: &Cgroup) -> Result<Self> {
        let command = [
            "redis-server",
            "--port",
            "0",
            "--save",
            "",
            "--unixsocket",
            SOCKET,
        ];
        let server = Self::start(&command, tempfile::tempdir()?, cgroup, SORT);
        let mut stream = UnixStream::connect(&server.socket)?;
        write!(stream, "RPUSH prices {}\r\n", numbers(2000))?;
        let mut answer = String::new();
        BufReader::new(stream).read_line(&mut answer)?;
        ensure!(answer == SORT.answer, "Redis answered {answer:?}");
        Ok(server)
    }

    /// Compresses a page of 14 KB for each request.
    pub fn nginx(cgroup: &Cgroup) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("nginx.conf"), NGINX)?;
        fs::write(folder.path().join("page.html"), numbers(2000))?;
        let command = ["nginx", "-e", "stderr", "-p", ".", "-c", "nginx.conf"];
        Ok(Self::start(&command, folder, cgroup, PAGE))
    }

    /// Writes and parses 25 KB of JSON for each request.
    pub fn node(cgroup: &Cgroup) -> Result<Self> {
        Ok(Self::start(
            &["node", "-e", NODE],
            tempfile::tempdir()?,
            cgroup,
            PAGE,
        ))
    }

    fn start(command: &[&str], folder: TempDir, cgroup: &Cgroup, traffic: Traffic) -> Self {
        let mut pinned = Command::new("taskset");
        pinned.args(["-c", &SERVER_CPU.to_string()]).args(command);
        let mut process = Background::spawn(pinned.current_dir(&folder));
        cgroup.adopt(process.pid());
        let socket = folder.path().join(SOCKET);
        wait_until("the server to listen", || {
            process.assert_running();
            UnixStream::connect(&socket).is_ok()
        });
        Self {
            _process: process,
            socket,
            traffic,
            _folder: folder,
        }
    }

    /// Sends its traffic, and returns the clients' latencies.
    pub fn load_for(&self, duration: Duration) -> Result<Delays> {
        self.traffic.send(&self.socket, duration)
    }
}

fn numbers(count: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let numbers: Vec<_> = (0..count)
        .map(|_| random.u32(..1_000_000).to_string())
        .collect();
    numbers.join(" ")
}
