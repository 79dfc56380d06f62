//! A service whose requests arrive at random, and whose workers share one queue.
//!
//! No thread plays the clients, because its own waits would bend the arrivals. Instead every worker
//! works out the same timetable from the seed, claims the first unclaimed request, and sleeps until
//! that arrives.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use anyhow::{Context, Result};
use humantime::Duration as Span;

#[derive(Clone, Copy, clap::Args)]
pub struct Traffic {
    /// The mean CPU time of a request. Each takes from half to 1.5 times as much
    work: Span,
    /// The mean time between arrivals
    gap: Span,
    seed: u64,
    /// The CPU time of one further request, which arrives at fixed intervals
    #[arg(requires = "spike_interval")]
    spike_work: Option<Span>,
    spike_interval: Option<Span>,
}

/// Its times count from the start of the load.
struct Request {
    arrival: Duration,
    work: Duration,
    /// When it would be answered if every worker had a CPU to itself.
    ideal_end: Duration,
}

/// Runs one worker. It prints how many nanoseconds later than the ideal each answer was.
pub fn serve(traffic: Traffic, workers: usize, started: Instant, burn: fn(Duration)) -> Result<()> {
    static CLAIMED: AtomicUsize = AtomicUsize::new(0);
    let mut timetable = timetable(traffic, workers).enumerate();
    loop {
        let mine = CLAIMED.fetch_add(1, Ordering::Relaxed);
        let request = timetable.find(|&(number, _)| number == mine);
        let (_, request) = request.context("the timetable ended")?;
        thread::sleep(request.arrival.saturating_sub(started.elapsed()));
        burn(request.work);
        let delay = started.elapsed().saturating_sub(request.ideal_end);
        // Past `Stdout`'s lock, on which a worker could sleep.
        let line = format!("answered {}\n", delay.as_nanos());
        rustix::io::write(io::stdout(), line.as_bytes())?;
    }
}

fn timetable(traffic: Traffic, workers: usize) -> impl Iterator<Item = Request> {
    let mut free_at = vec![Duration::ZERO; workers];
    arrivals(traffic).map(move |(arrival, work)| {
        free_at.sort();
        let ideal_end = free_at[0].max(arrival) + work;
        free_at[0] = ideal_end;
        Request {
            arrival,
            work,
            ideal_end,
        }
    })
}

/// When each request arrives, and its work: a Poisson process, with the spikes in their places.
fn arrivals(traffic: Traffic) -> impl Iterator<Item = (Duration, Duration)> {
    let mut random = fastrand::Rng::with_seed(traffic.seed);
    let mut now = Duration::ZERO;
    let mut ordinary = iter::repeat_with(move || {
        now += traffic.gap.mul_f64(-(1.0 - random.f64()).ln());
        (now, traffic.work.mul_f64(0.5 + random.f64()))
    })
    .peekable();
    let mut spikes = (1..)
        .map_while(move |nth| Some((*traffic.spike_interval? * nth, *traffic.spike_work?)))
        .peekable();
    iter::from_fn(move || {
        let &(next, _) = ordinary.peek()?;
        (spikes.next_if(|&(at, _)| at <= next)).or_else(|| ordinary.next())
    })
}
