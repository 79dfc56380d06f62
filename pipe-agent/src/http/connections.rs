//! Accepts connections in bounded memory.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;

use super::queue::{Place, Queue};

/// Connections that have not sent their request yet, and those being answered.
const MAX_WAITING: usize = 128;
const MAX_ANSWERING: usize = 32;

/// A scrape holds a copy of the counters, which it shares only with those of the same second.
const MAX_COPIES: usize = 4;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// Left to itself the kernel would queue megabytes for each slow reader, at the agent's expense.
const SEND_BUFFER_BYTES: u32 = 128 << 10;

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.set_send_buffer_size(SEND_BUFFER_BYTES)?;
    socket.bind(address)?;
    socket.listen(1024)
}

pub async fn serve(listener: TcpListener, routes: Router) {
    let waiting = Queue::new(MAX_WAITING);
    let answering = Arc::new(Queue::new(MAX_ANSWERING).spanning_seconds(MAX_COPIES));
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                let hang_up = Arc::new(Notify::new());
                let place = waiting.join(&hang_up);
                let (routes, answering) = (routes.clone(), answering.clone());
                tokio::spawn(converse(socket, routes, hang_up, place, answering));
                // Lets it read its request before a burst of newer ones pushes it out.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

async fn converse(
    socket: TcpStream,
    routes: Router,
    hang_up: Arc<Notify>,
    place: Arc<Place>,
    answering: Arc<Queue>,
) {
    let routes = TowerToHyperService::new(routes);
    let place = Mutex::new(place);
    let service = service_fn(|request| {
        *place.lock().unwrap_or_else(PoisonError::into_inner) = answering.join(&hang_up);
        routes.call(request)
    });
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(socket), service);
    tokio::select! {
        _ = tokio::time::timeout(TOTAL_TIMEOUT, serving) => {}
        () = hang_up.notified() => {}
    }
}
