//! `/api/v1/stream`: the look-back and the live samples, as a recording over HTTP.

use std::collections::HashSet;
use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router, routing};
use bytes::Bytes;
use humantime::format_duration;
use pipe_core::model::node::{HookMode, Node};
use pipe_core::model::sample::Sample;
use pipe_core::recording::encoder::{Frames, NodeEncoder, end_frame, note_frame};
use pipe_core::recording::frame::{Kind, file_header};
use pipe_core::recording::look_back::{self, LookBack};
use pipe_core::recording::{FrameCounts, NodeIndex};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore, broadcast, mpsc, watch};
use tokio::time::{Instant, timeout};

use super::connections::{self, Answering, Listener};
use super::wishes::Wishes;
use crate::node::descriptors;
use crate::node::detail::Wanted;

const MAX_READERS: usize = 16;

/// A reader is dropped if it takes nothing for this long, or falls this many samples behind.
const STALL: Duration = Duration::from_secs(if cfg!(test) { 2 } else { 10 });
const MAX_LAG: usize = 256;

/// A larger one would hide a stall for longer.
const SEND_BUFFER_BYTES: u32 = 64 << 10;
const CHUNK_BYTES: usize = 16 << 10;

/// Binds the stream's own listener. It holds thread names, so it is only ever on loopback.
pub fn listen(port: u16) -> io::Result<TcpListener> {
    connections::listen((Ipv4Addr::LOCALHOST, port).into(), SEND_BUFFER_BYTES)
}

/// Collection's side of the stream. Nothing here waits for a reader.
pub struct Stream {
    encoder: NodeEncoder,
    /// What the next sample says of single threads.
    measuring: Wanted,
    shared: Arc<Shared>,
}

struct Shared {
    node: String,
    /// Every reader gets these first.
    warnings: watch::Sender<Vec<String>>,
    look_back: Mutex<LookBack>,
    live: broadcast::Sender<Published>,
    wishes: Wishes,
    allows_stacks: bool,
    connected: Notify,
    places: Arc<Semaphore>,
    most_readers: usize,
}

#[derive(Clone)]
struct Published {
    duration: Duration,
    measured: Wanted,
    frames: Frames,
}

