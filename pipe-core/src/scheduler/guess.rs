//! What a service may have wanted, if it was behind with its requests throughout the run.
//!
//! Nothing that the scheduler sees tells how long its backlog is, or how large a request. So many
//! guesses are played, and each change is tried under several of those that behave as it did.

use std::cell::LazyCell;

use super::demand::{Bursts, jobs, never_caught_up, scatter};
use super::observed::Observed;
use super::scene::{Demand, LoadIndex, Scene};
use super::simulate::{Outcome, simulate};

const TRIED: u64 = 100;
const KEPT: usize = 26;

/// The CPU time of a request, where the run tells nothing of it.
const USUAL_WORK: f64 = 0.003;
/// Requests that take longer than this are taken to be shared by up to so many threads.
const SHARED_FROM: f64 = 0.0045;
const SHARED_BY: u32 = 4;

#[derive(Clone, Copy)]
pub struct Guess {
    /// What each thread lacked, as a share of [`most_lacked`].
    lacked: f64,
    /// The CPU time that a thread gives to one request.
    work: f64,
    /// Decides when the requests arrive.
    luck: u64,
}

impl Guess {
    pub const UNTRIED: Self = Self {
        lacked: 0.4,
        work: 0.008,
        luck: 0,
    };

    /// Steps of irrational size spread any number of guesses over both ranges. A service more often
    /// lacks a little than a lot.
    fn numbered(number: u64, observed: &Observed) -> Self {
        let offset = observed.row.id.0 as f64 * 0.37;
        let along = |step: f64| ((number as f64 + 0.5) * step + offset).fract();
        Self {
            lacked: along(0.8192).powi(2),
            work: 0.001 * 40_f64.powf(along(0.6710)),
            luck: number,
        }
    }

    pub fn demand(self, observed: &Observed, length: f64) -> Demand {
        let lacked = self.lacked * most_lacked(observed) * f64::from(observed.threads);
        let wanted = observed.cpu() / observed.elapsed() + lacked;
        let width = match self.work > SHARED_FROM {
            true => observed.threads.min(SHARED_BY),
            false => 1,
        };
        let size = self.work * f64::from(width);
        jobs(observed, 1, |_, random, jobs| {
            let random = &mut fastrand::Rng::with_seed(random.u64(..) ^ self.luck);
            let (bursts, most) = (Bursts { size, width }, observed.most_jobs_per_second);
            jobs.extend(scatter(wanted * length, bursts, 0.0..length, most, random));
        })
    }
}

/// The guesses at one load that behaved most as it did, the most modest first.
pub struct Plausible {
    pub load: LoadIndex,
    guesses: Vec<Guess>,
}

impl Plausible {
    /// For each load whose demand is a guess. Each guess is played for `length`.
    pub fn for_each_load(scene: &Scene, rows: &[Observed], length: f64) -> Vec<Self> {
        let guessed = Vec::from_iter((0..rows.len()).filter(|&it| is_guessed(scene, rows, it)));
        if guessed.is_empty() {
            return Vec::new();
        }
        let mut scene = scene.clone();
        scene.length = length;
        let mut tried = vec![Vec::new(); guessed.len()];
        // Loads that are behind take all that they can get, so one's guess hardly affects another.
        for number in 0..TRIED {
            let guess_at = |load: LoadIndex| Guess::numbered(number, &rows[load]);
            for &load in &guessed {
                scene.loads[load].demand = guess_at(load).demand(&rows[load], length);
            }
            scene.luck = number;
            let play = LazyCell::new(|| simulate(&scene));
            for (&load, tried) in guessed.iter().zip(&mut tried) {
                let guess = guess_at(load);
                let misfit =
                    has_slept(&rows[load]).then(|| misfit(&rows[load], &play.loads[load], length));
                tried.push((
                    misfit.unwrap_or((guess.work / USUAL_WORK).ln().abs()),
                    guess,
                ));
            }
        }
        let of_loads = guessed.into_iter().zip(tried);
        of_loads
            .map(|(load, tried)| Self::best_of(load, tried))
            .collect()
    }

    /// Each guess comes with its [`misfit`].
    fn best_of(load: LoadIndex, mut tried: Vec<(f64, Guess)>) -> Self {
        tried.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut guesses = Vec::from_iter(tried[..KEPT].iter().map(|it| it.1));
        guesses.sort_by(|a, b| a.lacked.total_cmp(&b.lacked));
        Self { load, guesses }
    }

    /// The middle one of a part, if they are split into `parts`.
    pub fn of_part(&self, part: usize, parts: usize) -> Guess {
        self.guesses[(2 * part + 1) * KEPT / (2 * parts)]
    }
}

pub fn is_guessed(scene: &Scene, rows: &[Observed], load: LoadIndex) -> bool {
    matches!(scene.loads[load].demand, Demand::Jobs { .. }) && is_needed(&rows[load])
}

pub fn is_needed(observed: &Observed) -> bool {
    never_caught_up(observed) && observed.takes_requests && observed.usage.wait_ratio() > 0.1
}

/// A backlog that began before the run leaves no sleep, whatever the demand, so plays tell nothing.
fn has_slept(observed: &Observed) -> bool {
    observed.rounds().any(|(_, sleeps)| sleeps > 0.0)
}

/// How unlike the row a play was, as the logarithm of a factor.
pub fn misfit(observed: &Observed, played: &Outcome, length: f64) -> f64 {
    let off = |played: f64, seen: f64| (played / seen).ln().abs();
    // So many sleeps more or fewer are mere chance.
    let threads = f64::from(observed.threads);
    let off_in_count = |played: f64, seen: f64| off(played + threads, seen + threads);
    // The smaller its requests, the more often it slept before they began to pile up. The less it
    // lacked, the more often it got to the end of its queue after that.
    let mut sleeps = observed.rounds().map(|(_, sleeps)| sleeps);
    let (at_first, later) = (sleeps.next().unwrap_or(0.0), sleeps.sum::<f64>());
    let share_played = (length - 1.0).max(0.0) / (observed.length() - 1.0).max(1.0);
    let played_later = played.sleeps - played.sleeps_in_first_second;
    // A new thread also sleeps once before its first request, and a played one begins asleep. For
    // an old thread, that one sleep too many changes next to nothing.
    let of_sleeps = off_in_count(played.sleeps_in_first_second + threads, at_first)
        + off_in_count(played_later, later * share_played);
    let of_threads = 3.0 * off(played.runnable() / length, observed.runnable_threads());
    of_sleeps + of_threads
}

/// In cores for each thread. The figures were fitted to scenes in which the demand was known.
fn most_lacked(observed: &Observed) -> f64 {
    /// A service's threads are seldom meant to be busier than this.
    const BUSIEST: f64 = 0.6;
    let got = observed.cpu() / observed.elapsed() / f64::from(observed.threads);
    // A limit is chosen with the demand in mind. What neighbors leave, of a CPU or of a limit that
    // they share, has nothing to do with it.
    let beside_neighbors = (BUSIEST - got).max(0.1);
    let under_limit = beside_neighbors.min(2.3 * got);
    let throttled = observed.throttled() / (observed.throttled() + observed.queued());
    let limit = observed.row.container.limit.as_ref();
    let its_own = limit.map_or(1.0, |it| (observed.usage.cores() / it.cores()).min(1.0));
    beside_neighbors + throttled * its_own * (under_limit - beside_neighbors)
}
