//! What a service may have wanted, if it was behind with its requests throughout the run.
//!
//! Nothing that the scheduler sees tells how long its backlog is, or how large a request. So each
//! change is tried under several guesses.

use super::demand::{Bursts, jobs, never_caught_up, scatter};
use super::observed::Observed;
use super::scene::Demand;

struct Guess {
    /// What each thread lacked, as a multiple of [`likely_lack`].
    lacked: f64,
    /// The CPU time that a thread gives to one request.
    work: f64,
    /// How many threads, at most, work on a request together.
    width: u32,
}

/// Both are primes, so that steps of any size go through that many.
pub const COUNT: usize = 7;
pub const FEW: usize = 3;

/// The likeliest first, and then in turns a modest and a greedy one.
#[rustfmt::skip]
const GUESSES: [Guess; COUNT] = [
    Guess { lacked: 1.00, work: 0.008, width: 4 },
    Guess { lacked: 0.33, work: 0.005, width: 1 },
    Guess { lacked: 1.45, work: 0.030, width: 4 },
    Guess { lacked: 0.76, work: 0.002, width: 1 },
    Guess { lacked: 1.95, work: 0.005, width: 1 },
    Guess { lacked: 0.53, work: 0.020, width: 4 },
    Guess { lacked: 1.25, work: 0.003, width: 1 },
];

pub fn is_needed(observed: &Observed) -> bool {
    never_caught_up(observed) && observed.takes_requests && observed.usage.wait_ratio() > 0.1
}

/// In cores for each thread. The figures were fitted to scenes in which the demand was known.
fn likely_lack(observed: &Observed) -> f64 {
    let threads = f64::from(observed.threads);
    let got = observed.cpu() / observed.elapsed() / threads;
    // A limit is chosen with the demand in mind. What neighbors leave has nothing to do with it.
    let (under_limit, beside_neighbors) = (0.12, (0.35 - got / 2.0).max(0.04));
    let throttled = observed.throttled() / (observed.throttled() + observed.queued());
    let lack = throttled * under_limit + (1.0 - throttled) * beside_neighbors;
    // The more often it got to the end of its queue, the less it was short of.
    let rounds = observed
        .seconds
        .iter()
        .filter_map(|(_, own)| (*own)?.rounds);
    let sleeps = rounds.map(|(_, sleeps)| f64::from(sleeps)).sum::<f64>() / threads;
    lack / (0.8 + sleeps / 5.0).clamp(1.0, 4.0)
}

pub fn numbered(number: usize, observed: &Observed, length: f64) -> Demand {
    let guess = &GUESSES[number];
    let lacked = guess.lacked * likely_lack(observed) * f64::from(observed.threads);
    let wanted = observed.cpu() / observed.elapsed() + lacked;
    let width = observed.threads.min(guess.width);
    let size = guess.work.max(wanted / observed.most_jobs_per_second) * f64::from(width);
    jobs(observed, 1, |_, random, jobs| {
        let bursts = Bursts { size, width };
        scatter(wanted * length, bursts, 0.0, length, random, jobs);
    })
}
