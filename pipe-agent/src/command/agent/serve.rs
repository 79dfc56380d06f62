//! `pipe-agent serve`

use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use anyhow::anyhow;

use super::attach::Attach;
use crate::command::stop::Stop;
use crate::http::{self, Exporter};
use crate::source::live::Live;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe-agent serve
  pipe-agent serve --listen 0.0.0.0:19473 --node-name worker-3")]
pub struct Args {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, env = "PIPE_LISTEN", value_name = "ADDRESS:PORT")]
    #[arg(default_value = "127.0.0.1:19473", value_parser = parse_address)]
    listen: SocketAddr,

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
    let exporter = Exporter::new();
    tokio::spawn(http::serve(listener, exporter.routes()));

    let mut live = Live::attach(&args.attach.settings()).await?;
    exporter.attached(live.node());
    let hooks = live.node().hooks.name();
    tracing::info!("serving http://{address}/metrics, with {hooks} hooks");
    loop {
        exporter.add(&live.next().await?);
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
