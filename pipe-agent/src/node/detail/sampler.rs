//! A thread that empties the ring of CPU samples. It names their frames at once, since a process
//! that has ended has no symbols left to read, and apart from the agent's own loop, since that can
//! take seconds.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use pipe_common::detail::CpuSample;
use pipe_core::model::detail::Frames;

use super::stacks::Stacks;
use crate::node::kernel::SampleRing;

const INTERVAL_WITH_STACKS: Duration = Duration::from_millis(50);
const INTERVAL: Duration = Duration::from_millis(250);
/// How long the end of a run waits for symbols.
const PATIENCE_AT_END: Duration = Duration::from_secs(3);
/// More than the ring holds, so that a kernel that keeps filling it cannot keep the thread there.
const MOST_AT_ONCE: usize = 1 << 17;

pub struct Sampled {
    pub sample: CpuSample,
    /// Empty unless stacks were asked for.
    pub frames: Frames,
}

pub struct Sampler {
    batches: Receiver<Vec<Sampled>>,
    /// The thread ends when this is dropped.
    keep_going: Option<Sender<()>>,
    /// Once set, no symbols are waited for past it.
    deadline: Arc<OnceLock<Instant>>,
}

impl Sampler {
    pub fn start(mut ring: SampleRing, has_stacks: bool) -> io::Result<Self> {
        let ((send, batches), (keep_going, goes_on)) = (mpsc::channel(), mpsc::channel());
        let deadline = Arc::new(OnceLock::new());
        let mut stacks = Stacks::new(deadline.clone());
        let interval = if has_stacks {
            INTERVAL_WITH_STACKS
        } else {
            INTERVAL
        };
        let work = move || loop {
            let is_last = goes_on.recv_timeout(interval) != Err(RecvTimeoutError::Timeout);
            let raw = Vec::from_iter(std::iter::from_fn(|| ring.next()).take(MOST_AT_ONCE));
            let frames = stacks.name(&raw);
            let named = (raw.into_iter().zip(frames))
                .map(|((sample, _), frames)| Sampled { sample, frames });
            if send.send(named.collect()).is_err() || is_last {
                break;
            }
        };
        thread::Builder::new()
            .name("pipe-sampler".into())
            .spawn(work)?;
        Ok(Self {
            batches,
            keep_going: Some(keep_going),
            deadline,
        })
    }

    /// What has been named since the last call or, with `is_last`, all that was sampled. `None` if
    /// the thread has been waiting for symbols all that time.
    pub fn take(&mut self, is_last: bool) -> Option<Vec<Sampled>> {
        if !is_last {
            let mut batches = self.batches.try_iter().peekable();
            return batches
                .peek()
                .is_some()
                .then(|| batches.flatten().collect());
        }
        self.deadline
            .get_or_init(|| Instant::now() + PATIENCE_AT_END);
        self.keep_going = None;
        Some(self.batches.iter().flatten().collect())
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.deadline.get_or_init(Instant::now);
    }
}
