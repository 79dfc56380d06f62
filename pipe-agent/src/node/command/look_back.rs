//! Reads the look-back of a `serve` on this host, for `profile --since`.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Request;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use pipe_core::recording::{Decoder, Message};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use crate::node::http::{Connection, socket};

/// An agent sends something every second.
const SILENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(next_help_heading = "Looking back")]
pub struct Serving {
    /// The socket of the `serve` whose look-back is read
    #[arg(long, env = "PIPE_STREAM_SOCKET", value_name = "PATH")]
    #[arg(default_value = socket::USUAL_PATH)]
    stream_socket: PathBuf,

    /// Read it from this port of 127.0.0.1 instead
    #[arg(long, env = "PIPE_STREAM_PORT", value_name = "PORT")]
    stream_port: Option<u16>,
}

impl Serving {
    /// Passes on every message of the last `since`, and then a note for each kind of damage.
    pub async fn read(&self, since: Duration, mut take: impl FnMut(Message)) -> anyhow::Result<()> {
        let silent = || format!("the agent sent nothing for {} s", SILENCE.as_secs());
        let asked = timeout(SILENCE, self.ask(since)).await;
        let mut body = asked.ok().with_context(silent)??;
        let mut decoder = Decoder::default();
        while let Some(frame) = (timeout(SILENCE, body.frame()).await.ok()).with_context(silent)? {
            decoder.push(&frame?.into_data().unwrap_or_default());
            while let Some(message) = decoder.next_message()? {
                take(message);
            }
        }
        for warning in decoder.finish()?.warnings() {
            take(Message::Note(format!("the look-back {warning}")));
        }
        Ok(())
    }

    async fn ask(&self, since: Duration) -> anyhow::Result<Incoming> {
        let socket = TokioIo::new(self.connect().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
        tokio::spawn(connection);
        let request = Request::get(format!("/api/v1/stream?since={}ms", since.as_millis()))
            .header("host", "localhost")
            .body(Empty::<Bytes>::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        ensure!(head.status.is_success(), {
            let text = Limited::new(body, 1024).collect().await;
            let text = text.map(|body| body.to_bytes()).unwrap_or_default();
            anyhow!("{}: {}", head.status, String::from_utf8_lossy(&text).trim())
        });
        Ok(body)
    }

    async fn connect(&self) -> anyhow::Result<Box<dyn Connection>> {
        if let Some(port) = self.stream_port {
            let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await;
            return Ok(Box::new(socket.map_err(|error| {
                anyhow!("127.0.0.1:{port}: {error}; start `pipe-agent serve --stream-port {port}`")
            })?));
        }
        let path = self.stream_socket.display();
        match UnixStream::connect(&self.stream_socket).await {
            Ok(socket) => Ok(Box::new(socket)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(anyhow!("{path}: {error}; only root can open it"))
            }
            Err(error) => Err(anyhow!(
                "{path}: {error}; only a running `serve` keeps one. Start the systemd unit or \
                 `pipe-agent serve --stream-socket {path}`, or name another with --stream-socket \
                 or --stream-port"
            )),
        }
    }
}
