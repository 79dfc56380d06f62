//! What each route answers.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use flate2::Compression;
use flate2::write::GzEncoder;
use pipe_core::engine::Counters;
use pipe_core::model::node::{HookMode, Node};
use pipe_core::model::sample::Sample;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::connections::{self, Answering, Listener};
use super::queue::Queue;
use crate::node::cgroup::Hierarchy;
use crate::node::descriptors;
use crate::node::failures::Failure;
use crate::node::metrics::{Format, encode};

const MAX_METRICS_AGE: Duration = Duration::from_secs(2);
/// Longer, since a failed probe gets the agent restarted.
const MAX_HEALTHY_AGE: Duration = Duration::from_secs(10);
/// An agent that was held up takes its next sample at once, so a request waits for that.
const CATCH_UP: Duration = Duration::from_secs(3);

const MAX_ANSWERING: usize = 32;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A scrape holds a copy of the counters, which it shares only with those of the same second.
const MAX_COPIES: usize = 4;
/// A compressor takes 300 KiB. Scrapes beyond these are sent as they are.
const MAX_COMPRESSORS: usize = 4;

const SEND_BUFFER_BYTES: u32 = 128 << 10;

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    connections::listen(address, SEND_BUFFER_BYTES)
}

/// What collection shares with the routes.
pub struct Exporter {
    /// `None` until the hooks are attached.
    counters: Mutex<Option<Counters>>,
    advanced_at: watch::Sender<Instant>,
    compressors: Arc<Semaphore>,
}

type Refusal = (StatusCode, &'static str);

impl Exporter {
    pub fn serve(listener: TcpListener) -> Arc<Self> {
        let exporter = Arc::new(Self {
            counters: Mutex::new(None),
            advanced_at: watch::Sender::new(Instant::now()),
            compressors: Arc::new(Semaphore::new(MAX_COMPRESSORS)),
        });
        let routes = Router::new()
            .route("/", get("Pipe serves /metrics, /healthz and /readyz.\n"))
            .route("/metrics", get(metrics))
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .with_state(exporter.clone());
        let answering = Answering {
            queue: Some(
                Queue::new(descriptors::for_clients(MAX_ANSWERING)).spanning_seconds(MAX_COPIES),
            ),
            timeout: ANSWER_TIMEOUT,
            half_close: true,
        };
        tokio::spawn(connections::serve(
            Listener::Port(listener),
            routes,
            answering,
        ));
        exporter
    }

    pub fn attached(&self, node: &Node, cgroups: Hierarchy, counts_wakeups: bool) {
        let counters = Counters::new(node.clone()).with_wakeups(counts_wakeups);
        *self.counters() = Some(counters.with_removal_check(move |path| cgroups.lacks(path)));
        self.advanced_at.send_replace(Instant::now());
    }

    pub fn add(&self, sample: &Sample) {
        if let Some(counters) = &mut *self.counters() {
            counters.add(sample);
        }
        self.advanced_at.send_replace(Instant::now());
    }

    pub fn set_hooks(&self, hooks: HookMode) {
        if let Some(counters) = &mut *self.counters() {
            counters.set_hooks(hooks);
        }
    }

    fn counters(&self) -> MutexGuard<'_, Option<Counters>> {
        self.counters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn advanced_within(&self, age: Duration) -> Result<(), Refusal> {
        let mut advanced_at = self.advanced_at.subscribe();
        let recently = advanced_at.wait_for(|at| at.elapsed() <= age);
        match tokio::time::timeout(CATCH_UP, recently).await {
            Ok(_) => Ok(()),
            Err(_) => Err((StatusCode::SERVICE_UNAVAILABLE, "collection has stalled\n")),
        }
    }
}

const NOT_ATTACHED: Refusal = (
    StatusCode::SERVICE_UNAVAILABLE,
    "the hooks are not attached yet\n",
);

async fn health(State(exporter): State<Arc<Exporter>>) -> Result<&'static str, Refusal> {
    if exporter.counters().is_some() {
        exporter.advanced_within(MAX_HEALTHY_AGE).await?;
    }
    Ok("ok\n")
}

async fn readiness(exporter: State<Arc<Exporter>>) -> Result<&'static str, Refusal> {
    exporter.counters().as_ref().ok_or(NOT_ATTACHED)?;
    health(exporter).await
}

async fn metrics(
    State(exporter): State<Arc<Exporter>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    exporter.counters().as_ref().ok_or(NOT_ATTACHED)?;
    exporter.advanced_within(MAX_METRICS_AGE).await?;
    let mut metrics = exporter.counters().as_mut().ok_or(NOT_ATTACHED)?.scrape();
    metrics.agent_errors = Failure::counts();

    let protobuf = preference(&headers, ACCEPT, "application/vnd.google.protobuf");
    let format = match protobuf > 0.0 && protobuf >= preference(&headers, ACCEPT, "text/plain") {
        true => Format::Protobuf,
        false => Format::Text,
    };
    let chunks = encode(metrics, format);
    let content_type = [(CONTENT_TYPE, format.content_type())];
    if preference(&headers, ACCEPT_ENCODING, "gzip") > 0.0
        && let Ok(permit) = exporter.compressors.clone().try_acquire_owned()
    {
        let body = Body::from_stream(futures::stream::iter(gzip(chunks, permit)));
        return Ok((content_type, [(CONTENT_ENCODING, "gzip")], body).into_response());
    }
    let body = Body::from_stream(futures::stream::iter(chunks.map(io::Result::Ok)));
    Ok((content_type, body).into_response())
}

/// The `q` that a header gives to a value, and 0 if it does not list it.
fn preference(headers: &HeaderMap, header: HeaderName, value: &str) -> f32 {
    let lines = headers.get_all(header).into_iter();
    let offers = lines.flat_map(|line| line.to_str().unwrap_or_default().split(','));
    let weights = offers.filter_map(|offer| {
        let mut parts = offer.split(';').map(str::trim);
        parts.next().filter(|it| it.eq_ignore_ascii_case(value))?;
        let q = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok());
        Some(q.unwrap_or(1.0))
    });
    weights.fold(0.0, f32::max)
}

fn gzip(
    mut chunks: impl Iterator<Item = Vec<u8>>,
    permit: OwnedSemaphorePermit,
) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut open = Some((GzEncoder::new(Vec::new(), Compression::fast()), permit));
    std::iter::from_fn(move || match chunks.next() {
        Some(chunk) => {
            let (encoder, _) = open.as_mut()?;
            let written = encoder.write_all(&chunk);
            Some(written.map(|()| std::mem::take(encoder.get_mut())))
        }
        None => open.take().map(|(encoder, _)| encoder.finish()),
    })
}
