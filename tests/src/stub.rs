//! A small HTTP server on loopback that answers as a test tells it to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

pub struct StubRequest {
    pub method: String,
    /// The path with its query, as it was sent.
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl StubRequest {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(own, _)| own == name);
        found.map(|(_, value)| value.as_str())
    }
}

/// It stops when dropped.
pub struct Stub {
    address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
}

impl Stub {
    /// `answer` gives a status and a JSON body.
    pub fn start(answer: impl Fn(&StubRequest) -> (u16, String) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("cannot listen");
        let stub = Self {
            address: listener.local_addr().expect("no address"),
            is_stopped: Arc::default(),
        };
        let (answer, is_stopped) = (Arc::new(answer), stub.is_stopped.clone());
        thread::spawn(move || {
            let connections = listener.incoming().flatten();
            for stream in connections.take_while(|_| !is_stopped.load(Ordering::SeqCst)) {
                let answer = answer.clone();
                thread::spawn(move || serve(stream, &*answer));
            }
        });
        stub
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The text of a kubeconfig that takes this server for an API server.
    pub fn kubeconfig(&self) -> String {
        serde_json::json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "stub",
            "clusters": [{"name": "stub", "cluster": {"server": self.url()}}],
            "users": [{"name": "stub", "user": {}}],
            "contexts": [{"name": "stub", "context": {"cluster": "stub", "user": "stub"}}],
        })
        .to_string()
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        // It wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(mut stream: TcpStream, answer: &dyn Fn(&StubRequest) -> (u16, String)) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let mut head = (reader.by_ref().lines().map_while(Result::ok)).take_while(|l| !l.is_empty());
    let first = head.next().unwrap_or_default();
    let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else {
        return Ok(());
    };
    let header = |line: String| {
        let (name, value) = line.split_once(':')?;
        Some((name.to_lowercase(), value.trim().to_owned()))
    };
    let mut request = StubRequest {
        method: method.to_owned(),
        target: target.to_owned(),
        headers: head.filter_map(header).collect(),
        body: String::new(),
    };
    let length = request
        .header("content-length")
        .and_then(|n| n.parse().ok());
    (reader.take(length.unwrap_or(0))).read_to_string(&mut request.body)?;

    let (status, body) = answer(&request);
    let head = format!(
        "HTTP/1.1 {status} \r\nContent-Type: application/json\r\nConnection: close\r\n\
         Content-Length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all((head + &body).as_bytes())
}
