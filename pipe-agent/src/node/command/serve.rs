//! `pipe-agent serve`

use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use pipe_view::cli::stop::Stop;

use super::attach::Attach;
use crate::node::detail::Wanted;
use crate::node::http::stream::{self, Stream};
use crate::node::http::{self, Exporter, Listener, socket};
use crate::node::live::Live;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe-agent serve
  pipe-agent serve --listen 0.0.0.0:19473 --node-name worker-3
  pipe-agent serve --stream-port 19474 --history 30m
  pipe-agent serve --stream-socket /run/pipe-agent/stream.sock")]
pub struct Args {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, env = "PIPE_LISTEN", value_name = "ADDRESS:PORT")]
    #[arg(default_value = "127.0.0.1:19473", value_parser = parse_address)]
    listen: SocketAddr,

    /// Serve /api/v1/stream, the look-back and live samples, on this port of 127.0.0.1
    #[arg(long, env = "PIPE_STREAM_PORT", value_name = "PORT")]
    stream_port: Option<u16>,

    /// Serve the same on a Unix socket that only root can open, for `profile --since`
    #[arg(long, env = "PIPE_STREAM_SOCKET", value_name = "PATH")]
    stream_socket: Option<PathBuf>,

    /// How far back the stream can look; older quiet seconds are merged to fit it in 16 MiB
    #[arg(long, env = "PIPE_HISTORY", value_name = "DURATION")]
    #[arg(default_value = "1h", value_parser = humantime::parse_duration)]
    history: Duration,

    /// Also measure wake-up delays, as pipe_wakeup_delay_seconds; that costs each wake-up more
    #[arg(long, env = "PIPE_WAKEUPS", value_parser = clap::builder::FalseyValueParser::new())]
    wakeups: bool,

    /// Let the stream's readers ask for stacks, which name the code of every container
    #[arg(long, env = "PIPE_ALLOW_STACKS", value_parser = clap::builder::FalseyValueParser::new())]
    allow_stacks: bool,

    #[command(flatten)]
    attach: Attach,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut stop = Stop::listen()?;
    tokio::select! {
        () = stop.requested() => Ok(()),
        failure = serve(args) => failure,
    }
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let listener = http::listen(args.listen).map_err(|error| {
        let address = args.listen;
        anyhow!("cannot listen on {address}: {error}; choose another address with --listen")
    })?;
    let address = listener.local_addr()?;
    let (mut streams, mut places) = (Vec::new(), Vec::new());
    if let Some(port) = args.stream_port {
        let listener = stream::listen(port).map_err(|error| {
            anyhow!("cannot listen on 127.0.0.1:{port}: {error}; choose another --stream-port")
        })?;
        places.push(format!("http://{}/api/v1/stream", listener.local_addr()?));
        streams.push(Listener::Port(listener));
    }
    let mut _socket_file = None;
    if let Some(path) = &args.stream_socket {
        let (listener, file) = socket::listen(path).map_err(|error| {
            let path = path.display();
            anyhow!("cannot listen on {path}: {error}; choose another --stream-socket")
        })?;
        places.push(format!("/api/v1/stream on {}", path.display()));
        streams.push(Listener::Socket(listener));
        _socket_file = Some(file);
    }
    let exporter = Exporter::serve(listener);

    let always = match args.wakeups {
        true => Wanted::Wakeups,
        false => Wanted::Nothing,
    };
    let mut live = Live::attach(&args.attach.settings_with(always)).await?;
    exporter.attached(live.node(), live.hierarchy().clone(), args.wakeups);
    let hooks = live.node().hooks.name();
    tracing::info!("serving http://{address}/metrics, with {hooks} hooks");
    if streams.is_empty() {
        loop {
            exporter.add(&live.next().await?);
            exporter.set_hooks(live.node().hooks);
        }
    }

    tracing::info!("serving {}", places.join(" and "));
    let mut stream = Stream::serve(streams, live.node(), args.history, args.allow_stacks);
    loop {
        live.set_profiling(stream.has_readers());
        live.want(stream.wanted().max(always));
        stream.set_measuring(live.wanted());
        stream.set_warnings(live.warnings().collect());
        tokio::select! {
            biased;
            () = stream.reader_connected() => {}
            sample = live.next() => {
                let sample = sample?;
                exporter.add(&sample);
                exporter.set_hooks(live.node().hooks);
                stream.set_hooks(live.node().hooks);
                stream.publish(&sample);
            }
        }
    }
}

/// Like other exporters, it takes `:PORT` for every address.
fn parse_address(text: &str) -> io::Result<SocketAddr> {
    if let Some(port) = text.strip_prefix(':').and_then(|port| port.parse().ok()) {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    }
    let first = text.to_socket_addrs()?.next();
    first.ok_or_else(|| io::Error::other("the name has no address"))
}
