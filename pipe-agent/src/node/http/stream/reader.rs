//! One reader of the stream: what it asks for, and the frames that it is sent.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use humantime::format_duration;
use pipe_core::recording::FrameCounts;
use pipe_core::recording::encoder::{end_frame, note_frame};
use pipe_core::recording::frame::{Kind, file_header};
use serde::Deserialize;
use tokio::sync::{Notify, broadcast, mpsc};
use tokio::time::{Instant, timeout};

use super::{Published, STALL, Shared};
use crate::node::detail::Wanted;

const CHUNK_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Parameters {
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

pub(super) async fn respond(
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
