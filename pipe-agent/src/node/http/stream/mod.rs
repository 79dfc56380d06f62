//! `/api/v1/stream`: the look-back and the live samples, as a recording over HTTP.
//!
//! Collection publishes them here, and [`reader`] answers each request.

mod reader;
#[cfg(test)]
mod tests;

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::{Router, routing};
use pipe_core::model::node::{HookMode, Node};
use pipe_core::model::sample::Sample;
use pipe_core::recording::NodeIndex;
use pipe_core::recording::encoder::{Frames, NodeEncoder};
use pipe_core::recording::look_back::{self, LookBack};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore, broadcast, watch};
use tokio::time::Instant;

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
            .route("/api/v1/stream", routing::get(reader::respond))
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
