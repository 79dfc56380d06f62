//! Writes to a pipe from a thread of its own, so that a reader that is absent or has stopped holds
//! up neither the measuring nor the end of the run.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

/// Past this, writing waits for the reader.
const MAX_UNWRITTEN_BYTES: usize = 16 << 20;

/// A reader that is waited for, and takes nothing for this long, is given up.
const STALL: Duration = Duration::from_secs(2);

/// A pipe takes this much at once or not at all, so the count of what is written is exact.
const CHUNK_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Spool {
    chunks: mpsc::Sender<Vec<u8>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    progress: Mutex<Progress>,
    advanced: Condvar,
}

#[derive(Default)]
struct Progress {
    accepted: usize,
    written: usize,
    /// Why nothing more is written.
    failure: Option<String>,
}

impl Spool {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (chunks, queued) = mpsc::channel::<Vec<u8>>();
        let shared = Arc::<Shared>::default();
        let (path, thread) = (path.to_owned(), shared.clone());
        std::thread::Builder::new().spawn(move || {
            let copied = File::create(path).and_then(|mut pipe| {
                for chunk in queued {
                    pipe.write_all(&chunk)?;
                    thread.progress().written += chunk.len();
                    thread.advanced.notify_all();
                }
                Ok(())
            });
            if let Err(error) = copied {
                thread.progress().failure = Some(error.to_string());
                thread.advanced.notify_all();
            }
        })?;
        Ok(Self { chunks, shared })
    }

    /// Waits until all is written, the reader stalls or `stop` comes.
    pub async fn finish(self, stop: impl Future<Output = ()>) -> io::Result<()> {
        let shared = self.shared.clone();
        tokio::select! {
            written = tokio::task::spawn_blocking(move || shared.wait_until_within(0)) => written?,
            () = stop => Err(self.shared.progress().error("it was interrupted")),
        }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.shared.wait_until_within(MAX_UNWRITTEN_BYTES)?;
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.shared.progress().accepted += chunk.len();
        // The thread ends early only on a failure, which the next call reports.
        let _ = self.chunks.send(chunk.to_vec());
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.shared.wait_until_within(0)
    }
}

impl Shared {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until_within(&self, unwritten_bytes: usize) -> io::Result<()> {
        let mut progress = self.progress();
        loop {
            if let Some(failure) = &progress.failure {
                return Err(progress.error(failure));
            }
            if progress.accepted - progress.written <= unwritten_bytes {
                return Ok(());
            }
            let before = progress.written;
            let is_idle = |now: &mut Progress| now.written == before && now.failure.is_none();
            let waited = self.advanced.wait_timeout_while(progress, STALL, is_idle);
            let (now, waited) = waited.unwrap_or_else(PoisonError::into_inner);
            progress = now;
            if waited.timed_out() {
                progress.failure = Some("nobody reads it".into());
            }
        }
    }
}

impl Progress {
    fn error(&self, reason: &str) -> io::Error {
        let (unwritten, all) = (self.accepted - self.written, self.accepted);
        io::Error::other(format!(
            "{reason}, and {unwritten} of its {all} bytes were not written"
        ))
    }
}
