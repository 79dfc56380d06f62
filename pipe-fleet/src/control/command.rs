//! `kubectl pipe control`

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use pipe_view::cli::progress::parse_length;
use pipe_view::cli::stop::Stop;
use pipe_view::text::printable;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::time::sleep;

use super::metrics::Metrics;
use super::pass::{Passes, say};
use super::{leveling, server};
use crate::clock::Clock;
use crate::cluster::connection::Connection;
use crate::cluster::lease::{Held, Lease};
use crate::cluster::reader::Reader;
use crate::flags::{PrometheusArgs, parse_window};
use crate::rebalance::planning::PlanningArgs;
use crate::sizing::past::SizingArgs;

const LEASE: &str = "pipe-control";
/// How long a process that is not the leader waits before it asks again.
const STANDBY_PAUSE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl label namespace shop pipe/requests=auto
  kubectl pipe control --prometheus http://localhost:9090 --once --dry-run")]
#[command(mut_arg("pool_window", |flag| flag.long("pool-window")))]
pub struct Args {
    /// The time between two passes
    #[arg(long, default_value = "5m", value_parser = parse_window)]
    pub interval: Duration,

    /// Make one pass, and end
    #[arg(long)]
    pub once: bool,

    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// How long one replica has a lower request before the others do [default: 30m, or an eighth
    /// of a shorter --window]
    #[arg(long, value_parser = parse_window)]
    trial: Option<Duration>,

    /// The most workloads and pods that one pass changes; an undoing is never put off
    #[arg(long, value_name = "N", default_value = "1000")]
    pub max_changes: usize,

    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,

    /// Give new pods their requests, as the webhook of this MutatingWebhookConfiguration
    #[arg(long, value_name = "NAME")]
    pub webhook: Option<String>,

    /// Where the webhook listens
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = "0.0.0.0:19476",
        requires = "webhook"
    )]
    pub webhook_listen: SocketAddr,

    /// How long the webhook's certificate lasts; it is renewed halfway
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_window)]
    pub certificate_lifetime: Duration,

    /// Also move the enrolled namespaces' pods off hot nodes
    #[arg(long)]
    rebalance: bool,

    /// With --rebalance, the most evictions in any hour, those of `rebalance --apply` included
    #[arg(long, value_name = "N", default_value = "30", requires = "rebalance")]
    pub max_evictions_per_hour: usize,

    /// With --rebalance, how long a replacement may take to be ready
    #[arg(long, default_value = "5m", value_parser = parse_length, requires = "rebalance")]
    pub timeout: Duration,

    /// For simulations: make a pass at each time that a line of standard input gives
    #[arg(long, hide = true, conflicts_with = "once")]
    clock_from_stdin: bool,

    #[command(flatten)]
    pub sizing: SizingArgs,
    #[command(flatten)]
    prometheus: PrometheusArgs,
    #[command(flatten)]
    pub planning: PlanningArgs,
}

impl Args {
    pub fn trial(&self) -> Duration {
        let default = Duration::from_mins(30).min(self.sizing.window / 8);
        self.trial.unwrap_or(default.max(Duration::from_secs(1)))
    }
}

struct Controller<'a> {
    args: &'a Args,
    connection: &'a Connection,
    client: &'a Client,
    metrics: &'a Metrics,
    /// Ready from a signal on.
    stop: Shared<LocalBoxFuture<'static, ()>>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    // A mistake in these should end the process, and not fail each pass.
    args.prometheus.connect(connection.request_timeout)?;
    args.sizing.peaks()?;
    let (client, mut stop) = (connection.client().await?, Stop::listen_to_all()?);
    let metrics = Arc::new(Metrics::new(args.interval));
    server::start(&args, connection, &metrics)?;
    let controller = Controller {
        args: &args,
        connection,
        client: &client,
        metrics: &metrics,
        stop: async move { stop.requested().await }.boxed_local().shared(),
    };
    match args.dry_run {
        true => controller.make_passes().await,
        false => controller.lead().await,
    }
}

