//! Accepts connections in bounded memory.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::sync::Notify;

use super::queue::{Place, Queue};
use crate::node::descriptors;
use crate::node::failures::Failure;

/// Connections that have not sent their request yet.
pub const MAX_WAITING: usize = 128;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// What bounds the connections whose request has come.
pub struct Answering {
    pub queue: Option<Queue>,
    pub timeout: Duration,
    /// Whether a client that has closed its side may still be reading. If not, it has left.
    pub half_close: bool,
}

pub enum Listener {
    Port(TcpListener),
    Socket(UnixListener),
}

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

impl Listener {
    async fn accept(&self) -> io::Result<Box<dyn Connection>> {
        Ok(match self {
            Self::Port(listener) => Box::new(listener.accept().await?.0),
            Self::Socket(listener) => Box::new(listener.accept().await?.0),
        })
    }
}

/// Left to itself the kernel would queue megabytes for each slow reader, at the agent's expense.
pub fn listen(address: SocketAddr, send_buffer_bytes: u32) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.set_send_buffer_size(send_buffer_bytes)?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// Each request carries its connection's `Arc<Notify>` as an extension. Notifying it closes the
/// socket, which a body that is no longer polled cannot do.
pub async fn serve(listener: Listener, routes: Router, answering: Answering) {
    let (waiting, answering) = (
        Queue::new(descriptors::for_clients(MAX_WAITING)),
        Arc::new(answering),
    );
    loop {
        match listener.accept().await {
            Ok(socket) => {
                let hang_up = Arc::new(Notify::new());
                let place = waiting.join(&hang_up);
                let (routes, answering) = (routes.clone(), answering.clone());
                tokio::spawn(converse(socket, routes, hang_up, place, answering));
                // Lets it read its request before a burst of newer ones pushes it out.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                Failure::Connection.report(format_args!("cannot accept a connection: {error}"));
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

async fn converse(
    socket: Box<dyn Connection>,
    routes: Router,
    hang_up: Arc<Notify>,
    place: Arc<Place>,
    answering: Arc<Answering>,
) {
    let routes = TowerToHyperService::new(routes);
    let place = Mutex::new(Some(place));
    let service = service_fn(|mut request: Request<_>| {
        *place.lock().unwrap_or_else(PoisonError::into_inner) =
            answering.queue.as_ref().map(|queue| queue.join(&hang_up));
        request.extensions_mut().insert(hang_up.clone());
        routes.call(request)
    });
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(answering.half_close)
        .serve_connection(TokioIo::new(socket), service);
    tokio::select! {
        _ = tokio::time::timeout(answering.timeout, serving) => {}
        () = hang_up.notified() => {}
    }
}