impl Shared {
    fn look_back(&self) -> MutexGuard<'_, LookBack> {
        (self.look_back.lock()).unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stream {
    pub fn serve(
        listeners: Vec<Listener>,
        node: &Node,
        history: Duration,
        allows_stacks: bool,
    ) -> Self {
        let most_readers = descriptors::for_clients(MAX_READERS);
        let shared = Arc::new(Shared {
            node: node.name.clone(),
            warnings: watch::Sender::default(),
            look_back: Mutex::new(LookBack::new(history, look_back::MAX_BYTES)),
            live: broadcast::Sender::new(MAX_LAG),
            wishes: Wishes::default(),
            allows_stacks,
            connected: Notify::new(),
            places: Arc::new(Semaphore::new(most_readers)),
            most_readers,
        });
        let routes = Router::new()
            .route("/api/v1/stream", routing::get(respond))
            .with_state(shared.clone());
        for listener in listeners {
            // Readers stay for as long as they like, and one too many is refused.
            let answering = Answering {
                queue: None,
                timeout: Duration::MAX,
                half_close: false,
            };
            tokio::spawn(connections::serve(listener, routes.clone(), answering));
        }
        let encoder = NodeEncoder::new(NodeIndex(0), node.clone());
        Self {
            encoder,
            measuring: Wanted::Nothing,
            shared,
        }
    }

    pub fn publish(&mut self, sample: &Sample) {
        match self.encoder.encode(sample) {
            Ok(frames) => {
                // Sent under the lock, so that a new reader gets each sample exactly once.
                let mut look_back = self.shared.look_back();
                look_back.push(sample, &frames);
                let published = Published {
                    duration: sample.duration,
                    measured: self.measuring,
                    frames,
                };
                self.shared.live.send(published).ok();
            }
            Err(error) => tracing::warn!("a second is missing from the stream: {error}"),
        }
    }

    pub fn set_hooks(&mut self, hooks: HookMode) {
        self.encoder.set_hooks(hooks);
    }

    pub fn set_warnings(&self, warnings: Vec<String>) {
        self.shared.warnings.send_replace(warnings);
    }

    pub fn set_measuring(&mut self, measuring: Wanted) {
        self.measuring = measuring;
    }

    /// The most that any reader wants to know of single threads.
    pub fn wanted(&self) -> Wanted {
        self.shared.wishes.most_at(Instant::now())
    }

    pub fn has_readers(&self) -> bool {
        self.shared.live.receiver_count() > 0
    }

    pub async fn reader_connected(&self) {
        self.shared.connected.notified().await;
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    since: Option<String>,
    duration: Option<String>,
    #[serde(default)]
    follow: bool,
    #[serde(default)]
    stacks: bool,
}

impl Parameters {
    /// How much of the past is wanted, and how much of the future.
    fn window(&self) -> Result<(Duration, Duration), String> {
        let parse = |name, text: &Option<String>| {
            let parsed = text.as_deref().map(humantime::parse_duration).transpose();
            parsed.map_err(|error| format!("`{name}` is not a duration such as 5m: {error}\n"))
        };
        let since = parse("since", &self.since)?;
        let ahead = match parse("duration", &self.duration)? {
            Some(duration) => duration,
            None if self.follow || since.is_none() => Duration::MAX,
            None => Duration::ZERO,
        };
        Ok((since.unwrap_or_default(), ahead))
    }
}

async fn respond(
    State(shared): State<Arc<Shared>>,
    Extension(hang_up): Extension<Arc<Notify>>,
    query: Query<Parameters>,
) -> Response {
    let (since, ahead) = match query.window() {
        Ok(window) => window,
        Err(message) => return (StatusCode::BAD_REQUEST, message).into_response(),
    };
    if query.stacks && !shared.allows_stacks {
        let message = "this agent gives no stacks, as they reveal every tenant's code; to allow \
            them, set the chart's agent.stacks.enabled=true, or run it with --allow-stacks\n";
        return (StatusCode::FORBIDDEN, message).into_response();
    }
    let Ok(place) = shared.places.clone().try_acquire_owned() else {
        let readers = shared.most_readers;
        let message = format!("the stream already has {readers} readers; try again later\n");
        return (StatusCode::SERVICE_UNAVAILABLE, message).into_response();
    };
    let (past, live) = {
        let look_back = shared.look_back();
        (look_back.last(since), shared.live.subscribe())
    };
    let wish = shared.wishes.add(match (ahead.is_zero(), query.stacks) {
        (true, _) => Wanted::Nothing,
        (false, false) => Wanted::Threads,
        (false, true) => Wanted::Stacks,
    });
    // Without a past to follow on from, it begins with the first sample that has what it wants.
    let begins_with = if since.is_zero() {
        wish.wanted
    } else {
        Wanted::Nothing
    };
    shared.connected.notify_one();

    let held = past.duration.as_secs_f64().round() as u64;
    let (short, wanted) = (
        mismatch(&shared.node, Duration::from_secs(held), since),
        wish.wanted,
    );
    // A refusal of what this reader wants comes only after it has asked.
    let notes = move || {
        let mut notes = shared.warnings.borrow().clone();
        notes.extend(short.clone());
        if shared.wishes.most_at(Instant::now()) < wanted {
            let node = &shared.node;
            notes.push(format!(
                "node {node} stopped measuring threads after 15 minutes; start again to get more"
            ));
        }
        notes
    };
    let (chunks, mut body) = mpsc::channel(1);
    tokio::spawn(async move {
        let _held = (place, wish);
        let outcome = tokio::select! {
            () = chunks.closed() => Ok(()),
            outcome = feed(&chunks, notes, past.frames, live, ahead, begins_with) => outcome,
        };
        if outcome.is_err() {
            tracing::warn!("dropped a stream reader that stalled");
            hang_up.notify_one();
        }
    });

    let body = futures::stream::poll_fn(move |context| body.poll_recv(context));
    let headers = [
        ("content-type", "application/octet-stream".into()),
        ("pipe-look-back-seconds", held.to_string()),
    ];
    (headers, Body::from_stream(body)).into_response()
}

/// Says so if what the look-back gives is not what was asked for.
fn mismatch(node: &str, held: Duration, since: Duration) -> Option<String> {
    let (given, asked) = (format_duration(held), format_duration(since));
    if held.as_secs() < since.as_secs() {
        return Some(format!(
            "the look-back of node {node} holds only {given} of the {asked} asked for"
        ));
    }
    (held.as_secs() > since.as_secs().saturating_add(since.as_secs() / 100 + 2)).then(|| {
        format!(
            "the look-back of node {node} gives {given} for the {asked} asked for, because its \
             oldest seconds are merged"
        )
    })
}

type Chunks = mpsc::Sender<Result<Bytes, Infallible>>;

async fn feed(
    chunks: &Chunks,
    notes: impl Fn() -> Vec<String>,
    past: Vec<Bytes>,
    mut live: broadcast::Receiver<Published>,
    mut ahead: Duration,
    mut begins_with: Wanted,
) -> anyhow::Result<()> {
    send(chunks, file_header()).await?;
    let mut sent = FrameCounts::default();
    let mut said = HashSet::new();
    let mut say_news = async |sent: &mut FrameCounts| {
        for text in notes() {
            if said.insert(text.clone()) {
                sent.add(Kind::NOTE);
                send(chunks, note_frame(&text)?).await?;
            }
        }
        anyhow::Ok(())
    };
    say_news(&mut sent).await?;
    for frame in past {
        sent.add(Kind::of(&frame));
        send(chunks, frame).await?;
    }
    // The threads of one second must not speak for a whole look-back.
    let is_past_only = ahead.is_zero();
    // Even a look-back ends with a fresh sample: only those list the waits still going on.
    loop {
        let Published {
            duration,
            measured,
            frames,
        } = live.recv().await?;
        say_news(&mut sent).await?;
        let has_begun = measured >= begins_with;
        let is_names = |it: &&Bytes| matches!(Kind::of(it), Kind::CHECKPOINT | Kind::NAMES);
        let is_wanted = |it: &&Bytes| has_begun && !(is_past_only && Kind::of(it) == Kind::DETAIL);
        for frame in frames.iter().filter(|it| is_wanted(it) || is_names(it)) {
            sent.add(Kind::of(frame));
            send(chunks, frame.clone()).await?;
        }
        if !has_begun {
            continue;
        }
        (ahead, begins_with) = (ahead.saturating_sub(duration), Wanted::Nothing);
        if ahead < Duration::from_millis(500) {
            return send(chunks, end_frame(&sent)?).await;
        }
    }
}

async fn send(chunks: &Chunks, mut frame: Bytes) -> anyhow::Result<()> {
    while !frame.is_empty() {
        let chunk = frame.split_to(frame.len().min(CHUNK_BYTES));
        timeout(STALL, chunks.send(Ok(chunk))).await?.ok();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpSocket, TcpStream};
    use tokio::time::sleep;

    use super::*;
    use pipe_core::recording::fixtures::{decode, node, run, seconds_of};

    fn serve(samples: &[Sample]) -> (Stream, SocketAddr) {
        let listener = listen(0).unwrap();
        let address = listener.local_addr().unwrap();
        let mut stream = Stream::serve(
            vec![Listener::Port(listener)],
            &node("n1"),
            Duration::from_secs(3600),
            false,
        );
        stream.set_measuring(Wanted::Threads);
        samples.iter().for_each(|sample| stream.publish(sample));
        (stream, address)
    }

    async fn get(address: SocketAddr, query: &str) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut socket = socket.connect(address).await.unwrap();
        let request = format!("GET /api/v1/stream?{query} HTTP/1.0\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        socket
    }

    async fn answer(mut socket: TcpStream) -> (String, Vec<u8>) {
        let mut all = Vec::new();
        socket.read_to_end(&mut all).await.unwrap();
        let body = all.split_off(all.windows(4).position(|w| w == b"\r\n\r\n").unwrap() + 4);
        (String::from_utf8(all).unwrap(), body)
    }

    #[tokio::test]
    async fn each_query_gets_its_window_and_is_told_how_much_was_held() {
        let samples = run(0, 40);
        let cases = [
            ("since=5s", 5, 25..31),
            ("duration=3s", 0, 30..33),
            ("since=5s&duration=3s", 5, 25..33),
            ("since=1h", 30, 0..31),
        ];
        for (query, held, window) in cases {
            let (mut stream, address) = serve(&samples[..30]);
            let socket = get(address, query).await;
            stream.reader_connected().await;
            samples[30..].iter().for_each(|s| stream.publish(s));

            let (head, body) = answer(socket).await;
            let (got, damage) = decode(&body).unwrap();
            assert!(head.contains(&format!("pipe-look-back-seconds: {held}\r")));
            assert_eq!(seconds_of(&got[0]), seconds_of(&samples)[window], "{query}");
            assert_eq!(damage, Default::default());
        }
    }

    #[tokio::test]
    async fn a_bad_duration_an_unknown_parameter_and_one_reader_too_many_are_refused() {
        let (stream, address) = serve(&[]);
        let (head, body) = answer(get(address, "since=yesterday").await).await;
        assert!(head.contains(" 400 ") && body.starts_with(b"`since` is not a duration"));
        let (head, body) = answer(get(address, "since=5m&until=3m").await).await;
        let body = String::from_utf8(body).unwrap();
        assert!(head.contains(" 400 ") && body.contains("unknown field `until`, expected one of"));

        let mut readers = Vec::new();
        for _ in 0..MAX_READERS {
            readers.push(get(address, "").await);
            stream.reader_connected().await;
        }
        assert!(answer(get(address, "").await).await.0.contains(" 503 "));
    }

    #[tokio::test]
    async fn idle_connections_push_out_only_one_another() {
        let (stream, address) = serve(&[]);
        let _reader = get(address, "").await;
        stream.reader_connected().await;
        let mut idle = Vec::new();
        for _ in 0..=connections::MAX_WAITING {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        let closed = timeout(STALL / 2, idle[0].read(&mut [0])).await;
        assert_eq!(closed.unwrap().unwrap(), 0);
        assert!(stream.has_readers());
    }

    #[tokio::test]
    async fn a_reader_that_stalls_is_dropped_and_holds_nobody_up() {
        let samples = run(0, 1000 + 2 * MAX_LAG as u64);
        let (past, live) = samples.split_at(1000);
        let (mut stream, address) = serve(past);
        let stalled = get(address, "since=1h&follow=true").await;
        stream.reader_connected().await;
        let keen = get(address, &format!("duration={}s", live.len())).await;
        stream.reader_connected().await;
        let keen = tokio::spawn(answer(keen));
        for sample in live {
            stream.publish(sample);
            sleep(Duration::from_millis(1)).await;
        }

        let dropped = async {
            while stream.has_readers() {
                sleep(Duration::from_millis(50)).await;
            }
            answer(stalled).await
        };
        let (_, body) = timeout(STALL * 30, dropped).await.unwrap();
        assert!(decode(&body).unwrap().1.cut_short);
        let (got, _) = decode(&keen.await.unwrap().1).unwrap();
        assert_eq!(seconds_of(&got[0]), seconds_of(&samples)[past.len()..]);
    }
}
