//! Accepts connections in bounded memory. When there are too many the oldest is dropped, not the
//! newest refused, so that idle and slow clients cannot lock out a probe or a scrape.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;

/// Connections that have not sent their request yet, and those being answered.
const MAX_WAITING: usize = 128;
const MAX_ANSWERING: usize = 32;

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
    let answering = Arc::new(Queue::new(MAX_ANSWERING));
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

struct Queue {
    limit: usize,
    places: Mutex<VecDeque<Weak<Place>>>,
}

/// Dropping it leaves the queue.
struct Place {
    hang_up: Arc<Notify>,
}

impl Queue {
    fn new(limit: usize) -> Self {
        Self {
            limit,
            places: Mutex::default(),
        }
    }

    fn join(&self, hang_up: &Arc<Notify>) -> Arc<Place> {
        let mut places = self.places.lock().unwrap_or_else(PoisonError::into_inner);
        places.retain(|place| place.strong_count() > 0);
        if places.len() >= self.limit
            && let Some(oldest) = places.pop_front().and_then(|place| place.upgrade())
        {
            oldest.hang_up.notify_one();
        }
        let hang_up = hang_up.clone();
        let place = Arc::new(Place { hang_up });
        places.push_back(Arc::downgrade(&place));
        place
    }
}
