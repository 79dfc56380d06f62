//! Serves the metrics and the webhook, on threads that a long pass cannot hold up.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::command::Args;
use super::metrics::Metrics;
use super::webhook::Webhook;
use crate::cluster::connection::Connection;

/// The API server takes no larger object.
const MAX_BODY: usize = 4 << 20;
/// For each port. Further clients wait until one leaves.
const MAX_CONNECTIONS: usize = 256;
/// For a handshake, a body or an idle connection.
const PATIENCE: Duration = Duration::from_secs(30);

type Answer = Response<Full<Bytes>>;

/// Returns once the ports are open.
pub fn start(args: &Args, connection: &Connection, metrics: &Arc<Metrics>) -> Result<()> {
    let name = args.webhook.clone().filter(|_| !args.dry_run && !args.once);
    let webhook = (name.as_ref())
        .map(|_| Arc::new(Webhook::new(metrics.clone(), args.trial() + args.interval)));
    if let Some(address) = args.listen {
        let (metrics, webhook) = (metrics.clone(), webhook.clone());
        listen("metrics", address, move |stream| {
            let (metrics, webhook) = (metrics.clone(), webhook.clone());
            converse(stream, move |request| {
                std::future::ready(status(request.uri().path(), &metrics, webhook.as_deref()))
            })
        })?;
    }
    let Some((name, webhook)) = name.zip(webhook) else {
        return Ok(());
    };

    let (served, connection) = (webhook.clone(), connection.clone());
    listen("webhook", args.webhook_listen, move |stream| {
        let webhook = served.clone();
        async move {
            let Some(tls) = webhook.certificates.serving() else {
                return;
            };
            if let Ok(Ok(stream)) = timeout(PATIENCE, TlsAcceptor::from(tls).accept(stream)).await {
                converse(stream, move |request| review(request, webhook.clone())).await;
            }
        }
    })?;
    let lifetime = args.certificate_lifetime;
    on_a_thread("memory", async move || {
        let (client, watching) = (connection.client().await?, connection.watching_client()?);
        futures::join!(
            webhook.certificates.keep(&client, &name, lifetime),
            webhook.memory.follow(&watching),
        );
        Ok(())
    })
}

fn status(path: &str, metrics: &Metrics, webhook: Option<&Webhook>) -> Answer {
    let text = |code, text: &str| answer(code, "text/plain; version=0.0.4", text.into());
    match path {
        "/metrics" => text(StatusCode::OK, &metrics.text()),
        "/readyz" if webhook.is_some_and(|it| !it.is_ready()) => text(
            StatusCode::SERVICE_UNAVAILABLE,
            "the webhook is not ready\n",
        ),
        "/readyz" | "/healthz" => text(StatusCode::OK, "ok\n"),
        _ => text(StatusCode::NOT_FOUND, "try /metrics\n"),
    }
}

async fn review(request: Request<Incoming>, webhook: Arc<Webhook>) -> Answer {
    let body = timeout(
        PATIENCE,
        Limited::new(request.into_body(), MAX_BODY).collect(),
    )
    .await;
    let body = body.ok().and_then(Result::ok).map(|it| it.to_bytes());
    match body.and_then(|body| webhook.review(&body)) {
        Some(review) => answer(StatusCode::OK, "application/json", review),
        None => answer(
            StatusCode::BAD_REQUEST,
            "text/plain",
            "send an AdmissionReview of up to 4 MiB\n".into(),
        ),
    }
}

fn answer(code: StatusCode, kind: &'static str, body: Vec<u8>) -> Answer {
    let head = Response::builder().status(code).header(CONTENT_TYPE, kind);
    head.body(body.into()).expect("the head is valid")
}

async fn converse<F: Future<Output = Answer>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    respond: impl Fn(Request<Incoming>) -> F,
) {
    let service = hyper::service::service_fn(move |request| {
        let answer = respond(request);
        async { Ok::<_, std::convert::Infallible>(answer.await) }
    });
    // A client that goes away is its own concern.
    let _ = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

fn listen<F: Future<Output = ()> + Send + 'static>(
    name: &str,
    address: SocketAddr,
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> Result<()> {
    let listener = std::net::TcpListener::bind(address);
    let listener =
        listener.with_context(|| format!("cannot listen on {address} for the {name}"))?;
    listener.set_nonblocking(true)?;
    on_a_thread(name, async move || {
        let (listener, places) = (
            TcpListener::from_std(listener)?,
            Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        );
        loop {
            let place = places.clone().acquire_owned().await?;
            match listener.accept().await {
                Ok((stream, _)) if stream.set_nodelay(true).is_ok() => {
                    let served = serve(stream);
                    tokio::spawn(async move { (served.await, drop(place)) });
                }
                // Such as for a lack of descriptors, which passes.
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
    })
}

/// The work has no end, so if it ends the process does, and Kubernetes starts another.
fn on_a_thread(name: &str, work: impl AsyncFnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let what = name.to_owned();
    std::thread::Builder::new()
        .name(what.clone())
        .spawn(move || {
            if let Err(error) = runtime.block_on(work()) {
                tracing::error!("the {what} has stopped: {error:#}");
            }
            std::process::exit(1);
        })?;
    Ok(())
}