impl Controller<'_> {
    /// Makes passes whenever this process holds the Lease.
    async fn lead(&self) -> Result<()> {
        while let Some(lease) = self
            .unless_stopped(self.become_leader())
            .await
            .transpose()?
        {
            self.metrics.set_leader(true);
            let outcome = tokio::select! {
                outcome = self.make_passes() => Ok(outcome),
                lost = lease.keep() => Err(lost),
            };
            self.metrics.set_leader(false);
            match outcome {
                Ok(outcome) => {
                    if let Err(error) = lease.release().await {
                        tracing::warn!("cannot release the Lease, which will expire: {error:#}");
                    }
                    return outcome;
                }
                Err(lost) if self.args.once => return Err(lost),
                Err(lost) => tracing::warn!("{lost:#}"),
            }
        }
        Ok(())
    }

    async fn become_leader(&self) -> Result<Lease> {
        let mut is_standing_by = false;
        loop {
            match Lease::acquire(self.client, LEASE).await {
                Err(error) if !self.args.once => match error.is::<Held>() {
                    true if std::mem::replace(&mut is_standing_by, true) => {}
                    true => tracing::info!("standing by, while another process is the leader"),
                    false => tracing::warn!("{error:#}"),
                },
                acquired => return acquired,
            }
            sleep(STANDBY_PAUSE).await;
        }
    }

    async fn make_passes(&self) -> Result<()> {
        let (client, namespace) = (self.client, self.connection.namespace());
        let mut passes = Passes::new(self.args, Reader { client, namespace }, self.metrics);
        let mut times = BufReader::new(stdin()).lines();
        loop {
            let mut clock = Clock::default();
            if self.args.clock_from_stdin {
                match self
                    .unless_stopped(times.next_line())
                    .await
                    .transpose()?
                    .flatten()
                {
                    Some(line) => clock = Clock::set_to(line.parse()?),
                    None => return Ok(()),
                }
            }
            let started = Instant::now();
            let outcome = self.make_pass(&mut passes, clock).await;
            self.metrics.count_pass(started.elapsed(), outcome.is_ok());
            match outcome {
                outcome if self.args.once => return outcome,
                Err(error) => {
                    tracing::warn!("the pass failed: {}", printable(&format!("{error:#}")))
                }
                Ok(()) => {}
            }
            let mut pause = self.args.interval.saturating_sub(started.elapsed());
            if self.args.clock_from_stdin {
                say("pass", "ended");
                pause = Duration::ZERO;
            }
            if self.unless_stopped(sleep(pause)).await.is_none() {
                return Ok(());
            }
        }
    }

    async fn make_pass(&self, passes: &mut Passes<'_>, clock: Clock) -> Result<()> {
        // Each time anew, because a token in a file is rotated.
        let mut prometheus = self
            .args
            .prometheus
            .connect(self.connection.request_timeout)?;
        let now = Timestamp::from_second(clock.now().as_second())?;
        prometheus.time = self.args.clock_from_stdin.then_some(now);
        let outcome = self.unless_stopped(passes.make(&prometheus, now)).await;
        let mut outcome = outcome.ok_or(anyhow!("interrupted"))??;
        if self.args.rebalance && !outcome.movable.is_empty() {
            let (own, servers) = ((self.args, self.metrics), (self.client, &prometheus));
            let stop = pin!(self.stop.clone());
            let rebalanced = leveling::rebalance(own, servers, &outcome.movable, clock, stop).await;
            outcome.failures.extend(rebalanced.err());
        }
        let failures = Vec::from_iter(outcome.failures.iter().map(|error| format!("{error:#}")));
        ensure!(failures.is_empty(), "{}", failures.join("; "));
        Ok(())
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.stop.clone() => None,
            done = work => Some(done),
        }
    }
}
