//! Requests to end early.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use anyhow::Context;
use signal_hook::flag::register_conditional_default;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Catches Ctrl-C and SIGTERM from the moment that it is made.
pub struct Stop {
    signals: Vec<Signal>,
}

impl Stop {
    pub fn listen() -> anyhow::Result<Self> {
        let signals = Vec::new();
        Self { signals }
            .also_on(SignalKind::interrupt())?
            .also_on(SignalKind::terminate())
    }

    /// Also a hang-up and Ctrl-\, for a command that has something to put back before it ends.
    pub fn listen_to_all() -> anyhow::Result<Self> {
        Self::listen()?
            .also_on(SignalKind::hangup())?
            .also_on(SignalKind::quit())
    }

    pub fn also_on(mut self, kind: SignalKind) -> anyhow::Result<Self> {
        let caught = signal(kind).context("cannot catch signals")?;
        self.signals.push(caught);
        Ok(self)
    }

    /// From now on Ctrl-C and SIGTERM end the process, as they do by default. Printing needs this,
    /// as it blocks for as long as nobody reads.
    pub fn end_process_from_now_on(self) -> anyhow::Result<()> {
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            register_conditional_default(kind.as_raw_value(), Arc::new(true.into()))
                .context("cannot catch signals")?;
        }
        Ok(())
    }

    /// Cancelling it loses nothing.
    pub async fn requested(&mut self) {
        poll_fn(|context| {
            let came = |signal: &mut Signal| signal.poll_recv(context).is_ready();
            match self.signals.iter_mut().any(came) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }
}
